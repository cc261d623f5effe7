"""A user's recordings as a world."""

import shutil
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jepagym.core.console import progress
from jepagym.core.errors import InputError, require, require_whole
from jepagym.core.files import passed_over
from jepagym.envs.checks import MAX_CONTEXT
from jepagym.envs.formats import list_episodes, unread
from jepagym.envs.formats.base import StoredEpisode, as_uint8
from jepagym.envs.splits import draws
from jepagym.envs.world import MAX_HORIZON, MAX_SIDE, SPLITS, Frames, Ints, Split, World

DEFAULT_CONTEXT = 6
MAX_EPISODE_BYTES = 2**32
FORMS = "Save each episode as .npz, .npy or a folder of numbered PNG files."
_FIRST, _END = range(2)  # an episode's columns: where it starts and ends on the reel


@dataclass(frozen=True)
class Reel:
    """All the episodes, one after another."""

    frames: Frames
    digest: str
    hashes: dict[StoredEpisode, NDArray[np.uint64]]  # of each frame
    brightest: dict[StoredEpisode, int]


class Recordings(World):
    """The folders `train`, `val` and `test` in `root`. Their headers are checked now, and their frames on first use.

    A training episode is a recording from a random frame on. The others are scored from their first frame.
    """

    def __init__(self, root: Path, scored: Split, context: int = DEFAULT_CONTEXT) -> None:
        require_whole("context", context, 1, MAX_CONTEXT)
        self._root, self._context, self._scored = root, context, scored
        self._files = {split: _files(root, split) for split in SPLITS}
        self._shapes = {file: file.shape() for files in self._files.values() for file in files}
        for split, files in self._files.items():
            for file in files:
                self._check(file, 2 * context if split == "train" else context + 1)
        ends = np.cumsum([shape[0] for shape in self._shapes.values()])
        bounds = dict(zip(self._shapes, zip([0, *ends], ends, strict=False), strict=True))
        self._bounds = {split: np.array([bounds[file] for file in files]) for split, files in self._files.items()}

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        _, height, width, _ = next(iter(self._shapes.values()))
        return height, width, 3

    @property
    def context(self) -> int:
        return self._context

    @property
    def horizon(self) -> int:
        return self.extent(self._scored)[1]

    def extent(self, split: Split) -> tuple[int, int]:
        steps = min(int(np.diff(self._bounds[split]).min()) - self.context, MAX_HORIZON)
        return len(self._files[split]), self.block if split == "train" else steps

    def episodes(self, split: Split, numbers: Ints) -> Ints:
        if split == "train":
            return self.training_episodes(numbers, self.context + self.block)
        return self._bounds[split][numbers % len(self._bounds[split])]

    def training_episodes(self, numbers: Ints, length: int) -> Ints:
        shortest = min(self._files["train"], key=lambda file: self._shapes[file][0])
        require(
            self._shapes[shortest][0] >= length,
            f"{shortest.path} is too short: it has {self._shapes[shortest][0]} frames, and a model trains on clips of "
            f"{length}. Remove it, or lower that model's clip_length.",
        )
        episodes = self._bounds["train"][numbers % len(self._bounds["train"])]
        starts = episodes[:, _END] - episodes[:, _FIRST] - length + 1
        episodes[:, _FIRST] += draws("recordings", numbers, 1)[:, 0] % starts
        return episodes

    def frames(self, episodes: Ints, times: Ints) -> Frames:
        """Past its end a recording holds its last frame. `extent` keeps that from ever being scored."""
        return np.asarray(self._reel.frames[np.minimum(episodes[:, _FIRST, None] + times, episodes[:, _END, None] - 1)])

    def fingerprint(self, episodes: Ints) -> str:
        return xxhash.xxh3_64_hexdigest(f"{self._reel.digest} {self.context} {episodes.tolist()}".encode())

    def warnings(self) -> list[str]:
        """What doesn't stop a run, but may make its figures mislead."""
        strays = (path for split, files in self._files.items() for path in unread(self._root / split, files))
        found = passed_over(strays, FORMS)
        if dark := [file for file, level in self._reel.brightest.items() if level == 1]:
            found.append(
                f"In {len(dark)} of the recordings, such as {dark[0].path}, no pixel is above 1 of 255, so they are "
                "black. Save uint8 in 0..255, or floats in [0, 1]."
            )
        for seen in SPLITS[: SPLITS.index(self._scored)]:
            found += self._leaks(seen)
        return found

    def _leaks(self, seen: Split) -> list[str]:
        """A copy may be cut, renamed or in another format, so clips are compared and not files."""
        hashes, scored = self._reel.hashes, self._files[self._scored]
        length = min(2 * self.context, *(len(hashes[file]) for file in [*scored, *self._files[seen]]))
        known = np.unique(np.concatenate([_clip_hashes(hashes[file], length) for file in self._files[seen]]))
        clips = [_clip_hashes(hashes[file], length) for file in scored]
        is_known = np.split(np.isin(np.concatenate(clips), known), np.cumsum([len(each) for each in clips])[:-1])
        leaked = [file for file, own in zip(scored, is_known, strict=True) if own.any()]
        if not leaked:
            return []
        return [
            f"{len(leaked)} of {len(scored)} {self._scored} recordings, such as {leaked[0].path}, are also in {seen}, "
            f"whole or as a clip of {length} frames. The figures may reward memory. Keep the splits apart."
        ]

    def _check(self, file: StoredEpisode, least: int) -> None:
        shape, (first, first_shape) = self._shapes[file], next(iter(self._shapes.items()))
        require(
            len(shape) == 4 and shape[3] == 3,
            f"{file.path} has the shape {shape}. Save [frames, height, width, 3], with three equal channels for grey.",
        )
        require(
            shape[1:] == first_shape[1:],
            f"The recordings are of mixed sizes: {file.path} is {shape[2]}x{shape[1]}, and {first.path} is "
            f"{first_shape[2]}x{first_shape[1]}. Resize them to one size.",
        )
        require(
            shape[0] >= least,
            f"{file.path} is too short: it has {shape[0]} frames, and a context of {self.context} needs {least}. "
            "Remove it, or lower --set world.context.",
        )
        for side in shape[1:3]:
            require_whole(f"Each side of the frames in {file.path}", side, 4, MAX_SIDE)
        require(np.prod(shape) <= MAX_EPISODE_BYTES, f"{file.path} is over 4 GB as 8-bit frames. Cut it into parts.")

    @cached_property
    def _reel(self) -> Reel:
        """Decoded once into a temporary file, so that the recordings need not fit in memory."""
        shape, folder = (int(self._bounds["test"][-1, _END]), *self.frame_shape), tempfile.gettempdir()
        require(
            np.prod(shape) < shutil.disk_usage(folder).free,
            f"The recordings decode to {np.prod(shape) / 1e9:.1f} GB, more than {folder} has free. Set TMPDIR.",
        )
        digest = xxhash.xxh3_64(repr(list(self._shapes.values())).encode())
        hashes, brightest = {}, {}
        with tempfile.TemporaryFile() as reel, progress("reading the recordings", len(self._shapes)) as advance:
            for file in self._shapes:
                frames = as_uint8(file.read(), str(file.path))
                digest.update(frames.data)
                reel.write(frames.data)
                hashes[file] = np.array([xxhash.xxh3_64_intdigest(frame.data) for frame in frames], np.uint64)
                brightest[file] = int(frames.max())
                advance(1)
            reel.flush()
            return Reel(np.memmap(reel, np.uint8, "r", shape=shape), digest.hexdigest(), hashes, brightest)


def _files(root: Path, split: Split) -> list[StoredEpisode]:
    require((root / split).is_dir(), f"{root} has no folder {split}. Give it train, val and test.")
    files = list_episodes(root / split)
    if not files:
        strays = passed_over(unread(root / split, files), FORMS)
        raise InputError(f"{root / split} is empty of episodes. {strays[0] if strays else FORMS}")
    return files


def _clip_hashes(frame_hashes: NDArray[np.uint64], length: int) -> NDArray[np.uint64]:
    """One for each clip of `length` frames. Still clips, such as a black opening, count only if nothing ever moves."""
    clips = sliding_window_view(frame_hashes, length)
    moving = (clips != clips[:, :1]).any(axis=1)
    weights = np.array([xxhash.xxh3_64_intdigest(b"", seed=place) for place in range(length)], np.uint64)
    return (clips[moving] if moving.any() else clips) @ weights
