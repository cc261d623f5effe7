"""`jepagym submit`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jepagym.benchmarks.commands.repeat import command_of, suite_command
from jepagym.benchmarks.commands.seeds import as_seeds
from jepagym.benchmarks.commands.suite_rows import UNRANKED_PRESETS, with_own_scales
from jepagym.benchmarks.commands.verify import check, suite_row
from jepagym.benchmarks.store.run_folder import AnyPath, Run, open_run, require_same_conditions
from jepagym.benchmarks.store.suite_folder import SuiteRun, is_suite, open_suite
from jepagym.core import files
from jepagym.core.errors import require, unknown
from jepagym.leaderboards.ranking import VerifiedSubmission
from jepagym.leaderboards.schema import Budget, Entry
from jepagym.leaderboards.strict_json import validated
from jepagym.leaderboards.submission import SCHEMA_VERSION, Submission
from jepagym.leaderboards.suite_board import VerifiedSuite
from jepagym.leaderboards.suites import SUITES, Scale, Suite, SuiteSubmission

ABOUT = ("authors", "url", "description")


def submit(
    *runs: AnyPath,
    name: str,
    out: AnyPath,
    entry: str | None = None,
    declare: Mapping[str, Any] | None = None,
    seed_arg: str | Sequence[str] = (),
) -> Any:
    """Write one entry as a submission, after verifying it. Several runs of one model count as its seeds.

    `declare` takes `authors`, `url` and `description`, and for an outside model the fields of its budget.
    `seed_arg` names the arguments, such as a checkpoint's path, in which the runs differ because they are seeds.
    Suites' folders give one file with all their tracks, and so do runs of each of a suite's tracks. Each folder may
    hold any of the tracks and seeds.
    It returns what `verify` would.
    """
    require(runs, "Name the run to submit.")
    path = Path(out)
    require(not path.exists(), f"{path} exists already. Delete it, or choose another --out.")
    verified: VerifiedSubmission | VerifiedSuite
    suites = [open_suite(run) for run in runs if is_suite(run)]
    opened = [open_run(run) for run in runs if not is_suite(run)]
    opened += [open_run(run) for whole in suites for run in whole.runs.values()]
    if suites or len({run.results.track for run in opened}) > 1:
        verified = _of_suite(_suite_of(suites, opened), opened, name, entry, declare, seed_arg)
    else:
        verified = _of_runs(opened, name, entry, declare, seed_arg)
    files.write(path, verified.submission.model_dump_json(indent=1) + "\n")
    return verified


def _suite_of(suites: Sequence[SuiteRun], runs: Sequence[Run]) -> Suite:
    tracks = {run.results.track for run in runs}
    candidates = [whole.suite for whole in suites] or list(SUITES.values())
    fitting = [suite for suite in candidates if tracks <= suite.scales.keys()]
    require(
        fitting and all(whole.suite == fitting[0] for whole in suites),
        f"These runs were not scored on the same test, nor on the tracks of one suite: {', '.join(sorted(tracks))}. "
        "Submit each by itself.",
    )
    return fitting[0]


def _of_suite(
    suite: Suite, opened: list[Run], name: str, model: str | None, declare: Mapping[str, Any] | None, seed_arg: Any
) -> VerifiedSuite:
    by_track = {track: [run for run in opened if run.results.track == track] for track in suite.scales}
    lacking = ", ".join(track for track, runs in by_track.items() if not runs)
    require(
        not lacking,
        f"A suite's file needs every track, and this lacks {lacking}. Run `jepagym suite` again without --tracks, "
        "or name the other runs too.",
    )
    submissions = []
    for runs in by_track.values():
        runs.sort(key=lambda run: run.results.entries[0].seeds)  # so that a place means one seed on every track
        entries = {known: entry.name for known, entry in suite.models(runs[0].results.entries).items()}
        submissions.append(_of_runs(runs, name, model and entries.get(model, model), declare, seed_arg))
    scales = with_own_scales(suite, {track: runs[0] for track, runs in by_track.items()}).scales
    return bundled(suite, submissions, None if scales == suite.scales else dict(scales))


def bundled(
    suite: Suite, submissions: Sequence[VerifiedSubmission], scales: dict[str, Scale] | None = None
) -> VerifiedSuite:
    """One model's checked submissions, one for each track, as a submission to the suite."""
    row = suite_row(suite, submissions, scales)
    assert row.score.total is not None
    parts = [verified.submission for verified in submissions]
    whole = SuiteSubmission(
        schema_version=1,
        suite=suite.name,
        version=suite.version,
        score=row.score.total,
        track_scores=dict(row.score.tracks),
        scales=scales,
        command=suite_command(parts) if suite.abilities and scales is None else None,
        tracks=parts,
    )
    return VerifiedSuite(whole, suite, row, submissions)


def _of_runs(
    opened: list[Run], name: str, entry: str | None, declare: Mapping[str, Any] | None, seed_arg: str | Sequence[str]
) -> VerifiedSubmission:
    require(len({run.folder.resolve() for run in opened}) == len(opened), "A run is named twice. Name each once.")
    require_same_conditions(opened)
    entries = [_pick(run, entry) for run in opened]
    merged, evidence = as_seeds(opened, entries, [seed_arg] if isinstance(seed_arg, str) else seed_arg)
    presets = [run.results.preset for run in opened]
    require(
        len({preset == "draft" for preset in presets}) == 1, "Some of these runs are drafts. Submit each kind apart."
    )

    estimates = merged.model_dump()["metrics"]
    metrics = {metric: estimates[metric] for metric in estimates if ":" not in metric}  # not those of --metric
    declared = dict(declare or {})
    about = {key: str(declared.pop(key)) for key in ABOUT if key in declared}
    data = {
        "schema_version": SCHEMA_VERSION,
        **opened[0].results.conditions().model_dump(),
        "name": name,
        **about,
        "preset": next((preset for preset in UNRANKED_PRESETS if preset in presets), presets[0]),
        "command": command_of(opened[0], merged),
        "entry": merged.model_dump() | {"metrics": metrics} | _checked(declared, merged),
        "evidence": evidence,
    }
    return check(validated(Submission, data, "The submission"))


def _pick(run: Run, name: str | None) -> Entry:
    if name is None:
        models = [entry for entry in run.results.entries if entry.kind != "reference"]
        names = ", ".join(entry.name for entry in models or run.results.entries)
        require(len(models) == 1, f"{run.folder} has {len(models)} models. Choose with --entry from: {names}.")
        return models[0]
    if name not in (names_there := [entry.name for entry in run.results.entries]):
        raise unknown(f"entry of {run.folder}:", name, names_there)
    return run.results.entry(name)


def _checked(declared: dict[str, Any], entry: Entry) -> dict[str, Any]:
    for key in declared:
        if key not in Budget.model_fields:
            raise unknown("--declare key", key, [*ABOUT, *Budget.model_fields])
        # A plug-in may have been trained before we saw it, which only its owner knows.
        measured = getattr(entry, key) is not None and ":" not in entry.name
        require(not measured, f"The run measured {key} itself, so it can't be declared. Leave it out.")
    return declared | ({"hardware": str(declared["hardware"])} if "hardware" in declared else {})
