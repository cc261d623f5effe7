"""Any control world as a world of sequences: what a random policy did in it, with its actions logged."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from jepagym.envs.control import Actions, ControlWorld, ReadableControlWorld
from jepagym.envs.splits import draws
from jepagym.envs.world import FactorWorld, Frames, Ints, Rule, Split, World, looping

WARM_UP = 16  # steps
REMEMBERED = 512  # calls. A batch's episodes are scored in turns, each with a call of its own
LEVELS = 128  # of each continuous action


class RandomPlay(World):
    """From one frame and the actions, what happens? An episode is a start state, and then a seed for its actions."""

    context = 1

    def __init__(self, control: ControlWorld, horizon: int = 1000) -> None:
        self.control = control
        self._horizon = horizon
        self._last_starts: dict[bytes, tuple[int, Ints]] = {}  # by the episodes of a call: its first time and states

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        return self.control.frame_shape

    @property
    def horizon(self) -> int:
        return self._horizon

    @property
    def action_space(self) -> Space[Any]:
        return self.control.action_space

    def episodes(self, split: Split, numbers: Ints) -> Ints:
        return np.c_[self.control.starts(split, numbers), draws(f"{split} play", numbers, 1)]

    def training_episodes(self, numbers: Ints, length: int) -> Ints:
        """Each begins a few steps in, or a short clip would seldom start against a wall."""
        episodes = self.episodes("train", numbers)
        starts = self.states(episodes, numbers[:, None] % WARM_UP)[:, 0]
        return np.c_[starts, draws("training play", numbers, 1)]

    def frames(self, episodes: Ints, times: Ints) -> Frames:
        states = self.states(episodes, times)
        return self.control.frames(states.reshape(times.size, -1)).reshape(*times.shape, *self.frame_shape)

    def actions(self, episodes: Ints, times: Ints) -> Actions:
        actions = random_actions(self.control, episodes[:, -1], int(times.max(initial=0)) + 1)
        return actions[np.arange(len(episodes))[:, None], times]

    def rules(self) -> Mapping[str, Rule]:
        return {"copy_last": looping(1)}

    def states(self, episodes: Ints, times: Ints) -> Ints:
        """`[B, T, integers]`. A rollout is scored piece by piece, so each call may go on from where the last began."""
        key = episodes.tobytes()
        first = int(times.min())
        last = int(times.max())
        begin, states = self._last_starts.get(key, (0, episodes[:, :-1]))
        if begin > first:
            begin = 0
            states = episodes[:, :-1]
        if len(self._last_starts) >= REMEMBERED:
            self._last_starts.clear()
        actions = random_actions(self.control, episodes[:, -1], last + 1)
        found = np.empty((*times.shape, states.shape[1]), np.int64)
        for time in range(begin, last + 1):
            if time == first:
                self._last_starts[key] = time, states.copy()
            rows, columns = np.nonzero(times == time)
            found[rows, columns] = states[rows]
            states = self.control.step(states, actions[:, time])
        return found


class ReadableRandomPlay(RandomPlay, FactorWorld):
    control: ReadableControlWorld

    @property
    def factors(self) -> Mapping[str, int]:
        return self.control.factors

    def events(self, episodes: Ints, times: Ints) -> Ints:
        return self.control.events(self.states(episodes, times).reshape(times.size, -1)).reshape(*times.shape, -1)

    def read(self, episodes: Ints, frames: Frames) -> Ints:
        return self.control.read(episodes[:, :-1], frames)

    def recognise(self, frames: Frames) -> Ints:
        return self.control.recognise(frames)


def random_play(control: ControlWorld, horizon: int = 1000) -> RandomPlay:
    """The sequence world of a control world, with events if its frames can be read back."""
    if isinstance(control, ReadableControlWorld):
        return ReadableRandomPlay(control, horizon)
    return RandomPlay(control, horizon)


def random_actions(world: ControlWorld, seeds: Ints, steps: int) -> Actions:
    """For each seed, `steps` actions of a policy that repeats its last or draws a new one uniformly."""
    space = world.action_space
    is_new = draws("change", seeds, steps) % 1024 >= 1024 * world.persistence
    drawn_at = np.maximum.accumulate(np.where(is_new, np.arange(steps), 0), axis=1)
    if isinstance(space, Discrete):
        choices = draws("action", seeds, steps) % space.n
    else:
        assert isinstance(space, Box)
        shares = draws("action", seeds, steps * space.shape[0]).reshape(len(seeds), steps, -1) % (LEVELS + 1) / LEVELS
        choices = (space.low * (1 - shares) + space.high * shares).astype(np.float32)
    return choices[np.arange(len(seeds))[:, None], drawn_at]
