"""The one table and plot of a sweep."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jepagym.benchmarks.reports.plots import Line, Plot, line_panels
from jepagym.benchmarks.store.run_folder import Run
from jepagym.benchmarks.store.sweep_folder import point_name, value_text
from jepagym.benchmarks.sweeps.jobs import Grid
from jepagym.leaderboards.schema import Entry, MetricEstimate
from jepagym.leaderboards.tables import Cell, Column, Table, headline_columns


@dataclass(frozen=True)
class Point:
    """One job: its values from the grid, and its run or why it has none."""

    values: Mapping[str, Any]
    run: Run | None
    failure: str | None = None

    def entries(self) -> Iterator[tuple[str, Entry]]:
        """The models, and beside them the best rule without learning, which a world's dial can move too."""
        entries = self.run.results.entries if self.run else []
        yield from ((entry.name, entry) for entry in entries if entry.kind != "reference")
        rules = [entry for entry in entries if entry.kind == "reference" and entry.name != "oracle"]
        if scored := [rule for rule in rules if _accuracy(rule) is not None]:
            yield "best rule without learning", max(scored, key=lambda rule: _accuracy(rule) or 0)


def _accuracy(entry: Entry) -> float | None:
    return (entry.metrics.get("event_accuracy") or MetricEstimate()).mean


def table(grid: Grid, points: Sequence[Point], title: str) -> Table:
    columns = _columns(points)
    rows = []
    notes = []
    for point in points:
        place = [
            Cell(value_text(value), value if isinstance(value, int | float) else None)
            for value in point.values.values()
        ]
        if point.run is None:
            rows.append([*place, Cell("FAILED"), *(Cell("") for _ in range(len(columns) + 1))])
            notes.append(f"{point_name(point.values)} failed: {point.failure}")
            continue
        for name, entry in point.entries():
            rows.append([*place, Cell(name), *(column.cell(entry) for column in columns), Cell(point.run.folder.name)])
            notes += [f"{point_name(point.values)}, {name}: {note}" for note in entry.notes]
    return Table(title, [*grid, "model", *map(str, columns), "job"], rows, notes)


def csv_rows(grid: Grid, points: Sequence[Point]) -> Iterator[Sequence[object]]:
    yield [*grid, "model", "metric", "step", "mean", "low", "high", "job", "failure"]
    for point in points:
        place = [value if isinstance(value, int | float) else value_text(value) for value in point.values.values()]
        if point.run is None:
            yield [*place, *[None] * 7, point.failure]
            continue
        for entry in point.run.results.entries:
            for name, metric in ((name, metric) for name, metric in entry.metrics.items() if metric):
                for step, figure in [(None, metric), *metric.at.items()]:
                    bounds = figure.ci95 or (None, None)
                    yield [*place, entry.name, name, step, figure.mean, *bounds, point.run.folder.name, None]


def plot(grid: Grid, points: Sequence[Point]) -> Plot | None:
    """The ranked figure against the first key, with a line for each model and each value of the other keys."""
    (key, values) = next(iter(grid.items()))
    column = _columns(points)[0]
    numeric = all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)
    series: dict[tuple[str, bool], dict[float, MetricEstimate]] = {}
    for point in points:
        others = point_name({name: value for name, value in point.values.items() if name != key})
        x = point.values[key] if numeric else list(values).index(point.values[key])
        for name, entry in point.entries():
            if (metric := entry.metrics.get(column.metric)) and metric.mean is not None:
                series.setdefault((f"{name} {others}".strip(), entry.kind == "reference"), {})[x] = metric
    if not series:
        return None
    lines = [_line(name, figures, dashed) for (name, dashed), figures in series.items()]
    ticks = None if numeric else [value_text(value) for value in values]
    logarithmic = numeric and min(values) > 0 and max(values) >= 30 * min(values)
    return line_panels({str(column): lines}, key, ticks, logarithmic)


def _line(name: str, figures: Mapping[float, MetricEstimate], dashed: bool) -> Line:
    xs = sorted(figures)
    means = [figures[x].mean or 0.0 for x in xs]
    low, high = zip(*(figures[x].ci95 or [mean, mean] for x, mean in zip(xs, means, strict=True)), strict=True)
    return Line(name, xs, means, None if dashed else (low, high), dashed)


def _columns(points: Sequence[Point]) -> list[Column]:
    runs = [point.run.results for point in points if point.run]
    if not runs:
        return []
    return headline_columns([entry for results in runs for entry in results.entries], runs[0])
