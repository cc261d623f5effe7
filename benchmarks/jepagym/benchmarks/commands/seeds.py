"""Joining several entries as the seeds of one model, if that is what they are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from jepagym.benchmarks.evidence import Evidence, ModelInfo, Row
from jepagym.benchmarks.store.readouts import ItemValues, RunReadouts, read_readouts
from jepagym.benchmarks.store.run_folder import Run, read_stored_config
from jepagym.core.errors import require
from jepagym.leaderboards.provenance import Provenance, joined
from jepagym.leaderboards.ranking import VerifiedSubmission
from jepagym.leaderboards.schema import Entry, Estimate, MetricEstimate
from jepagym.leaderboards.submission import PackedEvidence

POOLED = ("name", "kind", "seeds", "metrics", "unavailable", "notes", "diagnostics", "untrained", "provenance")
NOT_ONE_MODEL = "These runs differ in more than their seeds ({}), so they are not one model. Submit them one by one."


def as_seeds(
    runs: Sequence[Run], entries: Sequence[Entry], seed_args: Sequence[str], earlier: VerifiedSubmission | None = None
) -> tuple[Entry, Any]:
    """The joint entry, and its packed evidence. The seeds of an `earlier` submission come first."""
    readouts = [read_readouts(run) for run in runs]
    if earlier is not None:
        entries = [earlier.submission.entry, *entries]
        readouts.insert(0, RunReadouts.of(earlier, entries[0].name))
        require(
            all(entry.provenance and entry.provenance.trained_on for entry in entries),
            "Seeds can be added to a file only if jepagym trained the model. Submit the runs of all its seeds.",
        )
    provenance = _one_provenance(runs, entries, seed_args)
    first = entries[0]
    seeds = [entry_seed for entry in entries for entry_seed in entry.seeds]
    if len(entries) > 1 and (first.kind == "predictions" or seed_args):
        seeds = list(range(len(seeds)))  # a folder, or a checkpoint, doesn't say its seed
    require(
        len(set(seeds)) == len(seeds),
        "These runs share a seed, which would count twice. Run other --seeds, or see --seed-arg for checkpoints.",
    )
    values = [stored.entries[entry.name] for stored, entry in zip(readouts, entries, strict=True)]
    if earlier is not None:  # it has the pixel metrics for each seed, but not for each episode
        values = [
            replace(part, summaries={name: part.summaries[name] for name in earlier.recomputed}) for part in values
        ]
    evidence = []
    for place, seed in enumerate(chain(*map(_evidence, entries, values))):
        of_seed = provenance and provenance.model_copy(update={"weights": [provenance.weights[place]]})
        evidence.append(replace(seed, info=replace(seed.info, seed=seeds[place], provenance=of_seed)))
    require(
        evidence[0].readouts is not None or len(entries) == 1,
        "Runs of this track can't be joined as seeds. Submit one.",
    )
    row = Row.of(evidence, readouts[0].clusters, readouts[0].steps)
    require(
        not row.notes or first.kind != "predictions",
        "Two of these runs scored the same predictions, which would count twice. Name each seed's once.",
    )
    kept = row.item_values().evidence
    packed = None if kept is None else PackedEvidence.pack(kept)
    if len(entries) == 1 and not row.notes:
        return first.model_copy(update={"diagnostics": {}, "provenance": provenance}), packed
    notes = [f"Its seeds are runs that differ in --arg {name}." for name in seed_args]
    unavailable = {name: why for entry in entries for name, why in entry.unavailable.items()}
    joint = row.entry(notes, unavailable=unavailable)
    metrics = {name: joint.metrics.get(name) for name in first.metrics}
    return joint.model_copy(update={"metrics": metrics, "versions": first.versions}), packed


def _evidence(entry: Entry, values: ItemValues) -> Iterator[Evidence]:
    """An entry taken apart into its seeds again."""
    budget = {name: getattr(entry, name) for name in Entry.model_fields if name not in POOLED}
    for place, seed in enumerate(entry.seeds):
        untrained = entry.untrained[place] if entry.untrained else None
        yield Evidence(
            ModelInfo(entry.name, seed, entry.kind, budget=budget, notes=entry.notes, untrained=untrained),
            {name: summary[place] for name, summary in values.summaries.items()},
            None if values.evidence is None else values.evidence[place],
            {
                name: MetricEstimate(
                    **dict(_of_seed(metric, place)),
                    at={step: _of_seed(figure, place) for step, figure in metric.at.items()},
                )
                for name, metric in entry.metrics.items()
                if metric and (metric.per_seed or metric.at) and name not in values.summaries
            },
        )


def _of_seed(figure: Estimate, place: int) -> Estimate:
    return Estimate(mean=figure.per_seed[place], per_seed=[figure.per_seed[place]]) if figure.per_seed else Estimate()


def _one_provenance(runs: Sequence[Run], entries: Sequence[Entry], seed_args: Sequence[str]) -> Provenance | None:
    records = [entry.provenance for entry in entries if entry.provenance]
    if len(records) < len(entries):
        require(not seed_args, "--seed-arg needs runs that record their provenance. Score them again.")
        _require_same_config(runs, entries)
        unfair = [entry for entry in entries if entry.provenance and entry.provenance.unfair(runs[0].results.track)]
        require(not unfair, NOT_ONE_MODEL.format("what they were trained on"))
        return None
    for name in seed_args:
        require(
            all(record.trained_on is None and name in record.arguments for record in records),
            f"--seed-arg {name} is not an --arg of a model given to --model or --agent in each of these runs.",
        )
    records = [_without(record, seed_args) for record in records]
    for record in records:
        require(not (difference := records[0].difference(record)), NOT_ONE_MODEL.format(difference))
    return joined(records)


def _without(record: Provenance, names: Sequence[str]) -> Provenance:
    arguments = {name: text for name, text in record.arguments.items() if name not in names}
    return record.model_copy(update={"arguments": arguments})


def _require_same_config(runs: Sequence[Run], entries: Sequence[Entry]) -> None:
    """For the first release's runs, which have no provenance."""
    identities = []
    for run, entry in zip(runs, entries, strict=True):
        config = read_stored_config(run.folder)
        recipe = config.get("recipes", {}).get(entry.name)
        require(
            len(runs) == 1 or recipe or entry.kind != "pipeline",
            f"{run.folder} scored an earlier run's model, and doesn't say which. Score it again, with --model RUN.",
        )
        identities.append((entry.name, entry.kind, run.results.preset, config.get("arguments"), recipe))
    require(all(identity == identities[0] for identity in identities), NOT_ONE_MODEL.format("their configs"))
