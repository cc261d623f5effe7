"""`jepagym compare`: paired differences on the same test items."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from jepagym.benchmarks.commands.scored import Scored, open_each
from jepagym.benchmarks.commands.suite_rows import TrackResult
from jepagym.benchmarks.metrics.bootstrap import FEWEST_CLUSTERS, are_enough
from jepagym.benchmarks.metrics.pooling import paired_differences
from jepagym.benchmarks.metrics.suite_score import suite_differences
from jepagym.benchmarks.reports.plots import Interval, interval_panels
from jepagym.benchmarks.store.readouts import ItemValues
from jepagym.benchmarks.store.run_folder import AnyPath, require_same_test, short_key
from jepagym.core import files
from jepagym.core.csv_text import csv_text
from jepagym.core.errors import require
from jepagym.leaderboards.ranking import Items, unfair
from jepagym.leaderboards.schema import Entry, Estimate
from jepagym.leaderboards.suites import Suite
from jepagym.leaderboards.tables import Cell, Column, Table, figure_cell

SUITE_SCORE = "suite_score"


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
    """One entry of one run."""

    place: int  # of the run, among those given
    title: str
    entry: Entry
    run: Scored

    @property
    def values(self) -> ItemValues:
        return self.run.readouts.entries[self.entry.name]

    def counted_by(self, suite: Suite) -> Items:
        return TrackResult(suite, self.run.results, self.entry, self.run.readouts).items


@dataclass(frozen=True)
class Comparison:
    folder: Path
    differences: list[Difference]
    tables: Sequence[Table]
    worse: Sequence[Difference] = ()  # of profiles: the abilities that fell by more than the margin


def compare(*runs: AnyPath, out: AnyPath | None = None, margin: float | None = None) -> Comparison:
    """Compare each entry with the first run's entry of the same name, or else with the first run's first entry.

    A submission's file, or the name of one of our rows, can stand for a run, and a sweep stands for its jobs. Suites
    are compared on each track that all have, and by their scores if that is every track. Profiles are compared by
    ability, and an ability is `worse` if the whole interval of its difference is below minus `margin` (default: 0).
    """
    require(runs, "Name the runs to compare.")
    require(margin is None or 0 <= margin < 1, f"The margin can't be {margin}. Give a number from 0 to below 1.")
    sources = open_each(runs)
    tracks = _by_shared_track([on_tracks for _, on_tracks in sources])
    pairs = [pair for opened in tracks for pair in _pairs(opened, name_track=len(tracks) > 1)]
    labels = [label for label, _ in sources]
    suites = [run.suite for run in tracks[0]]
    are_profiles = all(suite and suite.abilities for suite in suites)
    require(are_profiles or margin is None, "Only profiles can fail for being worse. Name their folders or files.")
    suite = suites[0] if all(other == suites[0] for other in suites) else None
    require(suite or not are_profiles, "These profiles have different scales. Run them again with one jepagym.")
    of_suite = list(_suite_differences(suite, pairs, labels)) if suite else []
    differences = [*of_suite, *(difference for pair in pairs for difference in _differences(*pair))]
    require(differences, "These runs have no two models with scores to pair. Name another run.")

    folder = Path(out or Path("runs", "compare", short_key([os.fspath(run) for run in runs])))
    shown = of_suite if are_profiles else _headlines(differences)
    header = [field.name for field in fields(Difference)]
    files.write(folder / "comparison.csv", csv_text([header, *map(astuple, differences)]))
    panels: dict[str, list[Interval]] = {}
    for difference in shown:
        estimate = Interval(difference.model, difference.mean, _bounds(difference) or [difference.mean] * 2)
        panels.setdefault(str(Column(difference.metric, difference.step)), []).append(estimate)
    interval_panels(panels, "difference from its baseline").save(folder / "comparison")
    if are_profiles:
        tables = list(_ability_tables(shown, margin or 0, [note for pair in pairs for note in _cautions(*pair)]))
        abilities = [difference for difference in shown if difference.metric != SUITE_SCORE]
        worse = [difference for difference in abilities if _change(difference, margin or 0) == "worse"]
        return Comparison(folder, differences, tables, worse)
    notes = {pair[0].title: list(_cautions(*pair)) for pair in pairs}
    return Comparison(folder, differences, list(_tables(shown, notes)))


def _by_shared_track(opened: list[list[Scored]]) -> list[list[Scored]]:
    by_track = [{run.results.track: run for run in source} for source in opened]
    require(all(by_track), "A suite has no finished track. Run it again, and it resumes.")
    tracks = [track for track in by_track[0] if all(track in source for source in by_track)]
    shared = [[source[track] for source in by_track] for track in tracks]
    for runs in shared or [[source[0] for source in opened]]:  # with none shared, this names two tracks that differ
        require_same_test([(run.label, run.results) for run in runs])
    return shared


def _pairs(runs: list[Scored], name_track: bool) -> Iterator[tuple[Side, Side]]:
    def side(place: int, name: str) -> Side:
        run = runs[place]
        title = f"{name} ({run.label})" if len(runs) > 1 else name
        return Side(place, f"{title} on {run.results.track}" if name_track else title, run.results.entry(name), run)

    first = runs[0].results.entries[0].name
    for place, run in enumerate(runs):
        for name in (
            entry.name for entry in run.results.entries if entry.kind != "reference" or len(run.results.entries) == 1
        ):
            if place or name != first:
                yield side(place, name), side(0, name if place and name in runs[0].readouts.entries else first)


def _suite_differences(suite: Suite, pairs: list[tuple[Side, Side]], labels: list[str]) -> Iterator[Difference]:
    def title(side: Side) -> str:
        names = {entry.name: name for name, entry in suite.models(side.run.results.entries).items()}
        return f"{names[side.entry.name]} ({labels[side.place]})"

    sides: dict[tuple[str, str], tuple[dict[str, Items], dict[str, Items]]] = {}
    for model, baseline in pairs:
        ours, theirs = sides.setdefault((title(model), title(baseline)), ({}, {}))
        ours[model.run.results.track] = model.counted_by(suite)
        theirs[model.run.results.track] = baseline.counted_by(suite)
    for titles, tracks in sides.items():
        scores = suite_differences(suite, *tracks)
        by_name = {ability.name.lower(): scores.tracks.get(track) for track, ability in suite.abilities.items()}
        for name, score in {SUITE_SCORE: scores.total, **by_name}.items():
            if score and score.mean is not None:
                low, high = score.ci95 or (None, None)
                yield Difference(*titles, name, None, score.mean, low, high)


def _differences(model: Side, baseline: Side) -> Iterator[Difference]:
    ours = model.values
    theirs = baseline.values
    shared = baseline.run.readouts
    for metric in (metric for metric in ours.summaries if metric in theirs.summaries):
        figures = paired_differences(metric, ours.summaries[metric], theirs.summaries[metric], shared.clusters)
        for step, figure in zip([None, *shared.steps], figures, strict=False):
            if figure.mean is not None:
                low, high = figure.ci95 or (None, None)
                yield Difference(model.title, baseline.title, metric, step, figure.mean, low, high)


def _headlines(differences: list[Difference]) -> list[Difference]:
    """Each metric's mean over all steps, or its last window where it has no mean."""
    shown: dict[tuple[str, str], Difference] = {}
    for difference in differences:
        key = (difference.model, difference.metric)
        if key not in shown or shown[key].step is not None:
            shown[key] = difference
    return list(shown.values())


def _bounds(difference: Difference) -> list[float] | None:
    return None if difference.low is None or difference.high is None else [difference.low, difference.high]


def _excludes_zero(difference: Difference) -> str:
    if (bounds := _bounds(difference)) is None:
        return "unknown"
    return "no" if bounds[0] <= 0 <= bounds[1] else "yes"


def _cautions(model: Side, baseline: Side) -> Iterator[str]:
    if not are_enough(baseline.run.readouts.clusters):
        yield f"No interval: that needs {FEWEST_CLUSTERS} or more independent episodes."
    if model.entry.provenance is not None and model.entry.provenance == baseline.entry.provenance:
        yield "By their records these are one model, with the same weights."
    for side in (model, baseline):
        if side.entry.kind != "reference" and (reason := unfair(side.entry, side.run.results.track)):
            yield f"{side.title} is no fair rival: {reason}."


def _change(difference: Difference, margin: float) -> str:
    """By the mean, where there is no interval."""
    low, high = _bounds(difference) or [difference.mean] * 2
    return "worse" if high < -margin else "better" if low > margin else "no clear change"


def _ability_tables(shown: list[Difference], margin: float, cautions: list[str]) -> Iterator[Table]:
    notes = [
        f"A change is clear if its whole interval is above {margin:g}, or below {-margin:zg}. With one seed, the "
        "interval leaves out how much training varies.",
        *dict.fromkeys(cautions),
    ]
    if not all(map(_bounds, shown)):
        notes.append("An ability with too few episodes has no interval, and its mean decides. Raise --episodes.")
    for model, baseline in dict.fromkeys((difference.model, difference.baseline) for difference in shown):
        rows = [
            [
                Cell(str(Column(difference.metric))),
                figure_cell(Estimate(mean=difference.mean, ci95=_bounds(difference)), SUITE_SCORE, interval=True),
                Cell(_change(difference, margin)),
            ]
            for difference in shown
            if difference.model == model
        ]
        yield Table(f"{model} minus {baseline}", ["ability", "difference [95%]", "change"], rows, notes)


def _tables(shown: list[Difference], notes: dict[str, list[str]]) -> Iterator[Table]:
    for model, baseline in dict.fromkeys((difference.model, difference.baseline) for difference in shown):
        rows = [
            [
                Cell(str(Column(difference.metric, difference.step))),
                figure_cell(Estimate(mean=difference.mean, ci95=_bounds(difference)), difference.metric, interval=True),
                Cell(_excludes_zero(difference)),
            ]
            for difference in shown
            if difference.model == model
        ]
        header = ["metric", "difference [95%]", "excludes zero"]
        yield Table(f"{model} minus {baseline}", header, rows, notes.get(model, []))
