"""The metrics of `billiards`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepagym.benchmarks.metrics.bootstrap import Floats
from jepagym.benchmarks.tasks.forecast.event_metrics import EventValues, SameEvent, survival, weighted_means
from jepagym.envs.billiards import COLLISION, PARTS, Billiards
from jepagym.envs.world import FactorWorld, Flags, Ints

TOLERANCE = 1  # px, on each axis
ERROR_KINDS = ("free flight", "wall", "collision")  # in the order of the world's contacts


class OnCourse(SameEvent):
    """Each part of the test has metrics of its own. Those without a part's name are of `seen`."""

    ranked = "on_course"
    watched = "on_course"

    def values(self, world: FactorWorld, episodes: Ints, readouts: NDArray[Any], events: Ints) -> EventValues:
        assert isinstance(world, Billiards)
        pucks = on_course(readouts, events)
        shares = pucks.mean(axis=-1)
        right = np.asarray(pucks.all(axis=-1))
        contacts = world.contacts(episodes, world.context, world.context + shares.shape[1])
        has_collided = np.logical_or.accumulate((contacts == COLLISION).any(axis=-1), axis=1)
        parts = world.parts(episodes)
        by_episode: dict[str, Floats] = {}
        for metric, steps in {"on_course": np.ones_like(has_collided), "free_flight": ~has_collided}.items():
            means = weighted_means(shares, steps)
            by_episode |= {of_part(metric, part): np.where(parts == part, means, np.nan) for part in PARTS}
        by_episode["survival"] = np.where(parts == "seen", survival(right), np.nan)
        return EventValues(right, {"on_course": np.where(parts[:, None] == "seen", shares, np.nan)}, by_episode)


def of_part(metric: str, part: str) -> str:
    return metric if part == "seen" else f"{metric}_{part}"


def on_course(readouts: NDArray[Any], events: Ints) -> Flags:
    """From positions `[2 * pucks, B, T]`, which pucks are drawn near the truth, `[B, T, pucks]`."""
    near = (readouts >= 0) & (np.abs(readouts - events) <= TOLERANCE)
    return np.moveaxis(near[0::2] & near[1::2], 0, -1)


def first_errors(world: Billiards, episodes: Ints, readouts: NDArray[Any], events: Ints) -> Ints:
    """For each episode, what the first puck to go off course had just met, or -1 if none does.

    A missed contact may take two steps to grow beyond the tolerance, so the step before counts too.
    """
    astray = ~on_course(readouts, events)
    contacts = world.contacts(episodes, world.context - 1, world.context + astray.shape[1])
    recent = np.maximum(contacts[:, :-1], contacts[:, 1:])
    kinds = np.where(astray, recent, -1).max(axis=-1)
    return np.asarray(kinds[np.arange(len(kinds)), astray.any(axis=-1).argmax(axis=1)], np.int64)
