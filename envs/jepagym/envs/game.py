"""The guessing game that the single and the vector environment both play."""

import inspect
import pkgutil
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from jepagym.core.errors import InputError, require, require_whole, unknown
from jepagym.envs.splits import check_split
from jepagym.envs.world import MAX_HORIZON, FactorWorld, Frames, Ints, Split

EPISODE_NUMBERS = 2**31
METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 4}


@dataclass(frozen=True)
class Game:
    world: FactorWorld
    horizon: int
    split: Split = "train"
    mode: str = "observed"
    action: str = "factors"
    reveal: bool = False
    render_mode: str | None = None

    def __post_init__(self) -> None:
        check_split(self.split)
        require_whole("horizon", self.horizon, 1, MAX_HORIZON)
        if self.mode not in ("observed", "blind"):
            raise unknown("mode", self.mode, ["observed", "blind"])
        if self.action not in ("factors", "frame"):
            raise unknown("action", self.action, ["factors", "frame"])
        if self.render_mode not in (None, "rgb_array"):
            raise unknown("render_mode", self.render_mode, METADATA["render_modes"])

    @cached_property
    def last_time(self) -> int:
        return self.world.context + self.horizon - 1

    @cached_property
    def _sizes(self) -> NDArray[np.uint64]:
        return np.array(list(self.world.factors.values()), np.uint64)

    @cached_property
    def _action_shape(self) -> tuple[int, ...]:
        return self.world.frame_shape if self.action == "frame" else self._sizes.shape

    def observation_space(self) -> spaces.Space[Any]:
        return spaces.Box(0, 255, self.world.frame_shape, np.uint8)

    def action_space(self) -> spaces.Space[Any]:
        return self.observation_space() if self.action == "frame" else spaces.MultiDiscrete(self._sizes.astype(int))

    def episodes(self, generators: list[np.random.Generator], chosen: Any = None) -> Ints:
        """One episode for each generator: the `chosen` numbers, or random ones."""
        if chosen is None:
            chosen = [generator.integers(EPISODE_NUMBERS) for generator in generators]
        numbers = np.ravel(chosen)
        require(len(numbers) in (1, len(generators)), f"Give one episode number, or {len(generators)}, not {chosen!r}.")
        for number in numbers.tolist():
            require_whole("episode", number, 0, EPISODE_NUMBERS - 1)
        return self.world.episodes(self.split, np.broadcast_to(numbers, len(generators)))

    def observe(self, episodes: Ints, times: Ints) -> Frames:
        frames = self.world.frames(episodes, times)
        if self.mode == "blind":
            frames[times >= self.world.context] = 0
        return frames

    def truth(self, episodes: Ints, times: Ints) -> Ints:
        """What a guess is compared with: the factors, and for a frame also the world's further checks."""
        events = self.world.events(episodes, times)
        return events if self.action == "frame" else events[..., : len(self._sizes)]

    def guess(self, episodes: Ints, actions: Any, batch: tuple[int, ...]) -> Ints:
        """The events that the actions name or show, in the columns of `truth`."""
        actions = self.checked(actions, batch)
        if self.action == "factors":
            return actions
        frames = actions.astype(np.uint8, copy=False).reshape(-1, 1, *self.world.frame_shape)
        return self.world.read(episodes, frames).reshape(*batch, -1)

    def checked(self, actions: Any, batch: tuple[int, ...]) -> Ints:
        try:
            values = np.asarray(actions)
        except ValueError:  # ragged
            values = np.asarray(actions, object)
        limits = 256 if self.action == "frame" else self._sizes
        fits = values.shape == batch + self._action_shape and values.dtype.kind in "iu"
        # As unsigned, negative values are too large, so one comparison checks both ends.
        if not fits or np.count_nonzero(values.astype(np.uint64) >= limits):
            given = values.tolist() if values.size <= 8 else f"of shape {values.shape} and type {values.dtype}"
            raise InputError(
                f"The action {given} is outside the action space. Give integers of shape "
                f"{batch + self._action_shape} within {self.action_space()}."
            )
        return values

    def info(self, truth: Ints) -> dict[str, Any]:
        return {"factors": truth[..., : len(self._sizes)].copy()} if self.reveal else {}


def make_game(world: str, **settings: Any) -> Game:
    """Share `gymnasium.make`'s keywords out between the game and the world, which is given as `module:class`."""
    factory, own_names = pkgutil.resolve_name(world), [field.name for field in fields(Game)[1:]]
    own = {key: settings.pop(key) for key in own_names if key in settings}
    accepted = list(inspect.signature(factory).parameters)
    for key in settings.keys() - accepted:
        raise unknown("setting", key, own_names + accepted)
    built = factory(**settings)
    if own.get("horizon") is None:
        own["horizon"] = built.horizon
    return Game(built, **own)


def chosen_episode(options: dict[str, Any] | None) -> Any:
    for key in options or {}:
        if key != "episode":
            raise unknown("reset option", key, ["episode"])
    return (options or {}).get("episode")
