"""Recorded actions, brought to one form whichever format held them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from jepagym.core.errors import require
from jepagym.envs.formats.base import StoredEpisode

MOST_CHOICES = 1024
MOST_NUMBERS = 4096  # in one action, after the stride
WITHOUT = "Correct them, or add --set world.actions=false."


def joined_actions(episodes: Sequence[StoredEpisode], stride: int) -> NDArray[Any] | None:
    """A row for each kept frame, and zeros for an episode's last: int64 `[N]`, or float32 `[N, size]`.

    One whole number from 0 up is a choice, even if it was stored as a float. Actions that never vary are none.
    """
    stored = [episode.actions() for episode in episodes]
    if all(own is None for own in stored):
        return None
    rows = [_checked(episode, own) for episode, own in zip(episodes, stored, strict=True)]
    for episode, own in zip(episodes, rows, strict=True):
        require(
            own.shape[1] == rows[0].shape[1], f"{episode.name} has actions of another size than the rest. {WITHOUT}"
        )
    every = np.concatenate(rows)
    if (every == every[:1]).all():
        return None
    are_choices = every.shape[1] == 1 and np.isin(every, np.arange(MOST_CHOICES)).all()
    if are_choices and stride == 1:
        return np.concatenate([np.append(own, 0) for own in rows]).astype(np.int64)
    if are_choices:
        rows = [(own == np.arange(every.max() + 1)).astype(np.float32) for own in rows]
    size = stride * rows[0].shape[1]
    require(
        size <= MOST_NUMBERS, f"An action would have {size:,} numbers, and {MOST_NUMBERS:,} is the limit. {WITHOUT}"
    )
    joined = (own[: len(own) // stride * stride].reshape(-1, size) for own in rows)
    return np.concatenate([np.pad(own, [(0, 1), (0, 0)]) for own in joined])


def space_of(actions: NDArray[Any]) -> spaces.Space[Any]:
    if actions.ndim == 1:
        return spaces.Discrete(int(actions.max()) + 1)
    return spaces.Box(actions.min(axis=0), actions.max(axis=0))


def _checked(episode: StoredEpisode, actions: NDArray[Any] | None) -> NDArray[np.float32]:
    """`[frames - 1, size]`"""
    require(actions is not None, f"{episode.name} has no actions, and other episodes do. {WITHOUT}")
    assert actions is not None
    frames = episode.shape()[0]
    require(actions.dtype.kind in "biuf", f"{episode.name} has actions of type {actions.dtype}, not numbers. {WITHOUT}")
    require(
        actions.ndim and len(actions) in (frames - 1, frames),
        f"{episode.name} has actions of the wrong length: {len(np.atleast_1d(actions))} for {frames} frames, "
        f"where {frames - 1} or {frames} belong. {WITHOUT}",
    )
    rows = actions.reshape(len(actions), -1).astype(np.float32)
    if len(rows) == frames:  # one is a filler: the last, unless the first is marked as such
        rows = rows[1:] if np.isnan(rows[0]).all() else rows[:-1]
    require(np.isfinite(rows).all(), f"{episode.name} has an action that is NaN or infinite. {WITHOUT}")
    return rows
