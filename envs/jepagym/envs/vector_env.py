"""Many episodes of a world in one array."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from jepagym.core.errors import require_whole
from jepagym.envs.game import METADATA, chosen_episode, make_game, reset_rows, seeds_of_copies
from jepagym.envs.world import Flags, Frames, Ints, World


class SequenceVectorEnv(VectorEnv[Frames, Any, Any]):
    """`num_envs` copies of `SequenceEnv`, with the frames and rewards that `SyncVectorEnv` would give.

    The step after a copy is truncated ignores its action and resets it, with no reward.
    `options={"episode": ...}` takes one number, or one for each copy, and `"reset_mask"` resets only some copies.
    """

    metadata = METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        world: str | Callable[..., World],
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        disable_env_checker: bool | None = None,  # `make_vec` hands it on, and there is no checker here
        **settings: Any,
    ) -> None:
        require_whole("num_envs", num_envs, 1, 65_536)
        self.game = make_game(world, **settings)
        self.num_envs = num_envs
        self._last_time = self.game.last_time
        if max_episode_steps is not None and max_episode_steps != -1:  # -1 is Gymnasium's "no limit"
            require_whole("max_episode_steps", max_episode_steps, 1, 2**63 - 1)
            self._last_time = min(self._last_time, max_episode_steps)
        self.render_mode = self.game.render_mode
        self.single_observation_space = self.game.observation_space()
        self.single_action_space = self.game.action_space()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._generators = [seeding.np_random()[0] for _ in range(num_envs)]
        self._times: Ints | None = None

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frames, dict[str, Any]]:
        options = dict(options or {})
        rows = reset_rows(self._generators, seed, options.pop("reset_mask", None))
        if self._times is None and len(rows) < self.num_envs:
            raise ResetNeeded("Reset every copy before resetting only some.")
        super().reset(seed=seeds_of_copies(seed, self.num_envs)[0])
        chosen = np.isin(np.arange(self.num_envs), rows)
        self._begin(chosen, chosen_episode(options))
        times = np.zeros(self.num_envs, np.int64) if self._times is None else np.where(chosen, 0, self._times)
        observations, _, info = self._go_to(times)
        for values in info.values():
            values[~chosen] = 0
        return observations, info

    def step(self, actions: Any) -> tuple[Frames, NDArray[np.float64], Flags, Flags, dict[str, Any]]:
        if self._times is None:
            raise ResetNeeded("Call reset() before step().")
        ended = self._times == self._last_time
        times = self._times + 1
        count = np.count_nonzero(ended)
        guesses = self.game.checked(actions, batch=(self.num_envs,)) if count < self.num_envs else actions
        if count:
            self._begin(ended)
            times[ended] = 0
        observations, truth, info = self._go_to(times)
        rewards = np.zeros(self.num_envs)
        scored = times >= self.game.world.context
        if np.count_nonzero(scored):
            np.copyto(rewards, self.game.rewards(self._episodes, guesses, truth), where=scored)
        return observations, rewards, np.zeros(self.num_envs, bool), times == self._last_time, info

    def render(self) -> Any:
        if self._times is None:
            raise ResetNeeded("Call reset() before render().")
        return tuple(self._go_to(self._times)[0]) if self.render_mode else None

    def _begin(self, copies: Flags, numbers: Any = None) -> None:
        """Give these copies new episodes: those with the given numbers, or random ones."""
        if copies.all():
            self._episodes = self.game.episodes(self._generators, numbers).copy()  # a world may give a view
            return
        if np.shape(numbers) == copies.shape:
            numbers = np.asarray(numbers)[copies]
        self._episodes[copies] = self.game.episodes(list(compress(self._generators, copies)), numbers)

    def _go_to(self, times: Ints) -> tuple[Frames, Ints, dict[str, Any]]:
        self._times = times
        truth = self.game.truth(self._episodes, times[:, None])
        about = self.game.info(self._episodes, times[:, None], truth)
        info = {key: values[:, 0].copy() for key, values in about.items()}
        present = {f"_{key}": np.ones(self.num_envs, bool) for key in info}  # Gymnasium's convention
        return self.game.observe(self._episodes, times[:, None])[:, 0], truth[:, 0], info | present
