"""The episodes and steps on which a model is scored, and the figures that follow from its readouts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from jepagym.benchmarks.scoring import bootstrap
from jepagym.benchmarks.scoring.bootstrap import Floats
from jepagym.core.errors import require, require_whole
from jepagym.envs.world import MAX_HORIZON, FactorWorld, Frames, Ints, Split, World, span
from jepagym.leaderboards.schema import Metric

Readouts = NDArray[np.int16]

OFFICIAL_EPISODES = 256
MAX_EPISODES = 100_000
MAX_STEPS = 100_000_000  # episodes x horizon
WINDOW = 10
REPORTED_STEPS = (10, 20, 50, 100, 200, 400, 800, 1000)
UNREADABLE = -1


@dataclass
class Scores:
    """One seed of one model."""

    summaries: dict[str, Floats]  # [episodes, 1 + windows]: the mean, then each window; NaN where not computed
    curves: dict[str, Floats]  # [horizon]: the mean over episodes
    readouts: Readouts | None = None  # [episodes, horizon, columns]
    samples: Frames | None = None  # the first episodes' frames at `Exam.sample_steps`
    diverged: dict[int, int] = field(default_factory=dict)  # from an episode to its first step that isn't finite


@dataclass(frozen=True)
class Exam:
    world: World
    split: Split
    count: int
    horizon: int

    def __post_init__(self) -> None:
        require_whole("--episodes", self.count, 1, MAX_EPISODES)
        require_whole("--horizon", self.horizon, 1, MAX_HORIZON)
        require(self.count * self.horizon <= MAX_STEPS, f"Episodes times horizon is over {MAX_STEPS:,}. Lower either.")

    @cached_property
    def episodes(self) -> Ints:
        return self.world.episodes(self.split, np.arange(self.count))

    @cached_property
    def clusters(self) -> Ints:
        return self.world.clusters(self.episodes)

    @cached_property
    def fingerprint(self) -> str:
        return self.world.fingerprint(self.episodes)

    @cached_property
    def event_columns(self) -> int:
        world = self.world
        return world.events(self.episodes[:1], span(1, 0, 1)).shape[-1] if isinstance(world, FactorWorld) else 0

    @cached_property
    def steps(self) -> list[int]:
        """The steps at which the reported windows end. Step 1 is the first frame after the context."""
        return [step for step in REPORTED_STEPS if step < self.horizon] + [self.horizon]

    @cached_property
    def windows(self) -> list[slice]:
        return [slice(max(step - WINDOW, 0), step) for step in self.steps]

    @cached_property
    def sample_steps(self) -> list[int]:
        """The early and late steps that reports show."""
        return sorted({*range(1, min(self.horizon, 10) + 1), *range(max(self.horizon - 9, 1), self.horizon + 1)})

    def summarise(self, values: Floats | NDArray[np.bool_]) -> Floats:
        """From a value for each step `[..., horizon]`, the mean and each window's mean."""
        return np.stack([values[..., part].mean(axis=-1) for part in [slice(None), *self.windows]], axis=-1)

    def judge(self, readouts: Readouts) -> Scores:
        """The accuracies and the survival, which need only the readouts."""
        summaries: dict[str, list[Floats]] = {}
        curves: dict[str, Floats] = {}
        survival = []
        for rights in self._rights(readouts):
            for name, right in rights.items():
                summaries.setdefault(name, []).append(self.summarise(right))
                curves[name] = curves.get(name, 0) + right.sum(axis=0, dtype=np.float64)
            survival.append(np.logical_and.accumulate(rights["event_accuracy"], axis=1).sum(axis=1, dtype=np.float64))
        summaries["survival"] = [part[:, None] for part in survival]
        return Scores(
            {name: np.concatenate(parts) for name, parts in summaries.items()},
            {name: total / self.count for name, total in curves.items()},
            readouts,
        )

    def metrics(self, seeds: Sequence[Scores], chosen: NDArray[np.bool_] | slice = slice(None)) -> dict[str, Metric]:
        """Figures over the `chosen` episodes of several seeds."""
        stacked = {name: np.stack([seed.summaries[name][chosen] for seed in seeds]) for name in seeds[0].summaries}
        return {name: bootstrap.metric(values, self.clusters[chosen], self.steps) for name, values in stacked.items()}

    def _rights(self, readouts: Readouts) -> Iterator[dict[str, NDArray[np.bool_]]]:
        world, batch = self.world, max(1, 100_000 // self.horizon)
        assert isinstance(world, FactorWorld)
        for first in range(0, self.count, batch):
            episodes = self.episodes[first : first + batch]
            times = span(len(episodes), world.context, world.context + self.horizon)
            right = readouts[first : first + batch] == world.events(episodes, times)
            factors = {f"{name}_accuracy": right[..., column] for column, name in enumerate(world.factors)}
            yield {"event_accuracy": np.asarray(right.all(axis=-1)), **factors}
