"""Many episodes of a world in one array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from jepagym.core.errors import require, require_whole
from jepagym.envs.game import METADATA, chosen_episode, make_game
from jepagym.envs.world import Frames, Ints, World

Flags = NDArray[np.bool_]


class SequenceVectorEnv(VectorEnv[Frames, Any, Any]):
    """`num_envs` copies of `SequenceEnv`, with the frames and rewards that `SyncVectorEnv` would give.

    All copies are truncated together. The step after that ignores its actions and resets them, with no reward.
    `options={"episode": ...}` takes one number, or one for each copy.
    """

    metadata = METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, world: str | Callable[..., World], num_envs: int = 1, **settings: Any) -> None:
        require_whole("num_envs", num_envs, 1, 65_536)
        self.game = make_game(world, **settings)
        self.num_envs = num_envs
        self.render_mode = self.game.render_mode
        self.single_observation_space = self.game.observation_space()
        self.single_action_space = self.game.action_space()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._generators = [seeding.np_random()[0] for _ in range(num_envs)]
        self._time: int | None = None

    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frames, dict[str, Any]]:
        if seed is not None:
            seeds = seed if isinstance(seed, list) else list(range(seed, seed + self.num_envs))
            require(len(seeds) == self.num_envs, f"Give one seed, or {self.num_envs}, not {len(seeds)}.")
            super().reset(seed=seeds[0])
            self._generators = [seeding.np_random(each)[0] for each in seeds]
        self._episodes = self.game.episodes(self._generators, chosen_episode(options))
        observations, _, info = self._go_to(0)
        return observations, info

    def step(self, actions: Any) -> tuple[Frames, NDArray[np.float64], Flags, Flags, dict[str, Any]]:
        if self._time is None:
            raise ResetNeeded("Call reset() before step().")
        rewards = np.zeros(self.num_envs)
        if self._time == self.game.last_time:
            observations, info = self.reset()
        else:
            guesses = self.game.checked(actions, batch=(self.num_envs,))
            observations, truth, info = self._go_to(self._time + 1)
            if self._time >= self.game.world.context:
                rewards[:] = self.game.rewards(self._episodes, guesses, truth)
        truncated = np.full(self.num_envs, self._time == self.game.last_time)
        return observations, rewards, np.zeros(self.num_envs, bool), truncated, info

    def render(self) -> Any:
        if self._time is None:
            raise ResetNeeded("Call reset() before render().")
        return tuple(self._go_to(self._time)[0]) if self.render_mode else None

    def _go_to(self, time: int) -> tuple[Frames, Ints, dict[str, Any]]:
        self._time = time
        times = np.full((self.num_envs, 1), time)
        truth = self.game.truth(self._episodes, times)[:, 0]
        info = self.game.info(truth)
        present = {f"_{key}": np.ones(self.num_envs, bool) for key in info}  # Gymnasium's convention
        return self.game.observe(self._episodes, times)[:, 0], truth, info | present
