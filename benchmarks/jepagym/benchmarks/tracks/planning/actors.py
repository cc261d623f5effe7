"""Whoever acts in a round. Only the reference rows and the diagnostics are shown a true state."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from jepagym.benchmarks.tracks.planning.exam import Actor, Round
from jepagym.core.chunks import as_array
from jepagym.core.interfaces import Clip, Dynamics, State
from jepagym.core.layers import as_tensor
from jepagym.envs.control import ControlWorld, budget
from jepagym.envs.logged_play import random_actions
from jepagym.envs.splits import draws
from jepagym.envs.world import Ints
from jepagym.worldmodels.planners.controller import Controller
from jepagym.worldmodels.planners.states import join

ENCODED_AT_ONCE = 128


def oracle(round: Round) -> Actor:
    return lambda states, live: round.world.best_actions(states, round.goals)


def random_walk(round: Round) -> Actor:
    """The policy that made the training clips."""
    seeds = draws(f"random walk at {round.distance}", np.arange(len(round.starts)), 1)[:, 0]
    columns = iter(random_actions(round.world, seeds, budget(round.distance)).swapaxes(0, 1))
    return lambda states, live: next(columns)


def policy_actor(policy: Any, name: str, round: Round) -> Actor:
    """An episode that has ended keeps its last frame, and its actions are ignored."""
    policy.reset(round.world.frames(round.goals))

    def act(states: Ints, live: Ints) -> Any:
        actions = policy.act(round.world.frames(states))
        return as_array(actions, name) if isinstance(actions, torch.Tensor) else actions

    return act


def observer(world: ControlWorld, dynamics: Dynamics, device: torch.device) -> Callable[[Ints], State]:
    """From true states to a model's, by way of their frames alone."""

    def observe(states: Ints) -> State:
        parts = (states[first : first + ENCODED_AT_ONCE] for first in range(0, len(states), ENCODED_AT_ONCE))
        return join([dynamics.encode(Clip(as_tensor(world.frames(part), device)[:, None])) for part in parts])

    return observe


class Planning:
    """A planner with a model. Once the planner has given up on an episode, that goes on as a random walk."""

    def __init__(self, round: Round, dynamics: Dynamics, planner: Any, observe: Callable[[Ints], State]) -> None:
        self.controller = Controller(dynamics, planner, observe(round.goals))
        self._observe, self._walk = observe, random_walk(round)

    def __call__(self, states: Ints, live: Ints) -> Any:
        actions: list[Any] = list(self._walk(states, live))
        for row, action in zip(live, self.controller.act(self._observe(states[live]), live.tolist()), strict=True):
            if action is not None:
                actions[row] = as_array(action, "plan")
        return actions
