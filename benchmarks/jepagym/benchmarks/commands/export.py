"""`jepagym export`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jepagym.benchmarks.datasets.manifest import FORMAT_VERSION
from jepagym.benchmarks.request import optional_path
from jepagym.benchmarks.run_folder import AnyPath, require_empty
from jepagym.benchmarks.tracks.launch import open_track
from jepagym.core import files
from jepagym.core.console import progress
from jepagym.core.errors import require, unknown
from jepagym.envs import PROTOCOL
from jepagym.envs.formats import MANIFEST, UNFINISHED, episode_stem
from jepagym.envs.formats.arrays import write_npz
from jepagym.envs.formats.pngs import write_pngs
from jepagym.envs.world import FactorWorld, span
from jepagym.leaderboards.strict_json import read_json

TRAIN_EPISODES = 4096
MAX_EPISODE_BYTES = 2**31
WRITERS = {"npz": write_npz, "png": write_pngs}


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
    """
    if format not in WRITERS:
        raise unknown("format", format, WRITERS)
    chosen = open_track(track, settings or {}, optional_path(data), split)
    world, folder = chosen.world, Path(out)
    if split == "train" and not world.extent("train"):
        episodes, horizon = (
            TRAIN_EPISODES if episodes is None else episodes,
            world.block if horizon is None else horizon,
        )
    exam = chosen.exam(split, episodes, horizon)
    length = world.context + (0 if context_only else exam.horizon)
    height, width, channels = world.frame_shape
    require(length * height * width * channels <= MAX_EPISODE_BYTES, "An episode would be over 2 GB. Lower --horizon.")

    sizes = dict(world.factors) if isinstance(world, FactorWorld) and not context_only else {}
    manifest = {
        "format_version": FORMAT_VERSION,
        "track": chosen.name,
        "protocol": PROTOCOL,
        "changes": chosen.changes,
        "split": split,
        "fingerprint": exam.fingerprint,
        "episodes": exam.count,
        "context": world.context,
        "horizon": exam.horizon,
        "context_only": context_only,
        "frame_shape": world.frame_shape,
        "factors": sizes,
        "format": format,
    }
    _begin(folder, json.dumps(manifest, indent=2))
    written = {path.stem: path for path in folder.iterdir()}
    with progress(f"exporting {chosen.name}", exam.count) as advance:
        for number, episode in enumerate(exam.episodes[:, None]):
            stem = episode_stem(number)
            if chosen.is_plugin and stem in written:  # we can't see whether the user's world has changed
                files.remove(written.pop(stem))
            if stem not in written:
                events = world.events(episode, span(1, 0, length))[0].T if isinstance(world, FactorWorld) else []
                factors = dict(zip(sizes, events, strict=False))
                WRITERS[format](folder / stem, world.clip(episode, 0, length)[0], factors)
            advance(1)
    (folder / UNFINISHED).replace(folder / MANIFEST)
    return folder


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
