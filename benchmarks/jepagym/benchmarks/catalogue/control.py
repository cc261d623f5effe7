"""The control tracks: three games of MinAtar, and any Gymnasium environment."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from jepagym.benchmarks.catalogue import CONTROL
from jepagym.benchmarks.models.tile_presets import SUITE_BUDGET, at_temperature, for_tiles, presets
from jepagym.benchmarks.models.world_track import world_keywords
from jepagym.benchmarks.store.run_folder import read_config
from jepagym.benchmarks.tasks.control import stored_play
from jepagym.benchmarks.tasks.control.settings import (
    LONGEST_EPISODE,
    SMOKE_LEARNER,
    EnvSettings,
    Learner,
    require_learner,
)
from jepagym.benchmarks.tasks.control.track import ControlTrack
from jepagym.benchmarks.tasks.control.users_env import EPISODES, UsersEnv
from jepagym.core.cache import cached
from jepagym.core.config import as_dict, changed
from jepagym.core.errors import InputError
from jepagym.core.presets import Settings, section, under
from jepagym.envs import minatar_games
from jepagym.envs.gym_simulator import open_simulator
from jepagym.envs.minatar_games import CELL, MinAtar
from jepagym.envs.play_world import PlayWorld, Stream
from jepagym.envs.simulator import Play, replay, unpack_plays
from jepagym.envs.world import Split

ORACLE_SEEDS = 3
DEFAULT_MODELS = {"patch_codes": ("conv",)}
CITATIONS = ("schulman2017ppo", "raffin2021sb3")
# A user's environment may be slow to render, so its learner has few copies, and makes more of each step.
USERS_LEARNER = Learner(copies=16, steps_an_update=32, batch_size=128, epochs=6, lr=1e-3, discount=0.98)


def recipes(frame_shape: tuple[int, int, int], changes: Settings, patch: int | None = None) -> dict[str, Settings]:
    quick = (
        for_tiles(frame_shape, patch)
        | section("data", episodes=16_384, frames=8, statistics_sample=8192)  # a sample that has the rare patches
        | section("patch_codes", dim=8)
        | section("conv", depth=2)
        | section("world_model.train", steps=3000)
        | dict(changes)
    )
    # An imagined episode is drawn from what the model expects, and not only from the likeliest.
    sampled = at_temperature(1.0)
    return {name: {**recipe, **sampled} for name, recipe in presets(quick, suite=quick | SUITE_BUDGET).items()}


def minatar_track(game: MinAtar, context: int, title: str, summary: str, changes: Settings) -> ControlTrack:
    """The seeds and actions of its data are in the package, so every machine replays the same frames."""
    # Every tokenizer's patches hold whole cells. Patches that cut across them come in more kinds than there are codes.
    codes = section("patch_codes", patch=CELL, codes=24) | section("tokenizer.quantizer", codes=192)

    @cache
    def packed() -> bytes:
        return resources.files("jepagym.envs").joinpath("minatar_plays", f"{game.name}.npz").read_bytes()

    @cache
    def plays() -> Mapping[str, Sequence[Play]]:
        return unpack_plays(packed())

    def stream_of(split: Split) -> Stream:
        def replayed() -> bytes:
            content = io.BytesIO()
            np.savez(content, **Stream.of(replay(game, plays()[split], f"The {split} data")).arrays())
            return content.getvalue()

        return Stream.from_arrays(
            np.load(io.BytesIO(cached("streams", f"{xxhash.xxh3_64_hexdigest(packed())} {split}", replayed)))
        )

    return ControlTrack(
        name=f"minatar_{game.name}",
        title=title,
        summary=f"{summary} A policy learns only inside the model, and then plays the true game.",
        world=PlayWorld(game, context, stream_of),
        plays=plays,
        oracle_seeds=ORACLE_SEEDS,
        presets=recipes(game.frame_shape, codes | dict(changes), patch=2 * CELL),
        default_models=DEFAULT_MODELS,
        citations=("young2019minatar", *CITATIONS),
    )


# A context is long enough to show when the slowest thing in the game last moved.
BREAKOUT = minatar_track(
    minatar_games.BREAKOUT,
    context=3,
    title="Breakout",
    summary="A paddle keeps a ball in play, and each brick pays.",
    changes={},
)
ASTERIX = minatar_track(
    minatar_games.ASTERIX,
    context=6,
    title="Asterix",
    summary="Gold and enemies cross the screen at random. Gold pays, and an enemy kills.",
    # The likeliest frame never has a newcomer. One appears with its trail, so a patch must hold both.
    changes=section("patch_codes", patch=2 * CELL, codes=192, dim=12)
    | section("conv", sample=True, max_pool=True, width=48),
)
SPACE_INVADERS = minatar_track(
    minatar_games.SPACE_INVADERS,
    context=14,
    title="Space Invaders",
    summary="A cannon dodges bombs, and each alien that it shoots pays.",
    # The aliens all move at once, and a bomb falls from the one that is nearest to the cannon.
    changes=section("conv", max_pool=True, depth=3) | section("world_model.train", steps=4500),
)
# The cannon also dies if it swaps places with an alien. The data has 13 such ends, and less training misses some.
SPACE_INVADERS = replace(SPACE_INVADERS, protocol="v2", learner=Learner(outcome_steps=4500))


def env_track(env: str | None, settings: Settings, smoke: bool) -> ControlTrack:
    """`world.make.KEY` is a keyword for `gymnasium.make`."""
    if env is None:
        raise InputError(f"The track {CONTROL} needs --env: a Gymnasium ID, or MODULE:ID to import its module first.")
    require_learner(CONTROL)
    for_make = under("world.make", settings)
    others = {key: value for key, value in settings.items() if not key.startswith("world.make.")}
    keywords, changes = world_keywords(others, as_dict(EnvSettings()))
    chosen = changed(EnvSettings(), keywords, "world.")
    simulator = open_simulator(env, for_make, chosen.frames, chosen.size, chosen.max_steps or LONGEST_EPISODE)
    learner = SMOKE_LEARNER if smoke else replace(USERS_LEARNER, steps=chosen.learner_steps)
    users = UsersEnv(simulator, chosen, learner)
    users.check()
    changes = {"world.env": env, **changes, **section("world.make", **for_make)}
    trial = _users_track(PlayWorld(simulator, chosen.context, lambda split: users.trial_stream), changes, learner)
    return replace(trial, world=PlayWorld(simulator, chosen.context, users.stream), plays=users.plays, trial=trial)


def stored_track(folder: Path) -> ControlTrack:
    """That of a finished run on a user's environment. It serves to load the run's models, and not to score any."""
    config = read_config(folder)
    learner = SMOKE_LEARNER if config["preset"] == "smoke" else USERS_LEARNER
    return _users_track(stored_play.load(folder), config["changes"], learner)


def _users_track(world: PlayWorld, changes: Mapping[str, Any], learner: Learner) -> ControlTrack:
    patch = math.ceil(max(world.frame_shape[:2]) / 12)
    return ControlTrack(
        name=CONTROL,
        title=CONTROL,
        summary="An environment of your own.",
        is_users=True,
        changes=changes,
        world=world,
        plays=dict,
        learner=learner,
        episodes=EPISODES,
        presets=recipes(world.frame_shape, section("patch_codes", patch=patch, codes=128, dim=16, threshold=5e-4)),
        default_models=DEFAULT_MODELS,
        citations=CITATIONS,
    )
