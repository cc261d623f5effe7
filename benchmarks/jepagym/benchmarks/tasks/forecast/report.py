"""`report.html` for a sequence run, and its animation."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepagym.benchmarks.evidence import Row
from jepagym.benchmarks.reports import pictures
from jepagym.benchmarks.reports.page import render_report
from jepagym.benchmarks.reports.plots import Line, Plot, line_panels, strip_pages
from jepagym.benchmarks.tasks.forecast import tables
from jepagym.benchmarks.tasks.forecast.curves import by_window, curve_band, mean_curve
from jepagym.benchmarks.tasks.forecast.eval_set import ForecastEvalSet
from jepagym.benchmarks.tasks.forecast.explainer import Explainer
from jepagym.benchmarks.tasks.forecast.findings import findings, share, why_it_failed
from jepagym.benchmarks.tasks.forecast.samples import RolloutSample, small
from jepagym.core import files
from jepagym.core.errors import printable
from jepagym.core.losses import LOG_COLUMNS
from jepagym.envs.world import ChanceWorld, Frames, SpliceWorld
from jepagym.leaderboards.curves import SMOOTHING, smoothing_windows
from jepagym.leaderboards.glossary import NO_FLOORS
from jepagym.leaderboards.metrics import about
from jepagym.leaderboards.schema import MetricEstimate, Results
from jepagym.leaderboards.tables import Table, label

SAMPLE_BYTES = 5_000_000  # for all of a report's samples, so that it stays under 10 MB
STRIP_STEPS = 8
CONTEXT_FRAMES = 8  # the last so many open an animation
ACTION_VALUES = 4  # shown, of a continuous action
FEWEST_ROWS = 5  # of a log whose terms are worth a plot
CAPTIONS = {
    "By horizon": f"{SMOOTHING} LPIPS and SSIM, where they are not taken at every step, are means of ten. Bands are "
    "95% intervals, dashed lines learn nothing, and a line that others lie on is drawn wider.",
    "Surprise over time": "From the first seed: the mean over the clips of the first eight episodes, in each model's "
    "own unit. A model that knows the law peaks at 0.",
    "During training": "Means over seeds, in a band from the lowest to the highest. Nothing is smoothed.",
    "Named losses": "Each weighted term of a loss that has several, and any values from the network's monitor. "
    "Means over seeds, in a band from the lowest to the highest.",
}


@dataclass(frozen=True)
class Animation:
    """A sample after the end of its context, whose steps count up to 0."""

    steps: list[int]
    truth: Frames
    frames: Frames
    wrong: list[bool] | None
    actions: list[str] | None  # that led to each frame


def summary(results: Results, explainer: Explainer) -> list[Table]:
    return tables.summary(results, [*explainer.tables(results), *why_it_failed(results)])


def render(results: Results, explainer: Explainer, rows: Sequence[Row], folder: Path) -> str:
    """Each model's typical episode is also left in `pictures`, as a GIF, and as a page of `rollouts.pdf`."""
    eval_set = explainer.eval_set
    by_model = {row.name: row.details[0].scores.samples for row in rows if row.details[0].scores.samples}
    samples: dict[str, list[tuple[str, RolloutSample, Animation, str]]] = {}
    strips = {}
    for place, (name, chosen) in enumerate(by_model.items(), start=1):
        animations = {title: _animation(eval_set, sample) for title, sample in chosen.items()}
        typical = animations["typical"]
        both = {"truth": typical.truth, "prediction": typical.frames}
        captions = [f"step {step}" if step > 0 else "context" for step in typical.steps]
        gif = pictures.side_by_side(both, captions, typical.wrong, typical.actions)
        files.write(folder / "pictures" / ("rollout.gif" if place == 1 else f"rollout_{place}.gif"), gif)
        few = np.unique(np.linspace(typical.steps.index(1), len(typical.steps) - 1, STRIP_STEPS).round().astype(int))
        strips[name] = {title: frames[few] for title, frames in both.items()}, [typical.steps[index] for index in few]
        most_bytes = SAMPLE_BYTES // (2 * len(by_model))
        samples[name] = [
            (title, chosen[title], shown, pictures.frame_grid([shown.truth, shown.frames], most_bytes))
            for title, shown in animations.items()
        ]
    if strips:
        files.write(folder / "pictures" / "rollouts.pdf", strip_pages(strips))
    return render_report(
        folder,
        results,
        summary(results, explainer),
        tables.details(results),
        explainer.plots(results, rows) | _surprise(eval_set, rows) | _curves(eval_set, rows, results) | _training(rows),
        "forecast.html",
        captions={**CAPTIONS, **explainer.captions},
        findings=list(findings(results, explainer.describe)),
        samples={name: samples[name] for name in _worst_first(results) if name in samples},
        share=share,
        by_chance=isinstance(eval_set.world, ChanceWorld),
        wrong_means=explainer.wrong_means,
    )


def _worst_first(results: Results) -> list[str]:
    ranked = results.ranked or "mse"
    means = {entry.name: (entry.metrics[ranked] or MetricEstimate()).mean or 0 for entry in results.entries}
    return sorted(means, key=means.__getitem__, reverse=about(ranked).better == "lower")


def _animation(eval_set: ForecastEvalSet, sample: RolloutSample) -> Animation:
    world = eval_set.world
    episode = eval_set.episodes[sample.episode, None]
    shown = min(CONTEXT_FRAMES, world.context)
    steps = [*range(1 - shown, 1), *sample.steps]
    times = np.array([steps]) + world.context - 1
    truth = small(world.frames(episode, times)[0])
    wrong = None if sample.wrong is None else [False] * shown + sample.wrong
    actions = world.actions(episode, np.maximum(times - 1, 0))
    words = None
    if actions is not None:
        words = [_action_text(action) if time else "" for action, time in zip(actions[0], times[0], strict=True)]
    return Animation(steps, truth, np.concatenate([truth[:shown], sample.frames]), wrong, words)


def _action_text(action: NDArray[Any]) -> str:
    if not action.ndim:
        return f"action {action}"
    values = " ".join(f"{value:.2g}" for value in action[:ACTION_VALUES])
    return f"action {values}{' ...' if len(action) > ACTION_VALUES else ''}"


def _curves(eval_set: ForecastEvalSet, rows: Sequence[Row], results: Results) -> dict[str, Plot]:
    """Of the reference rows, only the oracle and the best other one."""
    ranked = eval_set.ranked
    rules = [entry for entry in results.entries if entry.kind == "reference" and entry.name not in NO_FLOORS]
    floor = (min if ranked == "mse" else max)(
        rules, key=lambda entry: (entry.metrics[ranked] or MetricEstimate()).mean or 0, default=None
    )
    shown = [row for row in rows if row.kind != "reference" or row.name in ("oracle", floor and floor.name)]
    panels = {label(name): [_line(eval_set, row, name) for row in shown] for name in rows[0].details[0].scores.curves}
    return {"By horizon": line_panels(panels, "step", logarithmic=True)} if panels else {}


def _surprise(eval_set: ForecastEvalSet, rows: Sequence[Row]) -> dict[str, Plot]:
    panels = {}
    world = eval_set.world
    for row in rows:
        surprises = row.details[0].surprises
        if isinstance(world, SpliceWorld) and surprises and surprises.over_time is not None:
            possible, impossible = surprises.over_time
            times = (np.arange(len(possible)) + world.context - world.first_spliced).tolist()
            lines = [Line("impossible", times, impossible), Line("possible", times, possible, dashed=True)]
            panels[printable(row.name)] = lines
    return {"Surprise over time": line_panels(panels, "frames after the first impossible one")} if panels else {}


def _line(eval_set: ForecastEvalSet, row: Row, name: str) -> Line:
    """The smoothed curve, or the reported windows where only those were computed."""
    curve = mean_curve(row, name)
    dashed = row.kind == "reference"
    windows = eval_set.windows if np.isnan(curve).any() else smoothing_windows(eval_set.horizon)
    means = [float(curve[window].mean()) for window in windows]
    band = None
    if eval_set.keeps_steps:  # then each is among the episodes that last through its window, as its interval is
        means = np.nanmean(by_window(row, name, windows), axis=(0, 1)).tolist()
        band = None if dashed else tuple(curve_band(row, eval_set, name, windows))
    return Line(row.name, [window.stop for window in windows], means, band, dashed)


def _training(rows: Sequence[Row]) -> dict[str, Plot]:
    """Each stage's loss and the short val rollouts, model beside model; and the terms of each loss."""
    totals: dict[str, list[Line]] = {}
    terms: dict[str, list[Line]] = {}
    plotted = []
    for row in rows:
        for role, log in row.seeds[0].info.logs.items():
            stage = role.replace("_", " ")
            names = dict.fromkeys(name for logged in log for name in logged)
            watched = [name for name in names if name.startswith("val_")]
            titles = {"loss": f"loss of the {stage}"}
            titles |= {name: f"{label(name.removeprefix('val_'))} of a short val rollout" for name in watched}
            for name, title in titles.items():
                if line := _logged(row, role, name, row.name):
                    totals.setdefault(title, []).append(line)
            named = [name for name in names if name not in (*LOG_COLUMNS, *watched)]
            lines = [line for name in named if (line := _logged(row, role, name, name))]
            if len(lines) > 1 and len(log) >= FEWEST_ROWS and log not in plotted:  # pipelines may share a stage
                plotted.append(log)
                terms[f"{printable(row.name)}\nthe {stage}"] = lines
    plots = {"During training": line_panels(totals, "training step")} if totals else {}
    return plots | ({"Named losses": line_panels(terms, "training step", spread=True)} if terms else {})


def _logged(row: Row, role: str, column: str, name: str) -> Line | None:
    seeds = [[logged for logged in seed.info.logs[role] if column in logged] for seed in row.seeds]
    if not seeds[0] or len(set(map(len, seeds))) > 1:
        return None
    values = np.array([[logged[column] for logged in seed] for seed in seeds])
    steps = [logged["step"] for logged in seeds[0]]
    return Line(name, steps, values.mean(axis=0), (values.min(axis=0), values.max(axis=0)))
