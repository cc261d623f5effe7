"""`jepagym compare`: paired differences on the same test items."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path

import numpy as np

from jepagym.benchmarks.readouts import ItemValues, Readouts, read_readouts
from jepagym.benchmarks.reports.plots import Estimate, interval_panels
from jepagym.benchmarks.run_folder import AnyPath, Run, open_run, require_same_conditions, short_key
from jepagym.benchmarks.scoring.bootstrap import interval, resampled_means
from jepagym.core import files
from jepagym.core.csv_text import csv_text
from jepagym.core.errors import require
from jepagym.leaderboards.schema import Figure
from jepagym.leaderboards.tables import Cell, Column, Table, figure_cell


@dataclass(frozen=True)
class Difference:
    """`model` less `baseline`, over all steps or in the window that ends at `step`."""

    model: str
    baseline: str
    metric: str
    step: int | None
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    folder: Path
    differences: list[Difference]
    tables: Sequence[Table]


def compare(*runs: AnyPath, out: AnyPath | None = None) -> Comparison:
    """Compare each entry with the first run's entry of the same name, or else with the first run's first entry."""
    require(runs, "Name the runs to compare.")
    opened = [open_run(run) for run in runs]
    require_same_conditions(opened)
    readouts = [read_readouts(run) for run in opened]
    differences = [
        difference
        for model, baseline, ours, theirs in _pairs(opened, readouts)
        for difference in _differences(model, baseline, ours, theirs, readouts[0])
    ]
    require(differences, "These runs have no two models with figures to pair. Name another run.")

    folder = Path(out or Path("runs", "compare", short_key([str(run.folder) for run in opened])))
    shown = _headlines(differences)
    header = [field.name for field in fields(Difference)]
    files.write(folder / "comparison.csv", csv_text([header, *map(astuple, differences)]))
    panels: dict[str, list[Estimate]] = {}
    for each in shown:
        estimate = Estimate(each.model, each.mean, (each.low, each.high))
        panels.setdefault(str(Column(each.metric, each.step)), []).append(estimate)
    files.write(folder / "comparison.png", interval_panels(panels, "difference from its baseline"))
    return Comparison(folder, differences, list(_tables(shown)))


def _pairs(runs: list[Run], readouts: list[Readouts]) -> Iterator[tuple[str, str, ItemValues, ItemValues]]:
    def title(run: Run, name: str) -> str:
        return f"{name} ({run.folder})" if len(runs) > 1 else name

    first = runs[0].results.entries[0].name
    for run, own in zip(runs, readouts, strict=True):
        for name in (entry.name for entry in run.results.entries if entry.kind != "reference"):
            baseline = name if run is not runs[0] and name in readouts[0].entries else first
            if run is not runs[0] or name != first:
                yield title(run, name), title(runs[0], baseline), own.entries[name], readouts[0].entries[baseline]


def _differences(
    model: str, baseline: str, ours: ItemValues, theirs: ItemValues, shared: Readouts
) -> Iterator[Difference]:
    for metric in (metric for metric in ours.summaries if metric in theirs.summaries):
        first, second = ours.summaries[metric], theirs.summaries[metric]
        # Both get the same episodes in each resample. Their seeds have nothing in common, and are drawn apart.
        resamples = resampled_means(first, shared.clusters) - resampled_means(second, shared.clusters, stream=1)
        means = first.mean(axis=(0, 1)) - second.mean(axis=(0, 1))
        for step, mean, column in zip([None, *shared.steps], means, resamples.T, strict=False):
            if np.isfinite(mean):
                yield Difference(model, baseline, metric, step, float(mean), *interval(column))


def _headlines(differences: list[Difference]) -> list[Difference]:
    """Each metric's mean over all steps, or its last window where it has no mean."""
    shown: dict[tuple[str, str], Difference] = {}
    for each in differences:
        if (known := shown.get((each.model, each.metric))) is None or known.step is not None:
            shown[each.model, each.metric] = each
    return list(shown.values())


def _tables(shown: list[Difference]) -> Iterator[Table]:
    for model, baseline in dict.fromkeys((each.model, each.baseline) for each in shown):
        rows = [
            [
                Cell(str(Column(each.metric, each.step))),
                figure_cell(Figure(mean=each.mean, ci95=[each.low, each.high]), each.metric, interval=True),
                Cell("no" if each.low <= 0 <= each.high else "yes"),
            ]
            for each in shown
            if each.model == model
        ]
        yield Table(f"{model} less {baseline}", ["metric", "difference [95%]", "excludes zero"], rows)
