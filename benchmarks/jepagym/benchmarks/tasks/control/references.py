"""The reference rows that are models or fixed ways to play."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from jepagym.benchmarks.tasks.control.eval_set import episode_seeds, returns_of
from jepagym.core.interfaces import State
from jepagym.envs.copies import uniform_actions
from jepagym.envs.play_world import PlayWorld, Stream
from jepagym.envs.simulator import Instance, Replay, Screens, Simulator, open_loop
from jepagym.envs.splits import draws
from jepagym.envs.world import Ints, World
from jepagym.worldmodels.stepping import Step

TRIES = 16  # training episodes, on which the best constant action is chosen


@dataclass
class TrueGame:
    """The true environment in a model's place."""

    simulator: Simulator
    ignores_actions: bool = False  # then it takes random ones, which depend only on where it started
    _idle: list[Instance] = field(default_factory=list)

    def start(self, world: World, episodes: Ints) -> State:
        assert isinstance(world, PlayWorld)
        stream, places = world.last_of_context(episodes)
        running = np.array([_Running(self.simulator, self._idle, stream, place) for place in places], object)
        return running, places * self.simulator.max_steps

    def step(self, state: State, actions: NDArray[Any]) -> Step:
        running, counters = state
        space = self.simulator.action_space
        if self.ignores_actions:
            actions = uniform_actions(space, draws("ignored", counters, math.prod(space.shape or ())))
        for copy, action in zip(running, actions, strict=True):
            if not copy.has_ended:  # the outcome model may miss an end
                copy.step(action)
        screens = np.array([copy.screen() for copy in running])
        return Step((running, counters + 1), self.simulator.draw(screens))


@dataclass
class _Running:
    """One episode. It is read from the stream until an action departs from it, since only a replay reaches a place."""

    simulator: Simulator
    idle: list[Instance]  # an instance is slow to make, and so is used again once no state holds it
    stream: Stream
    place: int
    instance: Instance | None = None
    has_ended: bool = False

    def step(self, action: Any) -> None:
        stream = self.stream
        if self.instance is None:
            if stream.has_step[self.place] and np.array_equal(action, stream.actions[self.place]):
                self.has_ended = stream.ends[self.place]
                self.place += 1
                return
            self.instance = self.idle.pop() if self.idle else self.simulator.make()
            stream.restore(self.instance, self.place)
        self.has_ended = self.instance.step(action)[1]

    def screen(self) -> Screens:
        return self.stream.screens[self.place] if self.instance is None else self.instance.screen()

    def __del__(self) -> None:
        if self.instance is not None:
            self.idle.append(self.instance)


def best_constant(simulator: Simulator, seeds: Ints) -> list[Replay]:
    """Of a `Box`, its middle and its lowest and highest corners are tried."""
    space: Any = simulator.action_space
    choices = [(space.low + space.high) / 2, space.low, space.high] if isinstance(space, Box) else np.arange(space.n)
    instance = simulator.make()

    def episodes(action: NDArray[Any], seeds: Ints) -> list[Replay]:
        actions = np.repeat(action[None], simulator.max_steps, axis=0)
        return [open_loop(instance, seed, actions, with_screens=False) for seed in seeds.tolist()]

    tried = [returns_of(episodes(action, episode_seeds("train", TRIES))).mean() for action in choices]
    return episodes(choices[np.argmax(tried)], seeds)
