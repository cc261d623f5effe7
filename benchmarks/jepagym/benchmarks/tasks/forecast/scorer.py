"""Scoring a stream of predicted frames. Memory holds one chunk of frames, and a few numbers for each step."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from jepagym.benchmarks.metrics.bootstrap import Floats
from jepagym.benchmarks.metrics.perceptual import Lpips
from jepagym.benchmarks.tasks.forecast.caches import DigestCache, LpipsQueue
from jepagym.benchmarks.tasks.forecast.episode_metrics import EpisodeMetrics, Spread, Tools, UsersMetric
from jepagym.benchmarks.tasks.forecast.eval_set import ForecastEvalSet, Scores
from jepagym.benchmarks.tasks.forecast.samples import Selection
from jepagym.core.chunks import chunks
from jepagym.core.console import progress
from jepagym.core.errors import require_whole
from jepagym.core.interfaces import Forecaster
from jepagym.envs.world import Frames

Source = Callable[[range, Frames], Any]
"""From episode numbers and their context, a prediction. A Forecaster is never shown the numbers."""

BATCH_BYTES = 200_000_000  # of uint8 frames in a default batch
CLASSIFIED_BYTES = 1_000_000  # of true frames whose classes are kept
SHORT_HORIZON = 100  # up to which SSIM is taken at every step


@dataclass(frozen=True)
class Scorer:
    eval_set: ForecastEvalSet
    lpips: Lpips | None = None
    every_step: bool = False  # of LPIPS, which is otherwise taken in the reported windows
    batch_size: int | None = None
    ssim: str = "off"  # or "windows", or "every_step"
    users_metrics: Mapping[str, UsersMetric] = field(default_factory=dict)
    known_lpips: DigestCache = field(default_factory=lambda: DigestCache(limit=100_000), init=False)

    def up_to(self, horizon: int | None) -> "Scorer":
        if horizon is None or horizon >= self.eval_set.horizon or self.eval_set.event_metric.grows_with_horizon:
            return self
        return replace(self, eval_set=replace(self.eval_set, horizon=horizon))

    def score(self, forecaster: Forecaster, name: str) -> Scores:
        def source(numbers: range, context: Frames) -> Any:
            return forecaster.predict(context, self.eval_set.horizon_of(numbers))

        return self.score_source(source, name, self.batch_for(forecaster), samples=True)

    def batch_for(self, forecaster: Forecaster) -> int:
        default = BATCH_BYTES // (self.eval_set.horizon * int(np.prod(self.eval_set.world.frame_shape)))
        batch = self.batch_size or getattr(forecaster, "batch_size", None) or min(max(default, 1), 256)
        require_whole("A model's batch_size", batch, 1, 65_536)
        return batch

    @torch.no_grad()
    def score_source(self, source: Source, name: str, batch: int, samples: bool = False) -> Scores:
        eval_set = self.eval_set
        world = self.eval_set.world
        tally = _Tally(self.eval_set)
        queue = LpipsQueue(self.lpips, self.known_lpips) if self.lpips and self.lpips.has_weights else None
        known_classes = DigestCache(limit=CLASSIFIED_BYTES // int(np.prod(world.frame_shape)))
        threads = torch.get_num_threads() if eval_set.takes_shortcuts else 1
        with ThreadPoolExecutor(threads) as pool, progress(f"scoring {name}", eval_set.count) as advance:
            spread: Spread = pool.map if threads > 1 else map
            tools = Tools(eval_set, self._slow_steps(), self.users_metrics, known_classes, queue, spread)
            for first in range(0, eval_set.count, batch):
                numbers = range(first, min(first + batch, eval_set.count))
                episodes = [EpisodeMetrics(tools, number, f"{name}, episode {number}", samples) for number in numbers]
                prediction = source(numbers, world.clip(eval_set.episodes[numbers], 0, world.context))
                horizon = eval_set.horizon_of(numbers)
                steps = 0
                for chunk in chunks(prediction, (len(numbers), horizon, *world.frame_shape), name):
                    for row, episode in enumerate(episodes):
                        episode.add(chunk.frames[row], None if chunk.diverged is None else chunk.diverged[row])
                    counted = len(numbers) * steps // horizon  # a batch may take minutes, so it counts in parts
                    steps += chunk.frames.shape[1]
                    advance(len(numbers) * steps // horizon - counted)
                del prediction, chunk  # or two batches of frames would be alive during the next call
                if queue is not None:
                    queue.flush()
                for episode in episodes:
                    tally.add(episode)
        return tally.scores()

    def _slow_steps(self) -> dict[str, NDArray[np.bool_]]:
        everywhere = {}
        if self.ssim != "off":
            everywhere["ssim"] = self.ssim == "every_step" or self.eval_set.horizon <= SHORT_HORIZON
        if self.lpips and self.lpips.has_weights:
            everywhere["lpips"] = self.every_step
        in_windows = np.zeros(self.eval_set.horizon, bool)
        for window in self.eval_set.windows:
            in_windows[window] = True
        return {name: in_windows | always for name, always in everywhere.items()}


class _Tally:
    """What is kept of finished episodes."""

    def __init__(self, eval_set: ForecastEvalSet) -> None:
        self.eval_set = eval_set
        self.summaries: dict[str, Floats] = {}
        self.totals: dict[str, Floats] = {}
        self.by_step: dict[str, NDArray[Any]] = {}
        self.samples = Selection()
        self.diverged: dict[int, int] = {}
        self.brightest = 0
        self.readouts = np.empty((eval_set.count, eval_set.horizon, eval_set.event_columns), np.int16)

    def add(self, episode: EpisodeMetrics) -> None:
        eval_set = self.eval_set
        steps = slice(episode.horizon)
        slow_steps = episode.tools.slow_steps
        by_name = episode.values()
        padded = np.full((len(by_name), eval_set.horizon), np.nan)
        for row, values in zip(padded, by_name.values(), strict=True):
            row[steps] = values
        for name, row, summary in zip(by_name, padded, eval_set.summarise(padded), strict=True):
            if name not in self.summaries:
                self.summaries[name] = np.empty((eval_set.count, len(summary)))
                self.totals[name] = np.zeros(eval_set.horizon)
                if eval_set.keeps_steps:
                    self.by_step[name] = np.full((eval_set.count, eval_set.horizon), np.nan, np.float32)
            # Or the episodes that are short enough to lie within the windows would pass for all.
            in_windows_only = name in slow_steps and not slow_steps[name].all()
            summary[0] = np.nan if in_windows_only else row[steps].mean()
            self.summaries[name][episode.number] = summary
            self.totals[name][steps] += row[steps]
            if eval_set.keeps_steps:
                self.by_step[name][episode.number] = row
        self.readouts[episode.number, steps] = episode.readouts()
        self.brightest = max(self.brightest, episode.brightest)
        if episode.diverged_at is not None:
            self.diverged[episode.number] = episode.diverged_at
        if sample := episode.sample():
            self.samples.add(sample)

    def scores(self) -> Scores:
        scores = self.eval_set.values(self.readouts) if self.readouts.size else Scores({}, {})
        scores.summaries |= self.summaries
        scores.curves |= {name: total / self.eval_set.counts for name, total in self.totals.items()}
        scores.by_step |= self.by_step
        scores.samples = self.samples.chosen()
        scores.diverged = self.diverged
        scores.brightest = self.brightest
        return scores
