"""The guessing game that the single and the vector environment both play."""

import inspect
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from numpy.typing import NDArray

from jepagym.core.errors import InputError, require, require_whole, unknown
from jepagym.envs.array_checks import as_array
from jepagym.envs.splits import check_split
from jepagym.envs.world import MAX_HORIZON, FactorWorld, Frames, Ints, Split, World

EPISODE_NUMBERS = 2**31
METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 4}


@dataclass(frozen=True)
class Game(ABC):
    world: World
    horizon: int
    split: Split = "train"
    mode: str = "observed"
    action: str = "frame"
    reveal: bool = False
    render_mode: str | None = None

    def __post_init__(self) -> None:
        check_split(self.split)
        require_whole("horizon", self.horizon, 1, MAX_HORIZON)
        if self.mode not in ("observed", "blind"):
            raise unknown("mode", self.mode, ["observed", "blind"])
        if self.action not in ("factors", "frame"):
            raise unknown("action", self.action, ["factors", "frame"])
        check_render_mode(self.render_mode)

    @cached_property
    def last_time(self) -> int:
        return self.world.context + self.horizon - 1

    def observation_space(self) -> spaces.Space[Any]:
        return spaces.Box(0, 255, self.world.frame_shape, np.uint8)

    def action_space(self) -> spaces.Space[Any]:
        return self.observation_space()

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

    @abstractmethod
    def truth(self, episodes: Ints, times: Ints) -> NDArray[Any]:
        """What a guess is compared with, `[B, T, ...]`."""

    @abstractmethod
    def rewards(self, episodes: Ints, actions: NDArray[Any], truth: NDArray[Any]) -> NDArray[Any]:
        """For one action and its truth, or a batch of them."""

    def info(self, episodes: Ints, times: Ints, truth: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Arrays `[B, T, ...]`. No guess could be right without the logged action that leads to the next frame."""
        actions = self.world.actions(episodes, times)
        return {} if actions is None else {"action": actions}

    @cached_property
    def _limits(self) -> tuple[tuple[int, ...], NDArray[np.uint64]]:
        """An action's shape, and the number of values of each of its integers."""
        space: Any = self.action_space()
        return space.shape, np.array(getattr(space, "nvec", 256), np.uint64)

    def checked(self, actions: Any, batch: tuple[int, ...]) -> Ints:
        values = as_array(actions)
        shape, limits = self._limits
        fits = values.shape == batch + shape and values.dtype.kind in "iu"
        # As unsigned, negative values are too large, so one comparison checks both ends.
        if not fits or np.count_nonzero(values.astype(np.uint64) >= limits):
            given = values.tolist() if values.size <= 8 else f"of shape {values.shape} and type {values.dtype}"
            raise InputError(
                f"The action {given} is outside the action space. Give integers of shape "
                f"{batch + shape} within {self.action_space()}."
            )
        return values


@dataclass(frozen=True)
class FactorGame(Game):
    world: FactorWorld
    action: str = "factors"

    def action_space(self) -> spaces.Space[Any]:
        if self.action == "frame":
            return super().action_space()
        return spaces.MultiDiscrete(list(self.world.factors.values()))

    def truth(self, episodes: Ints, times: Ints) -> Ints:
        """The factors, and for a frame also the world's further checks."""
        events = self.world.events(episodes, times)
        return events if self.action == "frame" else events[..., : len(self.world.factors)]

    def rewards(self, episodes: Ints, actions: NDArray[Any], truth: Ints) -> NDArray[Any]:
        if self.action == "frame":
            frames = actions.astype(np.uint8, copy=False).reshape(-1, 1, *self.world.frame_shape)
            actions = self.world.read(episodes, frames).reshape(truth.shape)
        return np.logical_and.reduce(actions == truth, axis=-1)

    def info(self, episodes: Ints, times: Ints, truth: Ints) -> dict[str, NDArray[Any]]:
        revealed = {"factors": truth[..., : len(self.world.factors)]} if self.reveal else {}
        return super().info(episodes, times, truth) | revealed


@dataclass(frozen=True)
class PixelGame(Game):
    """For a world that only draws frames."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.action == "frame" and not self.reveal, "This world has no factors. Leave out action and reveal.")

    def truth(self, episodes: Ints, times: Ints) -> Frames:
        return self.world.scored(self.world.frames(episodes, times))

    def rewards(self, episodes: Ints, actions: NDArray[Any], truth: Frames) -> NDArray[Any]:
        errors = self.world.scored(actions.astype(np.uint8)) / 255 - truth / 255
        return 1 - np.square(errors).mean(axis=(-3, -2, -1))


def game_for(world: World, horizon: int | None = None, **settings: Any) -> Game:
    if horizon is None:
        horizon = world.horizon
    if isinstance(world, FactorWorld):
        return FactorGame(world, horizon, **settings)
    return PixelGame(world, horizon, **settings)


def make_game(world: str | Callable[..., World], **settings: Any) -> Game:
    """Share `gymnasium.make`'s keywords out between the game and the world's factory."""
    env_keys = [field.name for field in fields(Game) if field.name != "world"]
    env_settings = {key: settings.pop(key) for key in env_keys if key in settings}
    return game_for(make_world(world, settings, env_keys), **env_settings)


def make_world(world: str | Callable[..., Any], settings: dict[str, Any], env_keys: list[str]) -> Any:
    """`env_keys` are the environment's other keywords, which the error for an unknown one offers too."""
    factory = pkgutil.resolve_name(world) if isinstance(world, str) else world
    accepted = list(inspect.signature(factory).parameters)
    for key in settings:
        if key not in accepted:
            raise unknown("setting", key, env_keys + accepted)
    return factory(**settings)


def check_render_mode(render_mode: str | None) -> None:
    if render_mode is not None and render_mode not in METADATA["render_modes"]:
        raise unknown("render_mode", render_mode, METADATA["render_modes"])


def check_reset_options(options: dict[str, Any], known: list[str]) -> None:
    for key in options:
        if key not in known:
            raise unknown("reset option", key, known)


def chosen_episode(options: dict[str, Any] | None) -> Any:
    options = options or {}
    check_reset_options(options, ["episode"])
    return options.get("episode")


def reset_rows(generators: list[np.random.Generator], seed: int | Sequence[int | None] | None, mask: Any) -> Ints:
    """The copies that a vector environment's `reset` names. Those that it gives a seed get a new generator."""
    count = len(generators)
    mask = np.ones(count, bool) if mask is None else np.asarray(mask)
    require(
        mask.shape == (count,) and mask.dtype == bool and mask.any(),
        f"reset_mask must be {count} booleans, of which one or more are true.",
    )
    seeds = seeds_of_copies(seed, count)
    rows = np.flatnonzero(mask)
    for row in rows:
        if seeds[row] is not None:
            generators[row] = seeding.np_random(seeds[row])[0]
    return rows


def seeds_of_copies(seed: Any, count: int) -> list[int | None]:
    """A copy with None goes on with the generator that it has."""
    if seed is None:
        return [None] * count
    seeds = range(int(seed), int(seed) + count) if isinstance(seed, Integral) else seed
    require(
        np.shape(seeds) == (count,) and all(isinstance(of_copy, Integral | None) for of_copy in seeds),
        f"Give one whole seed, or {count}, not {seed!r}.",
    )
    return [None if of_copy is None else int(of_copy) for of_copy in seeds]
