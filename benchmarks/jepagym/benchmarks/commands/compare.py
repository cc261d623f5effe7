"""`jepagym compare`: paired differences on the same test items."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path

import numpy as np

from jepagym.benchmarks.commands.scored import Scored, open_scored
from jepagym.benchmarks.readouts import ItemValues, Readouts
from jepagym.benchmarks.reports.plots import Estimate, interval_panels
from jepagym.benchmarks.run_folder import AnyPath, require_same_test, short_key
from jepagym.benchmarks.scoring.bootstrap import FEWEST_CLUSTERS, are_enough, interval, resampled_means
from jepagym.core import files
from jepagym.core.csv_text import csv_text
from jepagym.core.errors import require
from jepagym.envs.world import Ints
from jepagym.leaderboards.ranking import unfair
from jepagym.leaderboards.schema import Entry, Figure
from jepagym.leaderboards.tables import Cell, Column, Table, figure_cell


@dataclass(frozen=True)
class Difference:
    """`model` less `baseline`, over all steps or in the window that ends at `step`."""

    model: str
    baseline: str
    metric: str
    step: int | None
    mean: float
    low: float | None  # of the 95% interval; None where there are too few independent episodes for one
    high: float | None


@dataclass(frozen=True)
class Side:
    title: str
    entry: Entry
    values: ItemValues


@dataclass(frozen=True)
class Comparison:
    folder: Path
    differences: list[Difference]
    tables: Sequence[Table]


def compare(*runs: AnyPath, out: AnyPath | None = None) -> Comparison:
    """Compare each entry with the first run's entry of the same name, or else with the first run's first entry.

    A submission's file, or the name of one of our rows, can stand for a run.
    """
    require(runs, "Name the runs to compare.")
    opened = open_scored(runs)
    require_same_test([(each.label, each.results) for each in opened])
    readouts = [each.readouts for each in opened]
    pairs, track = list(_pairs(opened, readouts)), opened[0].results.track
    differences = [difference for pair in pairs for difference in _differences(*pair, readouts[0])]
    notes = {pair[0].title: list(_cautions(*pair, track, readouts[0].clusters)) for pair in pairs}
    require(differences, "These runs have no two models with figures to pair. Name another run.")

    folder = Path(out or Path("runs", "compare", short_key([os.fspath(run) for run in runs])))
    shown = _headlines(differences)
    header = [field.name for field in fields(Difference)]
    files.write(folder / "comparison.csv", csv_text([header, *map(astuple, differences)]))
    panels: dict[str, list[Estimate]] = {}
    for each in shown:
        estimate = Estimate(each.model, each.mean, _bounds(each) or [each.mean] * 2)
        panels.setdefault(str(Column(each.metric, each.step)), []).append(estimate)
    interval_panels(panels, "difference from its baseline").save(folder / "comparison")
    return Comparison(folder, differences, list(_tables(shown, notes)))


def _pairs(runs: list[Scored], readouts: list[Readouts]) -> Iterator[tuple[Side, Side]]:
    def side(place: int, name: str) -> Side:
        title = f"{name} ({runs[place].label})" if len(runs) > 1 else name
        return Side(title, runs[place].results.entry(name), readouts[place].entries[name])

    first = runs[0].results.entries[0].name
    for place, run in enumerate(runs):
        for name in (
            entry.name for entry in run.results.entries if entry.kind != "reference" or len(run.results.entries) == 1
        ):
            if place or name != first:
                yield side(place, name), side(0, name if place and name in readouts[0].entries else first)


def _differences(model: Side, baseline: Side, shared: Readouts) -> Iterator[Difference]:
    ours, theirs = model.values, baseline.values
    for metric in (metric for metric in ours.summaries if metric in theirs.summaries):
        first, second = ours.summaries[metric], theirs.summaries[metric]
        # Both get the same episodes in each resample. Their seeds have nothing in common, and are drawn apart.
        resamples = resampled_means(first, shared.clusters) - resampled_means(second, shared.clusters, stream=1)
        means = first.mean(axis=(0, 1)) - second.mean(axis=(0, 1))
        for step, mean, column in zip([None, *shared.steps], means, resamples.T, strict=False):
            if np.isfinite(mean):
                low, high = interval(column) if are_enough(shared.clusters) else (None, None)
                yield Difference(model.title, baseline.title, metric, step, float(mean), low, high)


def _headlines(differences: list[Difference]) -> list[Difference]:
    """Each metric's mean over all steps, or its last window where it has no mean."""
    shown: dict[tuple[str, str], Difference] = {}
    for each in differences:
        if (known := shown.get((each.model, each.metric))) is None or known.step is not None:
            shown[each.model, each.metric] = each
    return list(shown.values())


def _bounds(difference: Difference) -> list[float] | None:
    return None if difference.low is None or difference.high is None else [difference.low, difference.high]


def _excludes_zero(difference: Difference) -> str:
    if (bounds := _bounds(difference)) is None:
        return "unknown"
    return "no" if bounds[0] <= 0 <= bounds[1] else "yes"


def _cautions(model: Side, baseline: Side, track: str, clusters: Ints) -> Iterator[str]:
    if not are_enough(clusters):
        yield f"No interval: that needs {FEWEST_CLUSTERS} or more independent episodes."
    if model.entry.provenance is not None and model.entry.provenance == baseline.entry.provenance:
        yield "By their records these are one model, with the same weights."
    for side in (model, baseline):
        if side.entry.kind != "reference" and (reason := unfair(side.entry, track)):
            yield f"{side.title} is no fair rival: {reason}."


def _tables(shown: list[Difference], notes: dict[str, list[str]]) -> Iterator[Table]:
    for model, baseline in dict.fromkeys((each.model, each.baseline) for each in shown):
        rows = [
            [
                Cell(str(Column(each.metric, each.step))),
                figure_cell(Figure(mean=each.mean, ci95=_bounds(each)), each.metric, interval=True),
                Cell(_excludes_zero(each)),
            ]
            for each in shown
            if each.model == model
        ]
        yield Table(f"{model} less {baseline}", ["metric", "difference [95%]", "excludes zero"], rows, notes[model])
