"""Tables of figures, and their Markdown and CSV forms. Whatever a user named stays text in each."""

import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from jepagym.core.errors import printable
from jepagym.leaderboards.metrics import about, place
from jepagym.leaderboards.schema import Budget, Conditions, Entry, Estimate

MISSING = "-"
ALL_WINDOWS = "all"
WINDOWS_NOTE = f"@{ALL_WINDOWS} is the mean over the reported windows of ten steps, the only ones where it is taken."


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # what the column sorts by
    interval: str = ""
    best: bool = False  # of its column, which Markdown and LaTeX set in bold
    link: str = field(default="", compare=False)  # on the site, a page of ours
    detail: str = ""  # on the site, in small print beneath

    def __str__(self) -> str:
        return printable(f"{self.text} {self.interval}".strip())


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = field(default_factory=list)
    meanings: Mapping[str, str] = field(default_factory=dict)  # of the columns that no other table has

    def is_numeric(self, column: int) -> bool:
        return any(row[column].value is not None for row in self.rows)

    def numeric_columns(self) -> list[bool]:
        return [self.is_numeric(column) for column in range(len(self.columns))]

    def markdown(self) -> str:
        lines = [
            [markdown_text(column) for column in self.columns],
            ["---"] * len(self.columns),
            *([_markdown_cell(cell) for cell in row] for row in self.rows),
        ]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return "\n\n".join([f"### {markdown_text(self.title)}", grid, *map(markdown_text, self.notes)]) + "\n"


def _markdown_cell(cell: Cell) -> str:
    if not cell.best:
        return markdown_text(str(cell))
    return f"**{markdown_text(cell.text)}** {markdown_text(cell.interval)}".strip()


def markdown_text(text: str) -> str:
    # An underscore inside a word is not emphasis, so names like discrete_jepa stay readable.
    return re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", html.escape(printable(text), quote=False))


def marked_if_smoke(title: str, preset: str | None) -> str:
    return f"{title} (smoke: not a result)" if preset == "smoke" else title


def label(metric: str) -> str:
    return about(metric).label


def number(value: float, metric: str = "", decimals: int | None = None) -> str:
    """Rounded, but never to a perfect 0 or 1 that was not reached."""
    decimals = about(metric).decimals if decimals is None else decimals
    value = round(value, 12)  # a sum may miss 0 or 1 by its rounding alone
    text = f"{value:z.{decimals}f}"
    unit = 10.0**-decimals
    if 0 < value < unit and float(text) == 0:
        return f"<{unit:.{decimals}f}"
    if value < 1 and float(text) == 1:
        return f">{1 - unit:.{decimals}f}"
    return text


def figure_cell(figure: Estimate | None, metric: str = "", interval: bool = False) -> Cell:
    if figure is None or figure.mean is None:
        return Cell(MISSING)
    bounds = f"[{', '.join(number(bound, metric) for bound in figure.ci95)}]" if interval and figure.ci95 else ""
    return Cell(number(figure.mean, metric), figure.mean, bounds)


def count_cell(value: float | None) -> Cell:
    return Cell(MISSING) if value is None else Cell(f"{value:,.0f}", value)


def teraflops_cell(flops: float | None) -> Cell:
    return Cell(MISSING) if flops is None else Cell(number(flops / 1e12, decimals=1), flops / 1e12)


@dataclass(frozen=True)
class Column:
    metric: str
    step: int | None = None
    interval: bool = False
    over_windows: bool = False  # for a metric that is taken only at the reported steps

    def __str__(self) -> str:
        return label(self.metric) + (f" @{ALL_WINDOWS}" if self.over_windows else f" @{self.step}" if self.step else "")

    def estimate(self, entry: Entry) -> Estimate | None:
        metric = entry.metrics.get(self.metric)
        if metric and self.over_windows:
            means = [window.mean for window in metric.at.values() if window.mean is not None]
            return Estimate(mean=fmean(means)) if means else None
        return metric.at.get(str(self.step)) if metric and self.step else metric

    def cell(self, entry: Entry) -> Cell:
        return figure_cell(self.estimate(entry), self.metric, self.interval)


def headline_columns(entries: Sequence[Entry], conditions: Conditions) -> list[Column]:
    """The columns that every table of these entries shows. The first is the ranked one, or else any, with its interval.

    None is of a single window, in which a rule with the wrong period may be right by luck.
    """
    # Sorted, since the order of keys in a submission means nothing.
    names = sorted({name for entry in entries for name in entry.metrics}, key=place)
    if not names:
        return []
    first = Column(conditions.ranked or names[0], interval=True)
    scored = [(name, metric) for entry in entries for name, metric in entry.metrics.items() if metric]
    shown = dict(scored) if conditions.ranked else names
    by_window = {name for name, metric in scored if metric.at and metric.mean is None and conditions.axis == "step"}
    others = [name for name in names if name != first.metric and name in shown]
    return [first, *(Column(name, over_windows=name in by_window) for name in others)]


BUDGET_COLUMNS = ("parameters", "steps", "seconds", "clip", "labels", "bits a frame")


def budget_cells(budget: Budget) -> list[Cell]:
    labels = Cell({None: MISSING, True: "yes", False: "no"}[budget.uses_labels])
    counts = map(count_cell, (budget.parameters, budget.training_steps, budget.seconds, budget.clip_length))
    return [*counts, labels, count_cell(budget.bits_per_frame)]


def departures_table(entries: Sequence[Entry]) -> Table:
    rows = [[Cell(entry.name), Cell(", ".join(entry.departures))] for entry in entries if entry.departures]
    return Table("Departures from the paper's method", ["model", "settings"], rows)
