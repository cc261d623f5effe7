"""The metrics of events: how frames become readouts, and readouts become values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jepagym.envs.world import ChanceWorld, FactorWorld, Flags, Frames, Ints

PATTERN_MOVES = 6  # on three, a fixed loop of 16 moves would score 0.94


@dataclass(frozen=True)
class EventValues:
    """On a batch of episodes."""

    right: Flags  # [B, T]: the steps that a report marks as right
    by_step: Mapping[str, NDArray[Any]]  # [B, T], with NaN for an episode that the metric leaves out
    # [B], which for a metric by step replaces the plain mean over steps; or a statistic's counts [B, columns]
    by_episode: Mapping[str, NDArray[np.float64]]


class EventMetric(Protocol):
    @property
    def left_out(self) -> Mapping[str, str]:
        """The usual metrics that mean nothing here, each with the reason."""

    @property
    def ranked(self) -> str: ...

    @property
    def watched(self) -> str:
        """The metric that is logged during training."""

    @property
    def fewest_steps(self) -> int: ...

    @property
    def grows_with_horizon(self) -> bool:
        """Whether a perfect model's ranked figure does, so that a shorter test can't stand for the whole."""

    @property
    def lags(self) -> Sequence[int]:
        """If there are any, metrics are reported at these in the place of steps."""

    def read(self, world: FactorWorld, episodes: Ints, frames: Frames) -> Ints:
        """What predicted frames `[B, T, H, W, 3]` show, `[B, T, columns]`. A submission carries it."""

    def values(self, world: FactorWorld, episodes: Ints, readouts: NDArray[Any], events: Ints) -> EventValues:
        """The readouts and the true events are both `[columns, B, T]`."""


class SameEvent:
    """For a world whose context decides its future: a step is right if it shows the true event."""

    left_out: Mapping[str, str] = {}
    ranked = "event_accuracy"
    watched = "event_accuracy"
    fewest_steps = 1
    grows_with_horizon = False
    lags: Sequence[int] = ()

    def read(self, world: FactorWorld, episodes: Ints, frames: Frames) -> Ints:
        return world.read(episodes, frames)

    def values(self, world: FactorWorld, episodes: Ints, readouts: NDArray[Any], events: Ints) -> EventValues:
        right = np.equal(readouts, events, order="C")
        factors = {f"{name}_accuracy": right[column] for column, name in enumerate(world.factors)}
        whole = np.asarray(right.all(axis=0))
        return EventValues(whole, {"event_accuracy": whole, **factors}, {"survival": survival(whole)})


class SameLaw(SameEvent):
    """For a world of chance: a rollout's patterns of moves should be as frequent as the law makes them."""

    left_out = dict.fromkeys(
        ("event_accuracy", "pixel_accuracy", "mse", "psnr", "ssim", "lpips"),
        "The future is drawn by chance, so a perfect model too would miss the one that happened.",
    )
    ranked = "law_overlap"
    watched = "legal_moves"
    fewest_steps = PATTERN_MOVES
    grows_with_horizon = True  # a few moves can't show every pattern

    def values(self, world: FactorWorld, episodes: Ints, readouts: NDArray[Any], events: Ints) -> EventValues:
        assert isinstance(world, ChanceWorld)
        moves = world.outcomes(episodes, np.moveaxis(readouts, 0, -1).astype(np.int64))
        by_step = {"legal_moves": moves >= 0, f"{next(iter(world.odds))}_moves": moves == 0}
        overlap = law_overlap(moves, np.array([*world.odds.values()]))
        return EventValues(moves >= 0, by_step, {"law_overlap": overlap, "survival": survival(moves >= 0)})


def survival(right: Flags) -> NDArray[np.float64]:
    """For each row, the steps before the first wrong one."""
    return np.logical_and.accumulate(right, axis=1).sum(axis=1, dtype=np.float64)


def weighted_means(values: NDArray[Any], steps: Flags) -> NDArray[np.float64]:
    """For each row, over those steps, with step t weighted by 1/t, so each doubling of the horizon counts alike."""
    weights = steps / np.arange(1, values.shape[1] + 1)
    return np.asarray((weights * values).sum(axis=1) / np.where(steps.any(axis=1), weights.sum(axis=1), np.nan))


def law_overlap(moves: Ints, odds: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each row of outcomes, where -1 is illegal: the sum over legal patterns of the lesser of share and odds."""
    law = reduce(np.multiply.outer, [odds] * PATTERN_MOVES).ravel()
    windows = sliding_window_view(moves, PATTERN_MOVES, axis=1)
    patterns = np.where(windows.min(axis=-1) >= 0, windows @ len(odds) ** np.arange(PATTERN_MOVES), len(law))
    counts = np.stack([np.bincount(row, minlength=len(law) + 1)[:-1] for row in patterns])
    return np.asarray(np.minimum(counts / patterns.shape[1], law).sum(axis=1))
