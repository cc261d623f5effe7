"""Recordings as a `World`."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from gymnasium import Space
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jepagym.core.config import as_dict, changed, flatten
from jepagym.core.errors import require
from jepagym.envs.formats import MANIFEST
from jepagym.envs.formats.arrays import WholeArray
from jepagym.envs.formats.base import Outcomes, StoredEpisode, readable
from jepagym.envs.formats.pictures import PNG, PictureFolder
from jepagym.envs.recordings.actions import space_of
from jepagym.envs.recordings.finding import find
from jepagym.envs.recordings.frame_cache import open_frame_cache
from jepagym.envs.recordings.settings import UNRECORDED, RecordingSettings
from jepagym.envs.splits import draws
from jepagym.envs.world import MAX_HORIZON, MAX_SIDE, SPLITS, Flags, Frames, Ints, Split, World

LARGEST_CODE = 20  # MiniGrid numbers its objects up to 10, and Crafter up to 18
RATE_TOLERANCE = 1.15  # a GIF of 30 frames a second is stored at 33, which is within it; 25 beside 30 is not
_FIRST, _END = range(2)  # an episode's columns: where it starts and ends in the frame cache


class Recordings(World):
    """The episodes in `root`. Their headers are checked first, and then they are decoded, unless they have been before.

    A training episode is a recording from a random frame on. The others are scored from their first frame.
    """

    def __init__(self, root: Path, scored: Split, **settings: Any) -> None:
        self.settings = changed(RecordingSettings(), settings, "world.")
        self._scored = scored
        found = find(root, self.settings)
        self._files = found.splits
        self._notes = found.notes
        self._shapes = {file: found.shapes[file] for file in found.episodes}
        for split, files in self._files.items():
            for file in files:
                self._check(file, 2 * self.context if split == "train" else self.context + 1)
        bounds = {}
        end = 0
        for file, shape in self._shapes.items():
            bounds[file] = (end, end + shape[0])
            end += shape[0]
        self._bounds = {split: np.array([bounds[file] for file in files]) for split, files in self._files.items()}
        wants_actions = self._declares_actions if self.settings.actions is None else bool(self.settings.actions)
        self._cache = open_frame_cache(root, self._shapes, self.settings, wants_actions)
        self._refuse_codes(root)
        require(
            self._cache.actions is not None or self.settings.actions is not True,
            f"{root} has no actions, or they never vary. Leave out --set world.actions=true.",
        )

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        _, height, width, _ = next(iter(self._shapes.values()))
        return height, width, 3

    @property
    def context(self) -> int:
        return self.settings.context

    @property
    def horizon(self) -> int:
        return self.extent(self._scored)[1]

    @cached_property
    def action_space(self) -> Space[Any] | None:
        return None if self._cache.actions is None else space_of(self._cache.actions)

    def changes(self) -> dict[str, Any]:
        """The settings for a run's record. `auto` stands there as what it comes to on this data."""
        actions = self.settings.actions
        if actions == "auto":
            actions = True if self._cache.actions is not None and not self._declares_actions else None
        lengths = "own" if self._to_own_ends else "shortest"
        resolved = {"actions": actions, "lengths": lengths, "mixed": bool(self.settings.mixed)}
        values = flatten(as_dict(self.settings) | resolved, "world.")
        unrecorded = flatten(as_dict(RecordingSettings()), "world.") | UNRECORDED
        return {key: value for key, value in sorted(values.items()) if value != unrecorded[key]}

    def as_trained_on(self, changes: Mapping[str, Any]) -> "Recordings":
        """Without actions, if the run that recorded these `changes` had none. Its networks have no input for them."""
        used = changes.get("world.actions")
        if used is None:
            used = self._declares_actions or self.settings.actions is True
        if used:
            return self
        world = copy.copy(self)
        world._cache = replace(self._cache, actions=None)
        world.action_space = None
        return world

    def extent(self, split: Split) -> tuple[int, int]:
        lengths = np.diff(self._bounds[split])
        steps = int(lengths.max() if self._to_own_ends else lengths.min()) - self.context
        return len(self._files[split]), self.block if split == "train" else min(steps, MAX_HORIZON)

    def horizons(self, episodes: Ints) -> Ints | None:
        return episodes[:, _END] - episodes[:, _FIRST] - self.context if self._to_own_ends else None

    def episodes(self, split: Split, numbers: Ints) -> Ints:
        if split == "train":
            return self.training_episodes(numbers, self.context + self.block)
        return self._bounds[split][numbers % len(self._bounds[split])]

    def training_episodes(self, numbers: Ints, length: int) -> Ints:
        shortest = self._shortest["train"]
        require(
            self._shapes[shortest][0] >= length,
            f"{shortest.name} is too short: it has {self._shapes[shortest][0]} frames, and a model trains on clips of "
            f"{length}. Leave out such episodes with --set world.shortest={length}, or lower that model's clip_length.",
        )
        episodes = self._bounds["train"][numbers % len(self._bounds["train"])]
        starts = episodes[:, _END] - episodes[:, _FIRST] - length + 1
        episodes[:, _FIRST] += draws("recordings", numbers, 1)[:, 0] % starts
        return episodes

    def frames(self, episodes: Ints, times: Ints) -> Frames:
        """Past its end a recording holds its last frame, which is never scored."""
        return self._cache.frames(_places(episodes, times))

    def actions(self, episodes: Ints, times: Ints) -> NDArray[Any] | None:
        return None if self._cache.actions is None else self._cache.actions[_places(episodes, times)]

    @property
    def has_rewards(self) -> bool:
        return self.action_space is not None and self._outcomes is not None

    def rewards(self, episodes: Ints, times: Ints) -> NDArray[np.float32]:
        assert self._outcomes is not None
        return self._outcomes.rewards[_places(episodes, times)].astype(np.float32)

    def ends(self, episodes: Ints, times: Ints) -> Flags:
        assert self._outcomes is not None
        return self._outcomes.terminations[_places(episodes, times)]

    def outcomes(self, episode: Ints, steps: int) -> Outcomes | None:
        """Of one episode's first steps, if every recording has them. Under a stride, rewards add up."""
        if self._outcomes is None:
            return None
        places = _places(episode[None], np.arange(steps))[0]
        return Outcomes(self._outcomes.rewards[places], self._outcomes.terminations[places])

    def fingerprint(self, episodes: Ints) -> str:
        return xxhash.xxh3_64_hexdigest(f"{self._cache.digest} {self.context} {episodes.tolist()}".encode())

    def warnings(self) -> list[str]:
        """What doesn't stop a run, but may make its figures mislead."""
        return [*self._notes, *self._data_warnings]

    @cached_property
    def _data_warnings(self) -> list[str]:
        found = []
        shortest = self._shortest[self._scored]
        if dark := [file for file, level in zip(self._shapes, self._cache.brightest, strict=True) if level == 1]:
            found.append(
                f"In {len(dark)} of the recordings, such as {dark[0].name}, no pixel is above 1 of 255, so they are "
                "black. Save uint8 in 0..255, or floats in [0, 1]."
            )
        if not self._to_own_ends and np.ptp(np.diff(self._bounds[self._scored])) and self._scored != "train":
            found.append(
                f"{shortest.name} has only {self._shapes[shortest][0]} frames, so under world.lengths=shortest no "
                f"episode is scored past step {self.horizon}."
            )
        found.extend(self._mixed_frame_rates())
        for seen in SPLITS[: SPLITS.index(self._scored)]:
            found.extend(self._leaks(seen))
        return found

    @cached_property
    def _to_own_ends(self) -> bool:
        if self.settings.lengths != "auto":
            return self.settings.lengths == "own"
        return any(np.ptp(np.diff(self._bounds[split])) for split in SPLITS if split != "train")

    @cached_property
    def _outcomes(self) -> Outcomes | None:
        """A row for each frame of the cache, with zeros for an episode's last."""
        stride = self.settings.stride
        rewards = []
        terminations = []
        for file, shape in self._shapes.items():
            stored = file.outcomes()
            if stored is None:
                return None
            end = (shape[0] - 1) * stride
            rewards.append(np.append(stored.rewards[:end].reshape(-1, stride).sum(axis=1), 0))
            terminations.append(np.append(stored.terminations[:end].reshape(-1, stride).any(axis=1), False))
        return Outcomes(np.concatenate(rewards), np.concatenate(terminations))

    @cached_property
    def _declares_actions(self) -> bool:
        """Whether the format has a place for actions. Arrays and PNG folders do if our manifest is beside them."""
        manifests = {file.path.parent / MANIFEST for file in self._shapes if _needs_manifest(file)}
        return all(_describes_actions(manifest) for manifest in manifests)

    @cached_property
    def _shortest(self) -> dict[Split, StoredEpisode]:
        return {split: min(files, key=lambda file: self._shapes[file][0]) for split, files in self._files.items()}

    def _mixed_frame_rates(self) -> Iterator[str]:
        rates = {file: file.frame_rate for file in self._shapes if file.frame_rate is not None}
        if not rates:
            return
        slowest = min(rates, key=rates.__getitem__)
        fastest = max(rates, key=rates.__getitem__)
        if rates[fastest] > RATE_TOLERANCE * rates[slowest]:
            yield (
                f"The recordings are of mixed frame rates: {slowest.name} has {rates[slowest]:.3g} frames a second, "
                f"and {fastest.name} has {rates[fastest]:.3g}. A step is one frame, so it stands for different times. "
                f"Give them one rate, as by: ffmpeg -i IN -vf fps={rates[slowest]:.3g} OUT"
            )

    def _leaks(self, seen: Split) -> Iterator[str]:
        """A copy may be cut, renamed or in another format, so clips are compared and not files."""
        scored = self._frame_hashes(self._scored)
        known = self._frame_hashes(seen)
        length = min(2 * self.context, *map(len, scored + known))
        known_clips = np.unique(np.concatenate([_clip_hashes(hashes, length) for hashes in known]))
        clips = [_clip_hashes(hashes, length) for hashes in scored]
        ends = np.cumsum([len(hashes) for hashes in clips])
        is_known = np.split(np.isin(np.concatenate(clips), known_clips), ends[:-1])
        leaked = [file for file, matches in zip(self._files[self._scored], is_known, strict=True) if matches.any()]
        if leaked:
            yield (
                f"{len(leaked)} of {len(scored)} {self._scored} recordings, such as {leaked[0].name}, are also in "
                f"{seen}, whole or as a clip of {length} frames. The scores may reward memory. "
                "Keep the splits apart."
            )

    def _frame_hashes(self, split: Split) -> list[NDArray[np.uint64]]:
        return [self._cache.hashes[first:end] for first, end in self._bounds[split]]

    def _refuse_codes(self, root: Path) -> None:
        """A grid world's observation has the shape of a picture. As one it is black, and any model scores well."""
        brightest = int(self._cache.brightest.max())
        if brightest > LARGEST_CODE:
            return
        frames = self._cache.frames(self._bounds["train"][:16, _END] - 1)
        require(
            (frames == frames[:, :1, :1]).all(),  # a frame of one colour is no grid
            f"The frames in {root} are no pixels: no value is above {brightest} of 255, so they are nearly black. "
            "They look like a grid's codes, as MiniGrid's observations are. Record what the environment renders, "
            "as `jepagym collect` does. If they are pictures, save uint8 in 0..255, or floats in [0, 1].",
        )

    def _check(self, file: StoredEpisode, least: int) -> None:
        shape = self._shapes[file]
        first, first_shape = next(iter(self._shapes.items()))
        require(
            shape[1:] == first_shape[1:],
            f"The recordings are of mixed sizes: {file.name} is {shape[2]}x{shape[1]}, and {first.name} is "
            f"{first_shape[2]}x{first_shape[1]}. Give them one with --set world.size=N.",
        )
        require(
            shape[0] >= least,
            f"{file.name} is too short: it has {shape[0]} frames, and a context of {self.context} needs {least}. "
            f"Leave out such episodes with --set world.shortest={2 * self.context}, or lower world.context.",
        )
        require(
            min(shape[1:3]) >= 4 and max(shape[1:3]) <= MAX_SIDE,
            f"{file.name} is {shape[2]}x{shape[1]}, and a side must be from 4 to {MAX_SIDE:,}. Add --set world.size=N.",
        )


def _places(episodes: Ints, times: Ints) -> Ints:
    return np.minimum(episodes[:, _FIRST, None] + times, episodes[:, _END, None] - 1)


def _needs_manifest(file: StoredEpisode) -> bool:
    return isinstance(file, WholeArray) or (isinstance(file, PictureFolder) and file.suffixes == PNG)


def _describes_actions(manifest: Path) -> bool:
    with readable(manifest):
        return manifest.is_file() and b'"action_space"' in manifest.read_bytes()


def _clip_hashes(frame_hashes: NDArray[np.uint64], length: int) -> NDArray[np.uint64]:
    """One for each clip of `length` frames. Still clips, such as a black opening, count only if nothing ever moves."""
    clips = sliding_window_view(frame_hashes, length)
    moving = (clips != clips[:, :1]).any(axis=1)
    weights = np.array([xxhash.xxh3_64_intdigest(b"", seed=place) for place in range(length)], np.uint64)
    return (clips[moving] if moving.any() else clips) @ weights
