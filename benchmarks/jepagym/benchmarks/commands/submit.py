"""`jepagym submit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jepagym.benchmarks.commands.repeat import command_of, suite_command
from jepagym.benchmarks.commands.seeds import as_seeds
from jepagym.benchmarks.commands.suite_rows import UNRANKED_PRESETS, with_own_scales
from jepagym.benchmarks.commands.verify import check, suite_row, verify
from jepagym.benchmarks.store.run_folder import AnyPath, Run, open_run, require_same_test
from jepagym.benchmarks.store.suite_folder import SuiteRun, is_suite, open_suite
from jepagym.core import files
from jepagym.core.errors import require, unknown
from jepagym.leaderboards.ranking import VerifiedSubmission
from jepagym.leaderboards.schema import Budget, Entry, Results
from jepagym.leaderboards.strict_json import validated
from jepagym.leaderboards.submission import SCHEMA_VERSION, Submission
from jepagym.leaderboards.suite_board import VerifiedSuite
from jepagym.leaderboards.suites import SUITES, Scale, Suite, SuiteSubmission

ABOUT = ("authors", "url", "description")


@dataclass(frozen=True)
class Options:
    name: str
    entry: str | None
    declare: Mapping[str, Any]
    seed_args: Sequence[str]
    earlier: Mapping[str, VerifiedSubmission]  # by track: the file to which seeds are added, if there is one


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
    One of `runs` may be an earlier submission's file, to which the runs add their seeds.
    It returns what `verify` would.
    """
    path = Path(out)
    require(not path.exists(), f"{path} exists already. Delete it, or choose another --out.")
    folders = [run for run in runs if not Path(run).is_file()]
    require(folders, "Name the folder of the run to submit.")
    earlier = _earlier([Path(run) for run in runs if Path(run).is_file()])
    suites = [open_suite(run) for run in folders if is_suite(run)]
    opened = [open_run(run) for run in folders if not is_suite(run)]
    opened += [open_run(run) for whole in suites for run in whole.runs.values()]
    tracks = {run.results.track for run in opened}
    options = Options(name, entry, declare or {}, [seed_arg] if isinstance(seed_arg, str) else seed_arg, earlier)
    verified: VerifiedSubmission | VerifiedSuite
    if suites or len(tracks | earlier.keys()) > 1:
        verified = _of_suite(_suite_of(suites, tracks | earlier.keys()), opened, options)
    else:
        verified = _of_runs(opened, options)
    files.write(path, verified.submission.model_dump_json(indent=1) + "\n")
    return verified


def _earlier(paths: Sequence[Path]) -> dict[str, VerifiedSubmission]:
    if not paths:
        return {}
    require(len(paths) == 1, f"{paths[0]} and {paths[-1]} are both files. Name folders, and at most one submission.")
    verified = verify(paths[0])
    parts = verified.tracks if isinstance(verified, VerifiedSuite) else [verified]
    return {part.submission.track: part for part in parts}


def _suite_of(suites: Sequence[SuiteRun], tracks: set[str]) -> Suite:
    candidates = [whole.suite for whole in suites] or list(SUITES.values())
    fitting = [suite for suite in candidates if tracks <= suite.scales.keys()]
    require(
        fitting and all(whole.suite == fitting[0] for whole in suites),
        f"These runs were not scored on the same test, nor on the tracks of one suite: {', '.join(sorted(tracks))}. "
        "Submit each by itself.",
    )
    return fitting[0]


def _of_suite(suite: Suite, opened: list[Run], options: Options) -> VerifiedSuite:
    by_track = {track: [run for run in opened if run.results.track == track] for track in suite.scales}
    lacking = ", ".join(track for track, runs in by_track.items() if not runs)
    require(
        not lacking,
        f"A suite's file needs every track, and this lacks {lacking}. Run `jepagym suite` again without --tracks, "
        "or name the other runs too.",
    )
    require(
        not options.earlier or options.earlier.keys() == by_track.keys(),
        "The file is of one track, and the runs are of a suite. Name the suite's file, or only that track's runs.",
    )
    model = options.entry
    submissions = []
    for runs in by_track.values():
        runs.sort(key=lambda run: run.results.entries[0].seeds)  # so that a place means one seed on every track
        entries = {known: entry.name for known, entry in suite.models(runs[0].results.entries).items()}
        submissions.append(_of_runs(runs, replace(options, entry=model and entries.get(model, model))))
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


def _of_runs(opened: list[Run], options: Options) -> VerifiedSubmission:
    require(len({run.folder.resolve() for run in opened}) == len(opened), "A run is named twice. Name each once.")
    scored: list[tuple[str, Results | Submission]] = [(str(run.folder), run.results) for run in opened]
    about = {}
    if earlier := options.earlier.get(opened[0].results.track):
        scored.insert(0, ("The file", earlier.submission))
        about = earlier.submission.model_dump(include=set(ABOUT))
    require_same_test(scored)
    entries = [_pick(run, options.entry) for run in opened]
    merged, evidence = as_seeds(opened, entries, options.seed_args, earlier)
    presets = [part.preset for _, part in scored]
    require(
        len({preset == "draft" for preset in presets}) == 1, "Some of these runs are drafts. Submit each kind apart."
    )

    estimates = merged.model_dump()["metrics"]
    metrics = {metric: estimates[metric] for metric in estimates if ":" not in metric}  # not those of --metric
    declared = dict(options.declare)
    about |= {key: str(declared.pop(key)) for key in ABOUT if key in declared}
    data = {
        "schema_version": SCHEMA_VERSION,
        **opened[0].results.conditions().model_dump(),
        "name": options.name,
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
