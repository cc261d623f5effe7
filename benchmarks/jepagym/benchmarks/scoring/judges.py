"""How frames become evidence, and evidence becomes verdicts. `run`, `score` and `verify` all ask the track's judge."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from jepagym.envs.world import FactorWorld, Frames, Ints


class Judge(Protocol):
    def evidence(self, world: FactorWorld, episodes: Ints, frames: Frames) -> Ints:
        """What predicted frames `[B, T, H, W, 3]` show, `[B, T, columns]`. A submission carries it."""

    def verdicts(self, world: FactorWorld, evidence: NDArray[Any], events: Ints) -> dict[str, NDArray[np.bool_]]:
        """For each accuracy, which steps `[B, T]` are right. The first is the ranked one, and decides survival.

        The evidence and the true events are both `[columns, B, T]`.
        """


class SameEvent:
    """For a world whose context decides its future: a step is right if it shows the true event."""

    def evidence(self, world: FactorWorld, episodes: Ints, frames: Frames) -> Ints:
        return world.read(episodes, frames)

    def verdicts(self, world: FactorWorld, evidence: NDArray[Any], events: Ints) -> dict[str, NDArray[np.bool_]]:
        right = np.equal(evidence, events, order="C")
        factors = {f"{name}_accuracy": right[column] for column, name in enumerate(world.factors)}
        return {"event_accuracy": np.asarray(right.all(axis=0)), **factors}
