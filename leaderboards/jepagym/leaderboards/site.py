"""The leaderboard as static pages, which need no server and load nothing from elsewhere."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from jinja2 import Environment, PackageLoader, StrictUndefined

from jepagym.leaderboards.metrics import About, about, place
from jepagym.leaderboards.ranking import Board, Standing
from jepagym.leaderboards.schema import Entry
from jepagym.leaderboards.strengths import Strengths, strengths
from jepagym.leaderboards.suite_board import SuiteBoard

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294", "#8c510a", "#a6a600", "#000000")


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    dashed: bool
    points: list[tuple[float, float]]  # in the unit square


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    series: list[Series]
    lines: bool


def pages(boards: Sequence[Board], suites: Sequence[SuiteBoard] = ()) -> dict[str, str]:
    """Each page by its file name. Those come from our own track names, and never from a submission's text."""
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    index = templates.get_template("index.html").render(boards=boards, suites=suites, strengths=_strengths(boards))
    site = {"index.html": index}
    for board in boards:
        charts = [chart for group in board.groups() for chart in (_by_horizon(group), _by_compute(group)) if chart]
        site[f"{board.track}.html"] = templates.get_template("board.html").render(
            boards=boards, board=board, charts=charts, glossary=_glossary(board)
        )
    return site


def smoothing(horizon: int) -> int:
    """Steps in each plotted mean: a multiple of the common periods, or a looping rule would draw a saw."""
    return 60 * max(horizon // 1000, 1) if horizon >= 600 else 12 if horizon >= 100 else 4


def smoothed(curve: Sequence[float]) -> tuple[list[int], list[float]]:
    """The step at which each window ends, and its mean."""
    width = smoothing(len(curve))
    ends = [*range(width, len(curve), width), len(curve)]
    return ends, [fmean(curve[max(end - width, 0) : end]) for end in ends]


def _glossary(board: Board) -> list[About]:
    names = {name for standing in board.standings for name in standing.submission.entry.metrics}
    return [about(name) for name in sorted(names, key=place)]


def _strengths(boards: Sequence[Board]) -> Strengths:
    """A model is the submissions that share a name and authors. Only our own reference rows set the scale."""

    def named(standing: Standing) -> tuple[str, Entry]:
        submission = standing.submission
        entry = submission.entry.model_copy(update={"kind": "reference" if standing.reference else "model"})
        return submission.name + f" ({submission.authors})" * bool(submission.authors), entry

    return strengths({board.track: [named(each) for group in board.groups() for each in group] for board in boards})


def _series(group: list[Standing], points: dict[int, list[tuple[float, float]]]) -> list[Series]:
    return [
        Series(group[index].submission.name, COLOURS[index % len(COLOURS)], group[index].reference, own)
        for index, own in points.items()
    ]


def _by_horizon(group: list[Standing]) -> Chart | None:
    horizon = len(group[0].curve)
    if not horizon:
        return None
    points = {
        index: [(end / horizon, mean) for end, mean in zip(*smoothed(each.curve), strict=True)]
        for index, each in enumerate(group)
    }
    ticks = [(quarter / 4, f"{horizon * quarter // 4:,}") for quarter in range(5)]
    shown = "Legal moves" if "legal_moves" in group[0].recomputed else "Event accuracy"
    return Chart(
        f"{shown} by horizon (means of {smoothing(horizon)} steps)", "step", ticks, _series(group, points), True
    )


def _by_compute(group: list[Standing]) -> Chart | None:
    timed = {
        index: (math.log10(each.submission.entry.seconds), each.score)
        for index, each in enumerate(group)
        if each.submission.entry.seconds and each.score is not None
    }
    if not timed:
        return None
    low, high = math.floor(min(x for x, _ in timed.values())), math.floor(max(x for x, _ in timed.values())) + 1
    points = {index: [((x - low) / (high - low), y)] for index, (x, y) in timed.items()}
    ticks = [((power - low) / (high - low), f"1e{power}") for power in range(low, high + 1)]
    return Chart(
        "Accuracy by training time (on each entry's own hardware)", "seconds", ticks, _series(group, points), False
    )
