"""`jepagym export`."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepagym.benchmarks.contenders.ground import Ground
from jepagym.benchmarks.datasets.manifest import FORMAT_VERSION
from jepagym.benchmarks.request import optional_path
from jepagym.benchmarks.run_folder import AnyPath, require_empty
from jepagym.benchmarks.tracks.launch import open_planning_track, open_track
from jepagym.benchmarks.tracks.planning.track import PlanningTrack
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack
from jepagym.core import files
from jepagym.core.console import progress
from jepagym.core.errors import require, unknown
from jepagym.envs.formats import MANIFEST, UNFINISHED, episode_stem
from jepagym.envs.formats.arrays import write_npz
from jepagym.envs.formats.logged import write_logged_npz, write_logged_pngs
from jepagym.envs.formats.pngs import write_pngs
from jepagym.envs.world import FactorWorld, Frames, span
from jepagym.leaderboards.strict_json import read_json

TRAIN_EPISODES = 4096
TRAIN_ACTIONS = 15
MAX_EPISODE_BYTES = 2**31
WRITERS = {"npz": (write_npz, write_logged_npz), "png": (write_pngs, write_logged_pngs)}

Episode = tuple[Frames, Mapping[str, NDArray[Any]], NDArray[Any] | None]  # with its factors, and any actions


@dataclass(frozen=True)
class Contents:
    ground: Ground
    manifest: Mapping[str, Any]
    episode: Callable[[int], Episode]


def export(
    track: Any,
    split: str,
    out: AnyPath,
    *,
    context_only: bool = False,
    episodes: int | None = None,
    horizon: int | None = None,
    format: str = "npz",
    data: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Write a split's episodes to an empty folder, with a manifest. Each has the context, then `horizon` frames.

    The defaults are the official 256 episodes and horizon; for train, 4,096 clips of two blocks. An export that
    was stopped goes on where it left off.

    In a world with actions, an episode has them all the way to the horizon, which for train is 15. On a planning
    track, train is such clips, and an episode of val or test is a task: its first frame and its goal.
    """
    if format not in WRITERS:
        raise unknown("format", format, WRITERS)
    settings, planning = settings or {}, open_planning_track(track, settings or {}, optional_path(data))
    if planning is None:
        chosen = open_track(track, settings, optional_path(data), split)
        contents = _sequences(chosen, split, episodes, horizon, context_only)
    elif split == "train":
        play = SequenceTrack(**{each.name: getattr(planning, each.name) for each in fields(Ground)})
        contents = _sequences(play, split, episodes, horizon, context_only)
    else:
        require(horizon is None and not context_only, "A task is two frames. Leave out --horizon and --context-only.")
        contents = _tasks(planning, split, episodes)

    ground, folder = contents.ground, Path(out)
    about = {"track": ground.name, "protocol": ground.protocol, "changes": ground.changes, "split": split}
    _begin(
        folder, json.dumps({"format_version": FORMAT_VERSION, **about, **contents.manifest, "format": format}, indent=2)
    )
    written, (write, write_logged) = {path.stem: path for path in folder.iterdir()}, WRITERS[format]
    with progress(f"exporting {ground.name}", contents.manifest["episodes"]) as advance:
        for number in range(contents.manifest["episodes"]):
            stem = episode_stem(number)
            if ground.is_plugin and stem in written:  # we can't see whether the user's world has changed
                files.remove(written.pop(stem))
            if stem not in written:
                frames, factors, actions = contents.episode(number)
                if actions is None:
                    write(folder / stem, frames, factors)
                else:
                    write_logged(folder / stem, frames, factors, actions)
            advance(1)
    (folder / UNFINISHED).replace(folder / MANIFEST)
    return folder


def _sequences(
    track: SequenceTrack, split: str, count: int | None, horizon: int | None, context_only: bool
) -> Contents:
    world = track.world
    if split == "train" and not world.extent("train"):
        count = TRAIN_EPISODES if count is None else count
        if horizon is None:
            horizon = world.block if world.action_space is None else max(world.block, TRAIN_ACTIONS)
    exam = track.exam(split, count, horizon)
    length = world.context + (0 if context_only else exam.horizon)
    require(
        length * math.prod(world.frame_shape) <= MAX_EPISODE_BYTES, "An episode would be over 2 GB. Lower --horizon."
    )
    sizes = dict(world.factors) if isinstance(world, FactorWorld) and not context_only else {}

    def episode(number: int) -> Episode:
        row = exam.episodes[number, None]
        events = world.events(row, span(1, 0, length))[0].T if isinstance(world, FactorWorld) else []
        actions = world.actions(row, span(1, 0, world.context + exam.horizon - 1))
        factors = dict(zip(sizes, events, strict=False))
        return world.clip(row, 0, length)[0], factors, None if actions is None else actions[0]

    manifest = {
        "fingerprint": exam.fingerprint,
        "episodes": exam.count,
        "context": world.context,
        "horizon": exam.horizon,
        "context_only": context_only,
        "frame_shape": world.frame_shape,
        "factors": sizes,
    }
    return Contents(track, manifest | _action_space(world.action_space), episode)


def _tasks(track: PlanningTrack, split: str, count: int | None) -> Contents:
    exam = track.exam(split, count)

    def episode(number: int) -> Episode:
        round, row = exam.rounds[number // exam.count], number % exam.count
        return track.control.frames(np.stack([round.starts[row], round.goals[row]])), {}, None

    manifest = {
        "fingerprint": exam.fingerprint,
        "episodes": exam.count * len(exam.distances),
        "distances": [distance for distance in exam.distances for _ in range(exam.count)],
        "frame_shape": track.control.frame_shape,
    }
    return Contents(track, manifest | _action_space(track.control.action_space), episode)


def _action_space(space: Any) -> dict[str, Any]:
    if space is None:
        return {}
    return {
        "action_space": {"low": space.low.tolist(), "high": space.high.tolist()} if space.shape else {"n": int(space.n)}
    }


def _begin(folder: Path, manifest: str) -> None:
    """Mark the folder as unfinished. It must be empty, or hold this very export."""
    earlier = next((folder / name for name in (UNFINISHED, MANIFEST) if (folder / name).is_file()), None)
    if earlier is None:
        require_empty(folder)
        files.write(folder / UNFINISHED, manifest)
        return
    found = read_json(earlier, "format_version", FORMAT_VERSION)
    for key, value in json.loads(manifest).items():
        require(
            found.get(key) == value,
            f"{folder} holds other files: an export whose {key} is {found.get(key)!r}, not {value!r}. "
            "Choose another --out.",
        )
    earlier.replace(folder / UNFINISHED)
