"""What the report of `gallery` adds: recall against lag, and a map of what each model drew in each room."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
from matplotlib.axes import Axes

from jepagym.benchmarks.evidence import Row
from jepagym.benchmarks.metrics.lags import LAGS
from jepagym.benchmarks.reports.plots import Line, Plot, line_panels, panels
from jepagym.benchmarks.tasks.forecast.abilities import memory_sentence
from jepagym.benchmarks.tasks.forecast.explainer import Explainer
from jepagym.benchmarks.tasks.forecast.findings import MOST_MODELS, share
from jepagym.core.errors import printable
from jepagym.envs.gallery import EXHIBIT, EXHIBIT_COLOURS, Gallery
from jepagym.envs.world import Flags, Ints, span
from jepagym.leaderboards.schema import Entry, MetricEstimate, Results
from jepagym.leaderboards.tables import Cell, Column, Table

BINS = [*(f"{lag}-{2 * lag - 1}" for lag in LAGS[:-1]), f"{LAGS[-1]}+"]
MAP_CANDIDATES = 16  # episodes, of which the map shows the one that asks about the most rooms
CELL = 10  # px of a room on the map


class MemoryExplainer(Explainer):
    captions: ClassVar[Mapping[str, str]] = {
        "By lag": "The lag is the number of steps since the room was last seen. Bands are 95% intervals, and dashed "
        "lines learn nothing. Chance is 1/8 for recall, and 1/3 for tracking.",
        "The rooms": "One episode, from the first seed. A room's rim is its true exhibit, and its middle is what was "
        "drawn at the first return, so a room of one colour was recalled. The number is the lag, and a cross marks a "
        "miss. Black rooms were not returned to, or never shown.",
    }
    wrong_means = "Wrong means another landmark, or another exhibit in a room that the context showed."

    @property
    def world(self) -> Gallery:
        assert isinstance(self.eval_set.world, Gallery)
        return self.eval_set.world

    def counted(self, episodes: int, steps: int) -> Flags:
        """First returns, but for the few whose room would slide out of a context that ends just before them."""
        lags = self.world.lags(self.eval_set.episodes[:episodes], steps)
        return (lags > 0) & (lags <= self.world.context)

    def describe(self, entry: Entry, results: Results) -> str:
        recall, tracking, place = (entry.metrics.get(name) for name in ("recall", "tracking", "place_accuracy"))
        if recall is None or tracking is None or tracking.mean is None:
            return ""
        recall_by_lag = np.array([figure.mean for figure in recall.at.values()], float)  # NaN without a visit
        verdict = memory_sentence(recall_by_lag, place.mean if place else None)
        dial = f"The dial is right at {share(tracking.mean)} of returns, where a copy or a guess gets a third."
        return f"It {verdict[0].lower()}{verdict[1:]} {dial}"

    def tables(self, results: Results) -> list[Table]:
        columns = [Column("recall", lag) for lag in LAGS]
        rows = [[Cell(entry.name), *(column.cell(entry) for column in columns)] for entry in results.entries]
        return [Table("Recall, by the steps since the room was last seen", ["model", *BINS], rows)]

    def plots(self, results: Results, rows: Sequence[Row]) -> dict[str, Plot]:
        lines = {name: [_by_lag(entry, name) for entry in results.entries] for name in ("recall", "tracking")}
        return {"By lag": line_panels(lines, "lag", ticks=BINS), "The rooms": self._map(rows)}

    def _map(self, rows: Sequence[Row]) -> Plot:
        eval_set = self.eval_set
        world = self.world
        lags = world.lags(eval_set.episodes[:MAP_CANDIDATES], eval_set.horizon)
        number = int(np.count_nonzero(lags, axis=1).argmax())
        episode = eval_set.episodes[number, None]
        steps = np.flatnonzero(lags[number])
        rooms = world.rooms(episode, span(1, world.context, world.context + eval_set.horizon))[0, steps]
        shown = [row for row in rows if row.kind != "reference"][:MOST_MODELS]
        shown += [row for row in rows if row.name == "remembers_16"]
        plot = Plot()
        with panels([printable(row.name) for row in shown], plot, height=3.6) as (_, all_axes):
            for axes, row in zip(all_axes, shown, strict=True):
                drawn = row.details[0].scores.readouts[number, steps, EXHIBIT]
                _draw_rooms(axes, world.side, rooms, world.exhibits(episode)[0, rooms], drawn, lags[number, steps])
        return plot


def _by_lag(entry: Entry, name: str) -> Line:
    metric = entry.metrics[name] or MetricEstimate()
    bins = {place: figure for place, figure in enumerate(metric.at.values()) if figure.mean is not None}
    means = [figure.mean or 0.0 for figure in bins.values()]
    bounds = [figure.ci95 or [mean, mean] for figure, mean in zip(bins.values(), means, strict=True)]
    band = [low for low, _ in bounds], [high for _, high in bounds]
    is_rule = entry.kind == "reference"
    return Line(entry.name, list(bins), means, None if is_rule else band, is_rule)


def _draw_rooms(axes: Axes, side: int, rooms: Ints, true: Ints, drawn: Ints, lags: Ints) -> None:
    picture = np.zeros((side, CELL, side, CELL, 3), np.uint8)
    for room, exhibit, guess, lag in zip(rooms, true, drawn, lags, strict=True):
        row, column = divmod(room, side)
        middle = EXHIBIT_COLOURS[guess] if guess >= 0 else np.zeros(3, np.uint8)
        picture[row, 1:, column, 1:] = EXHIBIT_COLOURS[exhibit]
        picture[row, 3:-2, column, 3:-2] = middle
        text = str(lag) if guess == exhibit else f"\N{MULTIPLICATION SIGN}{lag}"
        colour = "black" if middle[1] == 255 else "white"  # green makes most of a colour's brightness
        axes.text(CELL * (column + 0.5), CELL * (row + 0.5), text, ha="center", va="center", size=7, color=colour)
    axes.imshow(np.pad(picture.reshape(side * CELL, side * CELL, 3), ((0, 1), (0, 1), (0, 0))), interpolation="nearest")
    axes.set_axis_off()
