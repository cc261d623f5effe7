"""`jepagym submit`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from jepagym.benchmarks.commands.verify import check
from jepagym.benchmarks.readouts import read_readouts
from jepagym.benchmarks.run_folder import AnyPath, Run, open_run, read_config, require_same_conditions
from jepagym.benchmarks.scoring import bootstrap
from jepagym.core import files
from jepagym.core.errors import require, unknown
from jepagym.leaderboards.ranking import Standing
from jepagym.leaderboards.schema import Budget, Entry, Metric
from jepagym.leaderboards.strict_json import validated
from jepagym.leaderboards.submission import SCHEMA_VERSION, Evidence, Submission

ABOUT = ("authors", "url", "description")


def submit(
    *runs: AnyPath, name: str, out: AnyPath, entry: str | None = None, declare: Mapping[str, Any] | None = None
) -> Standing:
    """Write one entry as a submission, after verifying it. Several runs of one model count as its seeds.

    `declare` takes `authors`, `url` and `description`, and for an outside model the fields of its budget.
    """
    require(runs, "Name the run to submit.")
    path = Path(out)
    require(not path.exists(), f"{path} exists already. Delete it, or choose another --out.")
    opened = [open_run(run) for run in runs]
    require(len({run.folder.resolve() for run in opened}) == len(opened), "A run is named twice. Name each once.")
    require_same_conditions(opened)
    entries = [_pick(run, entry) for run in opened]
    first, *others = map(_identity, opened, entries)
    require(
        all(other == first for other in others),
        "These runs differ in more than their seeds, so they are not one model. Submit them one by one.",
    )
    merged, evidence = _merged(opened, entries)
    declared = dict(declare or {})
    about = {key: str(declared.pop(key)) for key in ABOUT if key in declared}
    data = {
        "schema_version": SCHEMA_VERSION,
        **opened[0].results.conditions().model_dump(),
        "name": name,
        **about,
        "preset": opened[0].results.preset,
        "entry": merged.model_dump() | _checked(declared, merged),
        "evidence": evidence,
    }
    standing = check(validated(Submission, data, "The submission"))
    files.write(path, standing.submission.model_dump_json(indent=1) + "\n")
    return standing


def _pick(run: Run, name: str | None) -> Entry:
    if name is None:
        own = [entry for entry in run.results.entries if entry.kind != "reference"]
        names = ", ".join(entry.name for entry in own or run.results.entries)
        require(len(own) == 1, f"{run.folder} has {len(own)} models. Choose with --entry from: {names}.")
        return own[0]
    if name not in (names_there := [entry.name for entry in run.results.entries]):
        raise unknown(f"entry of {run.folder}:", name, names_there)
    return run.results.entry(name)


def _identity(run: Run, entry: Entry) -> Any:
    config = read_config(run.folder)
    recipe = config.get("recipes", {}).get(entry.name)
    return entry.name, entry.kind, entry.departures, run.results.preset, config.get("arguments"), recipe


def _merged(runs: Sequence[Run], entries: Sequence[Entry]) -> tuple[Entry, dict[str, Any] | None]:
    readouts = [read_readouts(run) for run in runs]
    values = [own.entries[entry.name] for own, entry in zip(readouts, entries, strict=True)]
    parts = [each.evidence for each in values if each.evidence is not None]
    evidence = Evidence.pack(np.concatenate(parts)) if parts else None
    first = entries[0].model_copy(update={"diagnostics": {}})
    if len(entries) == 1:
        return first, evidence

    require(parts, "Runs of this track can't be joined as seeds. Submit one.")
    seeds = [seed for entry in entries for seed in entry.seeds]
    seeds = list(range(len(seeds))) if first.kind == "predictions" else seeds  # a folder doesn't say its seed
    require(len(set(seeds)) == len(seeds), "These runs share a seed, which would count twice. Run other --seeds.")
    metrics = {
        name: bootstrap.metric(
            np.concatenate([each.summaries[name] for each in values]), readouts[0].clusters, readouts[0].steps
        )
        if all(name in each.summaries for each in values)
        else _over_seeds([entry.metrics.get(name) for entry in entries])
        for name in first.metrics
    }
    seconds = [entry.seconds for entry in entries for _ in entry.seeds if entry.seconds is not None]
    joined = {
        "seeds": seeds,
        "metrics": metrics,
        "unavailable": {name: why for entry in entries for name, why in entry.unavailable.items()},
        "notes": list(dict.fromkeys(note for entry in entries for note in entry.notes)),
        "seconds": round(fmean(seconds), 1) if seconds else None,
        "hardware": "; ".join(sorted({entry.hardware for entry in entries if entry.hardware})) or None,
    }
    return first.model_copy(update=joined), evidence


def _over_seeds(metrics: list[Metric | None]) -> Metric | None:
    """A figure that has no value for each test item, such as the effective rank. None if any run lacks it."""
    if not all(metric and metric.per_seed for metric in metrics):
        return None
    per_seed = [value for metric in metrics if metric for value in metric.per_seed or []]
    return Metric(mean=fmean(per_seed), per_seed=per_seed)


def _checked(declared: dict[str, Any], entry: Entry) -> dict[str, Any]:
    for key in declared:
        if key not in Budget.model_fields:
            raise unknown("--declare key", key, [*ABOUT, *Budget.model_fields])
        # A plug-in may have been trained before we saw it, which only its owner knows.
        measured = getattr(entry, key) is not None and ":" not in entry.name
        require(not measured, f"The run measured {key} itself, so it can't be declared. Leave it out.")
    return declared | ({"hardware": str(declared["hardware"])} if "hardware" in declared else {})
