"""Random draws and splits that are the same on every machine and NumPy version."""

import hashlib
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from jepagym.core.errors import require, unknown
from jepagym.envs.world import SPLITS, Ints, Split

T = TypeVar("T")


def stable_hash(*parts: object) -> int:
    """64 bits from text and Python integers."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8])


def _splitmix64(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def draws(purpose: str, numbers: Ints, count: int) -> Ints:
    """`count` random integers below 2**63 for each number. NumPy's generators don't promise a stable stream."""
    streams = _splitmix64(_splitmix64(numbers.astype(np.uint64)) ^ np.uint64(stable_hash(purpose)))
    states = np.add.outer(streams, np.arange(count, dtype=np.uint64))
    return (_splitmix64(states) >> np.uint64(1)).astype(np.int64)


def cut(items: Iterable[T], *salt: object) -> dict[Split, list[T]]:
    """Sort by hash, then give 70% to train, 10% to val and 20% to test, and at least one item to each."""
    ordered = sorted(items, key=lambda item: stable_hash(*salt, item))
    count = len(ordered)
    require(count >= 3, f"These settings leave only {count} patterns for train, val and test. Raise the counts.")
    train_end = min(round(0.7 * count), count - 2)
    val_end = min(max(round(0.8 * count), train_end + 1), count - 1)
    return {"train": ordered[:train_end], "val": ordered[train_end:val_end], "test": ordered[val_end:]}


def belongs(keys: Ints, split: Split) -> NDArray[np.bool_]:
    """Which keys fall to `split`, in the same shares as `cut`, for sets too large to sort."""
    tenth = draws("split", keys, 1)[:, 0] % 10
    return np.isin(tenth, {"train": range(7), "val": [7], "test": [8, 9]}[split])


def check_split(split: str) -> Split:
    for known in SPLITS:
        if split == known:
            return known
    raise unknown("split", split, SPLITS)
