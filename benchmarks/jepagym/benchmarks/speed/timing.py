"""Timing, and the row that every speed benchmark gives."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Race:
    what: str
    unit: str
    ours: float
    baseline_name: str
    baseline: float


def rate(work: Callable[[], object], items: int, calls: int = 1, repeats: int = 5) -> float:
    """Items a second, from the fastest of several repeats, since interference only ever slows a run."""
    return items * calls / min(timeit.repeat(work, number=calls, repeat=repeats))
