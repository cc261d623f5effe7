"""From outcomes to a run's entries and files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jepagym.benchmarks.contenders.facts import entry_fields
from jepagym.benchmarks.readouts import ItemValues, Readouts, have_same_values, write_readouts
from jepagym.benchmarks.run_folder import CURVES, REPORT, Run, publishing
from jepagym.benchmarks.tracks.planning import blame, report, tables
from jepagym.benchmarks.tracks.planning.exam import Exam
from jepagym.benchmarks.tracks.planning.examiner import Examiner, Outcome
from jepagym.core import files
from jepagym.core.csv_text import csv_text
from jepagym.leaderboards.provenance import repeat_note, repeats
from jepagym.leaderboards.schema import Conditions, Entry, Results


def publish(folder: Path, conditions: Conditions, examiner: Examiner, outcomes: list[Outcome], preset: str) -> Run:
    exam, entries, values, films = examiner.exam, [], {}, {}
    for name in dict.fromkeys(outcome.name for outcome in outcomes):
        seeds, notes = _distinct([outcome for outcome in outcomes if outcome.name == name])
        entries.append(_entry(exam, seeds, notes, examiner.blame_episodes))
        summaries = {metric: np.stack([seed.summaries[metric] for seed in seeds]) for metric in seeds[0].summaries}
        values[name] = ItemValues(np.stack([seed.evidence for seed in seeds]), summaries)
        if seeds[0].facts.kind != "reference":
            films[name] = seeds[0].films
    processes = max(outcome.facts.world_size for outcome in outcomes)
    results = Results(**dict(conditions), preset=preset, world_size=processes, entries=entries)
    with publishing(folder, results):
        write_readouts(folder, Readouts(exam.clusters, exam.distances, values))
        files.write(folder / CURVES, csv_text(_curve_rows(entries, exam.distances)))
        files.write(folder / REPORT, report.render(results, films, folder))
    return Run(folder, results, tables.summary(results))


def _distinct(seeds: list[Outcome]) -> tuple[list[Outcome], list[str]]:
    """Identical seeds count once, with a note."""
    weights = [seed.facts.provenance and seed.facts.provenance.weights for seed in seeds]
    again = repeats(weights, lambda one, other: have_same_values(seeds[one].summaries, seeds[other].summaries))
    notes = [repeat_note(seeds[later].facts.seed, seeds[earlier].facts.seed) for later, earlier in again.items()]
    return [seed for place, seed in enumerate(seeds) if place not in again], notes


def _entry(exam: Exam, seeds: list[Outcome], notes: list[str], blame_episodes: int) -> Entry:
    fields = entry_fields(seeds[0].name, [seed.facts for seed in seeds])
    fields["notes"] += notes
    diagnostics: dict[str, Any] = {}
    if seeds[0].blame:
        by_distance = {way: np.mean([seed.blame[way] for seed in seeds], axis=0) for way in blame.WAYS}
        success = {way: float(shares.mean()) for way, shares in by_distance.items()}
        at = {way: dict(zip(map(str, exam.distances), own.tolist(), strict=True)) for way, own in by_distance.items()}
        diagnostics["blame"] = {
            "episodes": blame_episodes,
            "success": success,
            "at": at,
            "shares": blame.shares(success),
        }
    return Entry(**fields, metrics={**exam.metrics([seed.summaries for seed in seeds])}, diagnostics=diagnostics)


def _curve_rows(entries: list[Entry], distances: list[int]) -> Iterator[Sequence[object]]:
    names = list(dict.fromkeys(name for entry in entries for name in entry.metrics))
    yield ["entry", "distance", *names]
    for entry in entries:
        for distance in distances:
            metrics = map(entry.metrics.get, names)
            yield [entry.name, distance, *(metric.at[str(distance)].mean if metric else None for metric in metrics)]
