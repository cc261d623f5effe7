"""Pictures of a suite's scores: one profile, and every model's score against the FLOPs that it cost."""

import io
import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from jepagym.benchmarks.reports.plots import STYLE
from jepagym.core import files
from jepagym.core.errors import printable, require
from jepagym.leaderboards.curves import COLOURS
from jepagym.leaderboards.profile import Profile
from jepagym.leaderboards.suite_board import SuiteRow, in_order
from jepagym.leaderboards.suites import MOST_FLOPS
from jepagym.leaderboards.tables import number

MARKERS = "osD^v<>"
VERDICT_COLOURS = {"pass": COLOURS[0], "fail": COLOURS[1], "n/a": "#808080"}
KEY = (*VERDICT_COLOURS, "95% interval", "best simple rule", "best on the board")
SENTENCE_WIDTH = 115


def score_against_flops(rows: Sequence[SuiteRow], path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 4), dpi=110, layout="constrained")
        axes = figure.add_subplot()
        handles = {}
        for place, row in enumerate(row for row in in_order(rows) if not row.unranked):
            if row.flops is not None and row.score.total is not None:
                teraflops = row.flops / 1e12
                colour = COLOURS[place % len(COLOURS)]
                axes.plot([teraflops] * 2, row.score.total.ci95 or [row.total] * 2, color=colour)
                (point,) = axes.plot(teraflops, row.total, MARKERS[place % len(MARKERS)], color=colour, clip_on=False)
                handles[point] = printable(row.name)[:40]
        axes.set(xlim=(0, MOST_FLOPS / 1e12), ylim=(0, 1), ylabel="suite score, with its 95% interval")
        axes.set(xlabel="TFLOPs of training, the mean over tracks")
        axes.grid(alpha=0.25)
        figure.legend(handles, handles.values(), loc="outside right center", frameon=False)
        _save(figure, path)


def draw_profile(profile: Profile, path: Path) -> None:
    bars = profile.bars
    with matplotlib.rc_context(STYLE | {"font.size": 10}):
        figure = Figure(figsize=(8, 1.2 + 0.62 * len(bars)), dpi=130, layout="constrained")
        axes = figure.add_subplot()
        handles = {}
        for place, bar in enumerate(bars):
            axes.barh(place, 1, 0.3, color="#e6eaef")
            handles[bar.verdict] = axes.barh(place, bar.length, 0.3, color=VERDICT_COLOURS[bar.verdict])[0]
            if bar.score.ci95:
                (handles["95% interval"],) = axes.plot(bar.score.ci95, [place] * 2, color="black", linewidth=1.2)
            (handles["best simple rule"],) = axes.plot(bar.mark, place, "k|", markersize=19, mew=2, clip_on=False)
            if bar.leader:
                diamond = axes.plot(bar.leader.score, place, "kD", markersize=6, mfc="white", clip_on=False)
                handles["best on the board"] = diamond[0]
            sentence = textwrap.fill(bar.sentence, SENTENCE_WIDTH)
            axes.text(0.008, place + 0.23, sentence, va="top", fontsize=8, color="#333333")
        labels = [f"{bar.ability.name}\n{number(bar.length, decimals=2)}, {bar.verdict}" for bar in bars]
        axes.set_yticks(range(len(bars)), labels)
        axes.set(xlim=(0, 1), ylim=(len(bars) - 0.25, -0.4))
        axes.set_xlabel("score, from predicting nothing (0) to the oracle (1)")
        axes.set_title(f"The profile of {printable(profile.row.name)[:60]}", loc="left", fontweight="bold")
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0, pad=8)
        key = {label: handles[label] for label in KEY if label in handles}
        figure.legend(key.values(), key, loc="outside lower center", ncols=len(key), frameon=False, fontsize=9)
        _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    kind = path.suffix.lower().removeprefix(".")
    require(kind in ("png", "pdf", "svg"), f"{path} should end in .png, .pdf or .svg.")
    content = io.BytesIO()
    figure.savefig(content, format=kind)
    files.write(path, content.getvalue())
