"""What the report of `billiards` adds: drawn tracks over true ones, the parts side by side, first errors by kind."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from matplotlib.axes import Axes
from numpy.lib.stride_tricks import sliding_window_view

from jepagym.benchmarks.evidence import Row
from jepagym.benchmarks.reports.plots import Interval, Plot, bar_panels, panels
from jepagym.benchmarks.tasks.forecast.explainer import Explainer
from jepagym.benchmarks.tasks.forecast.findings import share
from jepagym.benchmarks.tasks.forecast.physics_metrics import ERROR_KINDS, first_errors, of_part
from jepagym.core.errors import printable
from jepagym.envs.billiards import PARTS, QUIET_STEPS, SIDE, SIZE, Billiards
from jepagym.envs.world import Flags, Ints, span
from jepagym.leaderboards.schema import Entry, MetricEstimate, Results
from jepagym.leaderboards.tables import Cell, Column, Table, label, number

PART_MEANINGS = {
    "seen": "Episodes with the speeds and sizes of training.",
    "between": "Episodes with a speed between those of training.",
    "faster": "Episodes with speeds above those of training.",
    "size": "Episodes with a size between those of training.",
}
METRICS = ("on_course", "free_flight")
RULES = ("walls_only", "nearest_example")  # a part of the law, and the examples with no law
NO_ERROR = "none"
TRACK_STEPS = 16
TRACK_MODELS = 3
TRACK_EPISODES = 3
PUCK_COLOURS = ("#d55e00", "#009e73", "#0072b2")
PART_WORDS = {"between": "at a speed between", "faster": "at higher speeds", "size": "at a new size"}


class PhysicsExplainer(Explainer):
    captions: ClassVar[Mapping[str, str]] = {
        "Tracks": f"From the first seed: the pucks' centres over the first {TRACK_STEPS} steps. A pale band is the "
        "true track, which starts at the square. Dots are where the model drew the puck; at a gap it drew none.",
        "The parts": "Training shows only the speeds and sizes of seen, and val has no other part. Faster pucks "
        "collide sooner, so only free flight says whether a speed was learnt. Whiskers are 95% intervals.",
        "First errors": "On seen: what the first puck to go off course met in that step or the one before, as shares "
        "of the episodes.",
    }
    wrong_means = "Wrong means that a puck is off course."

    @property
    def world(self) -> Billiards:
        assert isinstance(self.eval_set.world, Billiards)
        return self.eval_set.world

    def counted(self, episodes: int, steps: int) -> Flags:
        """Those of `seen` that follow no contact, since only then do the frames before them show the velocities."""
        world = self.world
        first = self.eval_set.episodes[:episodes]
        contacts = world.contacts(first, world.context - QUIET_STEPS, world.context + steps - 1).any(axis=-1)
        are_quiet = ~sliding_window_view(contacts, QUIET_STEPS, axis=1).any(axis=-1)
        return np.asarray(are_quiet & (world.parts(first) == "seen")[:, None])

    def diagnostics(self, row: Row) -> dict[str, Any]:
        world = self.world
        seen = world.parts(self.eval_set.episodes) == "seen"
        episodes = self.eval_set.episodes[seen]
        events = world.events(episodes, span(len(episodes), world.context, world.context + self.eval_set.horizon))
        kinds = [
            first_errors(world, episodes, np.moveaxis(seed.scores.readouts[seen], -1, 0), np.moveaxis(events, -1, 0))
            for seed in row.details
        ]
        shares = {name: float(np.equal(kinds, kind).mean()) for kind, name in enumerate(ERROR_KINDS)}
        return {"first_errors": shares | {NO_ERROR: float(np.equal(kinds, -1).mean())}}

    def describe(self, entry: Entry, results: Results) -> str:
        errors: Any = entry.diagnostics["first_errors"]
        text = (
            f"It first goes wrong in free flight in {share(errors['free flight'])} of episodes, at a wall in "
            f"{share(errors['wall'])}, and at a collision in {share(errors['collision'])}."
        )
        if errors[NO_ERROR] == 1:
            text = "Every puck stays on course."
        examples = results.entry("nearest_example")
        flights = [
            f"{_free_flight(entry, part)} {words} (nearest_example has {_free_flight(examples, part)})"
            for part, words in ({"seen": "at what it saw"} | PART_WORDS).items()
            if of_part("free_flight", part) in entry.metrics
        ]
        return f"{text} Before the first collision it has {'; '.join(flights)}." if flights else text

    def tables(self, results: Results) -> list[Table]:
        tables = []
        for metric in METRICS:
            parts = [part for part in PARTS if of_part(metric, part) in results.entries[0].metrics]
            columns = [Column(of_part(metric, part)) for part in parts]
            rows = [[Cell(entry.name), *(column.cell(entry) for column in columns)] for entry in results.entries]
            if len(parts) > 1:
                tables.append(
                    Table(
                        f"{label(metric).capitalize()}, by the test's part", ["model", *parts], rows, [], PART_MEANINGS
                    )
                )
        return tables

    def plots(self, results: Results, rows: Sequence[Row]) -> dict[str, Plot]:
        entries = [entry for entry in results.entries if entry.kind != "reference" or entry.name in RULES]
        parts = {label(metric): {entry.name: _by_part(entry, metric) for entry in entries} for metric in METRICS}
        errors = {entry.name: _by_kind(entry) for entry in entries}
        return {
            "Tracks": self._tracks(rows),
            "The parts": bar_panels(parts),
            "First errors": bar_panels({"share of episodes": errors}),
        }

    def _tracks(self, rows: Sequence[Row]) -> Plot:
        world = self.world
        steps = min(TRACK_STEPS, self.eval_set.horizon)
        shown = [row for row in rows if row.kind != "reference"][:TRACK_MODELS] or rows[:1]
        parts = world.parts(self.eval_set.episodes[:TRACK_EPISODES])
        cases = [(row, place) for row in shown for place in range(len(parts))]
        titles = [f"{printable(row.name)[:40]}\nepisode {place}, {parts[place]}" for row, place in cases]
        plot = Plot()
        with panels(titles, plot, height=3.6) as (_, all_axes):
            for axes, (row, place) in zip(all_axes, cases, strict=True):
                episode = self.eval_set.episodes[place, None]
                true = world.events(episode, span(1, world.context - 1, world.context + steps))[0]
                drawn = row.details[0].scores.readouts[place, :steps]
                _draw_tracks(axes, world.tables(episode)[0, :, SIZE], true, drawn)
        return plot


def _free_flight(entry: Entry, part: str) -> str:
    return number((entry.metrics[of_part("free_flight", part)] or MetricEstimate()).mean or 0, decimals=2)


def _by_part(entry: Entry, metric: str) -> list[Interval]:
    figures = {part: entry.metrics.get(of_part(metric, part)) for part in PARTS}
    return [Interval(part, figure.mean or 0, figure.ci95 or ()) for part, figure in figures.items() if figure]


def _by_kind(entry: Entry) -> list[Interval]:
    errors: Any = entry.diagnostics["first_errors"]
    return [Interval(kind, value, ()) for kind, value in errors.items()]


def _draw_tracks(axes: Axes, sizes: Ints, true: Ints, drawn: Ints) -> None:
    for puck, (size, colour) in enumerate(zip(sizes, PUCK_COLOURS, strict=False)):
        columns = slice(2 * puck, 2 * puck + 2)
        centres = true[:, columns] + size / 2
        guesses = np.where(drawn[:, columns] >= 0, drawn[:, columns] + size / 2, np.nan)
        axes.plot(*centres.T, color=colour, alpha=0.25, linewidth=7)
        axes.plot(*centres[0], "s", color=colour, markersize=9)
        axes.plot(*guesses.T, ".-", color=colour, linewidth=0.8)
    axes.set(xlim=(0, SIDE), ylim=(SIDE, 0), aspect="equal", xticks=[], yticks=[])
    axes.spines[:].set_visible(True)
