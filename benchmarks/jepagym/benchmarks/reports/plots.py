"""Plots, as PNG and as PDF. They use no pyplot, so they need no display and leave a user's own figures alone."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from jepagym.core import files
from jepagym.core.errors import printable
from jepagym.envs.world import Frames
from jepagym.leaderboards.curves import COLOURS

STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
STYLE |= {"figure.autolayout": False, "figure.constrained_layout.use": False}  # whatever a user's matplotlibrc says
STYLE |= {"pdf.fonttype": 42, "svg.fonttype": "none"}  # so that text stays text
LINE_WIDTH = 1.6
UNDATED = {"CreationDate": None}


@dataclass(frozen=True)
class Line:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    band: tuple[Sequence[float], Sequence[float]] | None = None
    dashed: bool = False
    joined: bool = True


@dataclass(frozen=True)
class Interval:
    name: str
    mean: float
    interval: Sequence[float]


@dataclass(frozen=True)
class Panel:
    title: str
    box: tuple[int, int, int, int]  # its left, top, width and height in the PNG


@dataclass(frozen=True)
class LegendLine:
    name: str
    colour: str
    dashed: bool


@dataclass
class Plot:
    png: bytes = b""
    pdf: bytes = b""
    by_panel: bytes = b""  # a PDF with a page for each panel, if there are several
    size: tuple[int, int] = (0, 0)  # of the PNG
    panels: Sequence[Panel] = ()
    legend: Sequence[LegendLine] = ()
    only_lines: bool = True  # it has no picture, whose colours a dark page must leave alone

    def save(self, stem: Path) -> None:
        files.write(stem.with_name(f"{stem.name}.png"), self.png)
        files.write(stem.with_name(f"{stem.name}.pdf"), self.pdf)
        if self.by_panel:
            files.write(stem.with_name(f"{stem.name}_panels.pdf"), self.by_panel)


@contextmanager
def panels(titles: Sequence[str], plot: Plot, height: float = 2.9) -> Iterator[tuple[Figure, list[Axes]]]:
    """A grid of titled axes, saved in `plot` at the end of the block."""
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(max(4.2 * columns, 7), height * rows + 0.6), dpi=100, layout="constrained")
        all_axes = [figure.add_subplot(rows, columns, place + 1, title=title) for place, title in enumerate(titles)]
        yield figure, all_axes
        png = io.BytesIO()
        pdf = io.BytesIO()
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)  # or each file would lay it out and draw it once more
        figure.savefig(png, format="png")
        figure.savefig(pdf, format="pdf", metadata=UNDATED)
        plot.png = png.getvalue()
        plot.pdf = pdf.getvalue()
        boxes = [Bbox.union([axes.bbox, axes.get_tightbbox() or axes.bbox]).padded(3) for axes in all_axes]
        plot.size = round(figure.bbox.width), round(figure.bbox.height)
        plot.panels = [
            Panel(title, (round(box.x0), plot.size[1] - round(box.y1), round(box.width), round(box.height)))
            for title, box in zip(titles, boxes, strict=True)
        ]
        plot.only_lines = not any(axes.images for axes in all_axes)
        plot.legend = [line for legend in figure.legends for line in _legend_lines(legend)]
        if len(all_axes) > 1:
            plot.by_panel = _page_for_each(figure, all_axes, boxes)


def _legend_lines(legend: Any) -> Iterator[LegendLine]:
    for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True):
        colour = handle.get_color() if isinstance(handle, Line2D) else handle.get_facecolor()
        yield LegendLine(text.get_text(), to_hex(colour), handle.get_linestyle() == "--")


def _page_for_each(figure: Figure, all_axes: Sequence[Axes], boxes: Sequence[Bbox]) -> bytes:
    """Each with the legend beneath it, in a column's width. One file, since embedding the font is slow."""
    legend = None
    if figure.legends:
        wide: Any = figure.legends.pop()
        labels = [text.get_text() for text in wide.get_texts()]
        columns = _legend_columns(boxes[0].width / figure.dpi, labels)
        legend = figure.legend(wide.legend_handles, labels, loc="upper center", ncols=columns, frameon=False)
    pdf = io.BytesIO()
    with PdfPages(pdf, metadata=UNDATED) as pages:
        for shown, box in zip(all_axes, boxes, strict=True):
            for axes in all_axes:
                axes.set_visible(axes is shown)
            if legend is not None:
                legend.set_bbox_to_anchor(
                    figure.transFigure.inverted().transform((box.intervalx.mean(), box.y0)).tolist()
                )
                box = Bbox.union([box, legend.get_window_extent()])
            figure.savefig(pages, format="pdf", bbox_inches=box.transformed(figure.dpi_scale_trans.inverted()))
    return pdf.getvalue()


def strip_pages(strips: Mapping[str, tuple[Mapping[str, Frames], Sequence[int]]]) -> bytes:
    """A PDF with a page for each title: named rows of frames, and the step of each column."""
    pdf = io.BytesIO()
    with matplotlib.rc_context(STYLE), PdfPages(pdf, metadata=UNDATED) as pages:
        for title, (rows, steps) in strips.items():
            framed = [np.pad(frames, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=255) for frames in rows.values()]
            height, width = framed[0].shape[1:3]
            figure = Figure(figsize=(0.8 + 0.7 * len(steps), 0.7 + 0.7 * len(rows) * height / width))
            left = 0.75 / figure.get_figwidth()
            bottom = 0.4 / figure.get_figheight()
            axes = figure.add_axes(
                (left, bottom, 0.995 - left, 1 - 1.75 * bottom), title=printable(title), xlabel="step"
            )
            axes.imshow(np.vstack([np.hstack(list(frames)) for frames in framed]), interpolation="none")
            axes.set_xticks((np.arange(len(steps)) + 0.5) * width, [f"{step:,}" for step in steps])
            axes.set_yticks((np.arange(len(rows)) + 0.5) * height, list(rows))
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
            figure.savefig(pages, format="pdf")
    return pdf.getvalue()


def line_panels(
    lines: Mapping[str, Sequence[Line]],
    x_label: str,
    ticks: Sequence[str] | None = None,
    logarithmic: bool = False,
    spread: bool = False,
) -> Plot:
    """A panel for each title. A name has the same colour in all of them. `ticks` names the places 0, 1, 2 and so on.

    `spread` is for lines of unlike sizes: a panel that needs one gets a logarithmic height.
    """
    plot = Plot()
    handles = {}
    names = list(dict.fromkeys(line.name for panel in lines.values() for line in panel))
    with panels(list(lines), plot) as (figure, all_axes):
        for axes, panel in zip(all_axes, lines.values(), strict=True):
            is_spread = spread and _spans_decades(panel)
            for place, line in reversed(list(enumerate(panel))):  # so that the first is drawn on top
                colour = COLOURS[names.index(line.name) % len(COLOURS)]
                style = "none" if not line.joined else "--" if line.dashed else "-"
                marker = "." if len(line.x) <= 12 or not line.joined else None
                width = (LINE_WIDTH if is_spread else min(_width(panel, place), 10)) - 0.6 * line.dashed
                (handles[line.name],) = axes.plot(line.x, line.y, ls=style, color=colour, marker=marker, lw=width)
                if line.band:
                    axes.fill_between(line.x, *line.band, color=colour, alpha=0.15, linewidth=0)
            axes.set(xlabel=printable(x_label), xscale="log" if logarithmic else "linear")
            if logarithmic:
                axes.xaxis.set_major_formatter("{x:,g}")
                axes.minorticks_off()  # they would take half of the time
            if is_spread:
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter("{x:g}")
                axes.minorticks_off()
            if ticks:
                axes.set_xticks(range(len(ticks)), [printable(tick) for tick in ticks])
            axes.grid(alpha=0.25)
        _legend(figure, {name: handles[name] for name in names})
    return plot


def bar_panels(shares: Mapping[str, Mapping[str, Sequence[Interval]]]) -> Plot:
    """A panel for each title. In it each name has a colour, and a bar in each of the same groups."""
    plot = Plot()
    handles = {}
    with panels(list(shares), plot) as (figure, all_axes):
        for axes, panel in zip(all_axes, shares.values(), strict=True):
            width = 0.8 / len(panel)
            for place, (name, bars) in enumerate(panel.items()):
                centres = np.arange(len(bars)) + (place + 0.5) * width - 0.4
                heights = [bar.mean for bar in bars]
                handles[name] = axes.bar(centres, heights, width, color=COLOURS[place % len(COLOURS)])
                for centre, bar in zip(centres, bars, strict=True):
                    axes.plot([centre] * len(bar.interval), bar.interval, color="black", linewidth=1)
                axes.set_xticks(range(len(bars)), [bar.name for bar in bars])
            axes.set_ylim(0, 1.02)
            axes.grid(axis="y", alpha=0.25)
        _legend(figure, handles)
    return plot


def _legend(figure: Figure, handles: Mapping[str, Any]) -> None:
    labels = [printable(name) for name in handles]
    columns = _legend_columns(figure.get_figwidth(), labels)
    figure.legend(list(handles.values()), labels, loc="outside lower center", ncols=columns, frameon=False)


def _legend_columns(inches: float, labels: Sequence[str]) -> int:
    return max(1, int(inches * 11) // (8 + max(map(len, labels))))


def _spans_decades(panel: Sequence[Line]) -> bool:
    values = np.concatenate([line.y for line in panel])
    return bool(values.min() >= 0 and values.max() > 100 * values[values > 0].min(initial=np.inf))


def _width(panel: Sequence[Line], place: int) -> float:
    """A line that earlier ones lie on is drawn wider than they are, so that each shows."""
    values = np.concatenate([line.y for line in panel])
    near = 0.01 * (np.nanmax(values) - np.nanmin(values)) + 1e-12 if len(values) else 0
    heights = panel[place].y
    earlier = [line for line in panel[:place] if len(line.y) == len(heights) > 0]
    return LINE_WIDTH + 2.2 * sum(
        float(np.mean(np.abs(np.subtract(line.y, heights)) <= near)) > 0.5 for line in earlier
    )


def interval_panels(estimates: Mapping[str, Sequence[Interval]], x_label: str) -> Plot:
    """A panel for each title, with a point and an interval for each name, and a line at zero."""
    plot = Plot()
    names = list(dict.fromkeys(estimate.name for panel in estimates.values() for estimate in panel))
    with panels(list(estimates), plot, height=1 + 0.4 * len(names)) as (_, all_axes):
        for axes, panel in zip(all_axes, estimates.values(), strict=True):
            for estimate in panel:
                axes.plot(estimate.interval, [names.index(estimate.name)] * 2, color=COLOURS[0])
                axes.plot(estimate.mean, names.index(estimate.name), "o", color=COLOURS[0])
            axes.axvline(0, color="grey", linewidth=1)
            axes.set_yticks(range(len(names)), [printable(name)[:40] for name in names])
            axes.set(xlabel=x_label, ylim=(len(names) - 0.5, -0.5))
            axes.locator_params(axis="x", nbins=4)
    return plot


def heat_panels(grids: Mapping[str, Mapping[tuple[int, int], float]], y_label: str, x_label: str) -> Plot:
    """A panel for each title, with a value written in each (row, column)."""
    plot = Plot()
    with panels(list(grids), plot, height=3.2) as (_, all_axes):
        for axes, grid in zip(all_axes, grids.values(), strict=True):
            rows, columns = (sorted(set(places)) for places in zip(*grid, strict=True))
            axes.imshow([[grid[row, column] for column in columns] for row in rows], cmap="Wistia", aspect="auto")
            for (row, column), value in grid.items():
                axes.text(columns.index(column), rows.index(row), f"{value:.3g}", ha="center", va="center")
            axes.set(xticks=range(len(columns)), xticklabels=columns, xlabel=x_label)
            axes.set(yticks=range(len(rows)), yticklabels=rows, ylabel=y_label)
    return plot
