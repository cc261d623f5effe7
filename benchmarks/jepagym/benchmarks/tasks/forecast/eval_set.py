"""The episodes and steps on which a model is scored, and the figures that follow from its readouts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepagym.benchmarks.metrics.bootstrap import Floats
from jepagym.benchmarks.metrics.pooling import pool
from jepagym.benchmarks.tasks.forecast.clusters import merge_equal
from jepagym.benchmarks.tasks.forecast.event_metrics import EventMetric, EventValues, SameEvent
from jepagym.benchmarks.tasks.forecast.samples import RolloutSample
from jepagym.benchmarks.track import Readouts, Values
from jepagym.core.errors import require, require_whole
from jepagym.envs.world import (
    MAX_HORIZON,
    DrawingWorld,
    FactorWorld,
    Frames,
    Ints,
    PaletteWorld,
    SpliceWorld,
    Split,
    World,
    span,
)
from jepagym.leaderboards.schema import MetricEstimate

OFFICIAL_EPISODES = 256
MAX_EPISODES = 100_000
MAX_STEPS = 100_000_000  # episodes x horizon
WINDOW = 10
REPORTED_STEPS = (10, 20, 50, 100, 200, 400, 800, 1000)
UNREADABLE = -1
BATCH_STEPS = 100_000  # whose events are compared at a time
KEPT_STEPS = 300_000  # an eval set up to this size keeps its true events, and each episode's value at each step


@dataclass
class Scores(Values):
    """One seed of one model. Its steps are the reported windows."""

    readouts: Readouts | None = None  # [episodes, horizon, columns]
    samples: dict[str, RolloutSample] = field(default_factory=dict)  # of the worst episode, and of a typical one
    diverged: dict[int, int] = field(default_factory=dict)  # from an episode to its first step that isn't finite
    by_step: dict[str, NDArray[Any]] = field(default_factory=dict)  # [episodes, horizon], if the eval set `keeps_steps`
    brightest: int = 0  # of all predicted pixels, if that is 0 or 1; otherwise some value above 1


class _Truth:
    """What an eval set needs of its world, whichever model is scored."""

    def __init__(self, world: World, split: Split, count: int, horizon: int) -> None:
        self.world = world
        self.horizon = horizon
        self.episodes = world.episodes(split, np.arange(count))
        self._events: dict[int, Ints] = {}
        self._batch = max(1, BATCH_STEPS // horizon)

    @cached_property
    def clusters(self) -> Ints:
        return self.world.clusters(self.episodes)

    @cached_property
    def fingerprint(self) -> str:
        return self.world.fingerprint(self.episodes)

    def events(self) -> Iterator[tuple[slice, Ints]]:
        """Batches of episodes, each with its true events `[columns, episodes, horizon]`."""
        for first in range(0, len(self.episodes), self._batch):
            yield slice(first, first + self._batch), self._batch_events(first)

    def events_of(self, number: int, steps: int) -> Ints:
        """`[columns, 1, steps]`"""
        if len(self.episodes) * self.horizon > KEPT_STEPS:
            return self._drawn(self.episodes[number, None], steps)
        return self._batch_events(number - number % self._batch)[:, number % self._batch, None, :steps]

    def _batch_events(self, first: int) -> Ints:
        events = self._events.get(first)
        if events is None:
            events = self._drawn(self.episodes[first : first + self._batch], self.horizon)
        if len(self.episodes) * self.horizon <= KEPT_STEPS:
            self._events[first] = events
        return events

    def _drawn(self, episodes: Ints, steps: int) -> Ints:
        assert isinstance(self.world, FactorWorld)
        times = span(len(episodes), self.world.context, self.world.context + steps)
        return np.ascontiguousarray(np.moveaxis(self.world.events(episodes, times), -1, 0))


_shared_truth = lru_cache(maxsize=8)(_Truth)  # a board's files have the same eval sets, and a profile has six


@dataclass(frozen=True)
class ForecastEvalSet:
    world: World
    split: Split
    count: int
    horizon: int
    event_metric: EventMetric = field(default_factory=SameEvent)
    merges_equal: bool = False  # look for equal episodes; the protocols of our own tracks fix their clusters

    def __post_init__(self) -> None:
        require_whole("--episodes", self.count, 1, MAX_EPISODES)
        require_whole("--horizon", self.horizon, self.event_metric.fewest_steps, MAX_HORIZON)
        require(self.count * self.horizon <= MAX_STEPS, f"Episodes times horizon is over {MAX_STEPS:,}. Lower either.")

    @cached_property
    def episodes(self) -> Ints:
        return self._truth.episodes

    @cached_property
    def clusters(self) -> Ints:
        if not self.merges_equal:
            return self._truth.clusters
        horizons = np.full(self.count, self.horizon) if self.horizons is None else self.horizons
        return merge_equal(self.world, self.episodes, horizons)

    @cached_property
    def fingerprint(self) -> str:
        return self._truth.fingerprint

    @cached_property
    def event_columns(self) -> int:
        world = self.world
        return world.events(self.episodes[:1], span(1, 0, 1)).shape[-1] if isinstance(world, FactorWorld) else 0

    @property
    def ranked(self) -> str:
        return self.event_metric.ranked if self.event_columns else "mse"

    @property
    def readout_shape(self) -> list[int]:
        return [self.count, self.horizon, self.event_columns]

    @property
    def only_reported(self) -> list[str]:
        of_pixels = [*self.pixel_metrics, *({"psnr", "ssim", "lpips"} - self.event_metric.left_out.keys())]
        return [*of_pixels, "surprise_accuracy"] if isinstance(self.world, SpliceWorld) else of_pixels

    @cached_property
    def pixel_metrics(self) -> list[str]:
        """Those that are taken at every step."""
        names = ["mse", "pixel_accuracy"] if isinstance(self.world, PaletteWorld) else ["mse"]
        return [name for name in names if name not in self.event_metric.left_out]

    @cached_property
    def steps(self) -> list[int]:
        """Where metrics are reported: at lags, or at the ends of the windows."""
        return list(self.event_metric.lags) or [window.stop for window in self.windows]

    @cached_property
    def windows(self) -> list[slice]:
        """Step 1 is the first frame after the context."""
        ends = [step for step in REPORTED_STEPS if step < self.horizon] + [self.horizon]
        return [slice(max(end - WINDOW, 0), end) for end in ends]

    @cached_property
    def horizons(self) -> Ints | None:
        """How far each episode is scored, in a world whose episodes differ in that."""
        lengths = self.world.horizons(self.episodes)
        return None if lengths is None else np.minimum(lengths, self.horizon)

    def horizon_of(self, numbers: Sequence[int]) -> int:
        return self.horizon if self.horizons is None else int(self.horizons[list(numbers)].max())

    @cached_property
    def counts(self) -> Ints:
        """How many episodes reach each step."""
        if self.horizons is None:
            return np.full(self.horizon, self.count)
        return np.bincount(self.horizons, minlength=self.horizon + 1)[::-1].cumsum()[::-1][1:]

    @property
    def keeps_steps(self) -> bool:
        return self.count * self.horizon <= KEPT_STEPS

    @cached_property
    def takes_shortcuts(self) -> bool:
        """Whether the world is one of our own drawn ones, and not a subclass.

        Only of those do we know that the scored frames repeat when the events do, and that several threads may read
        frames at once.
        """
        return isinstance(self.world, DrawingWorld) and type(self.world).__module__.startswith("jepagym.envs.")

    def truth(self, number: int, start: int, stop: int) -> Frames:
        """An episode's scored frames from `start` steps after the context. If they end before `stop`, they repeat."""
        if self._periods is not None:
            stop = min(stop, start + int(self._periods[number]))
        context = self.world.context
        return self.world.scored(self.world.clip(self.episodes[number, None], context + start, context + stop)[0])

    def check_brightness(self, brightest: int, source: str) -> None:
        """Frames in [0, 1] that were cast to uint8, or divided by 255 twice, would be scored as black."""
        require(
            brightest != 1 or self.world.clip(self.episodes[:8], 0, self.world.context).max() <= 1,
            f"No pixel from {source} is above 1 of 255, so every frame is black. "
            "Give uint8 in 0..255, or floats in [0, 1].",
        )

    def summarise(self, values: Floats | NDArray[np.bool_]) -> Floats:
        """From a value for each step `[..., horizon]`, the mean and each window's mean."""
        return np.stack([values[..., part].mean(axis=-1) for part in [slice(None), *self.windows]], axis=-1)

    def right_steps(self, number: int, readouts: Readouts) -> NDArray[np.bool_]:
        """For one episode's readouts `[steps, columns]`, from its first step on."""
        assert isinstance(self.world, FactorWorld)
        episode = self.episodes[number, None]
        events = self._truth.events_of(number, len(readouts))
        values = self.event_metric.values(self.world, episode, readouts.T[:, None], events)
        return np.asarray(values.right[0])

    def is_right_after_truth(self, number: int, step: int, readout: Readouts) -> bool:
        """Of one frame, put in its place among the true ones. So in a world of chance any legal move is right."""
        steps = max(step + 1, self.event_metric.fewest_steps)
        readouts = self._truth.events_of(number, steps)[:, 0].T.astype(np.int16)
        readouts[step] = readout
        return bool(self.right_steps(number, readouts)[step])

    def values(self, readouts: Readouts, label: str = "") -> Scores:
        """The metrics of events, which need only the readouts. One that leaves out every episode is dropped."""
        summaries: dict[str, list[Floats]] = {self.ranked: []}
        totals: dict[str, Floats] = {}
        counts: dict[str, Ints] = {}
        by_step: dict[str, list[NDArray[Any]]] = {}
        assert isinstance(self.world, FactorWorld)
        for part, events in self._truth.events():
            values = self.event_metric.values(
                self.world, self.episodes[part], np.moveaxis(readouts[part], -1, 0), events
            )
            for name, summary in self._summaries(values).items():
                summaries.setdefault(name, []).append(summary)
            for name, steps in values.by_step.items():
                totals[name] = totals.get(name, 0) + np.asarray(np.nansum(steps, axis=0, dtype=np.float64))
                counts[name] = counts.get(name, 0) + np.isfinite(steps).sum(axis=0)
                if self.keeps_steps:
                    by_step.setdefault(name, []).append(steps)
        joined = {name: np.concatenate(parts) for name, parts in summaries.items() if parts}
        return Scores(
            {name: summary for name, summary in joined.items() if np.isfinite(summary).any()},
            {name: total / counts[name] for name, total in totals.items()},
            readouts,
            by_step={name: np.concatenate(parts) for name, parts in by_step.items()},
        )

    def _summaries(self, values: EventValues) -> dict[str, Floats]:
        columns = slice(1 if self.event_metric.lags else None)  # figures by step would pass for figures by lag
        summaries = {name: self.summarise(steps)[:, columns] for name, steps in values.by_step.items()}
        for name, by_episode in values.by_episode.items():
            if name in summaries:
                summaries[name][:, 0] = by_episode
            else:
                summaries[name] = by_episode.reshape(len(by_episode), -1)
        return summaries

    def metrics(
        self, seeds: Sequence[Scores], chosen: NDArray[np.bool_] | slice = slice(None)
    ) -> dict[str, MetricEstimate]:
        """Figures over the `chosen` episodes of several seeds."""
        stacked = {name: np.stack([seed.summaries[name][chosen] for seed in seeds]) for name in seeds[0].summaries}
        return pool(stacked, self.clusters[chosen], self.steps)

    @cached_property
    def _truth(self) -> _Truth:
        # Only of our own worlds do we know that equal settings give equal episodes.
        is_ours = self.takes_shortcuts or type(self.world).__module__.startswith("jepagym.benchmarks.catalogue.")
        return (_shared_truth if is_ours else _Truth)(self.world, self.split, self.count, self.horizon)

    @cached_property
    def _periods(self) -> Ints | None:
        return self.world.periods(self.episodes) if self.takes_shortcuts else None
