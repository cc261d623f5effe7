"""One episode on disk: an `.npz`, an `.npy`, or a folder of numbered PNG files."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from PIL import Image

from jepagym.benchmarks.run_folder import is_litter
from jepagym.core.errors import InputError, require
from jepagym.core.files import atomic
from jepagym.envs.world import Frames
from jepagym.leaderboards.tables import csv_text

ARRAY_SUFFIXES = (".npz", ".npy")


def episode_stem(number: int) -> str:
    return f"episode_{number:05d}"


def write_npz(stem: Path, frames: Frames, factors: Mapping[str, NDArray[Any]]) -> None:
    arrays: dict[str, Any] = {"frames": frames} | (
        {"factors": np.stack(list(factors.values()), axis=1)} if factors else {}
    )
    with atomic(stem.with_suffix(".npz")) as draft:
        np.savez_compressed(draft, **arrays)


def write_pngs(stem: Path, frames: Frames, factors: Mapping[str, NDArray[Any]]) -> None:
    with atomic(stem) as draft:
        draft.mkdir()
        for time, frame in enumerate(frames):
            Image.fromarray(frame).save(draft / f"{time:05d}.png")
        if factors:
            (draft / "factors.csv").write_text(csv_text([list(factors), *zip(*factors.values(), strict=True)]))


def as_uint8(frames: NDArray[Any], source: str, first_step: int = 1) -> Frames:
    """One episode's frames `[T, H, W, 3]`. Floats are rounded to 8 bits, so that every file format scores the same."""
    if frames.dtype == np.uint8:
        return np.ascontiguousarray(frames)
    remedy = "Give uint8 in 0..255, or floats in [0, 1]."
    require(frames.dtype.kind == "f", f"{source}: the frames have type {frames.dtype}. {remedy}")
    low, high = frames.min(), frames.max()
    if np.isnan(low):
        step = first_step + int(np.isnan(frames).any(axis=(1, 2, 3)).argmax())
        raise InputError(f"{source}: step {step} has NaN. {remedy}")
    require(low >= 0 and high <= 1, f"{source}: the values range from {low:.8g} to {high:.8g}. {remedy}")
    scaled = np.multiply(frames, 255, dtype=np.float32, order="C")
    return np.asarray(np.rint(scaled, out=scaled), np.uint8)


def list_episodes(folder: Path) -> list["EpisodeFile"]:
    require(folder.is_dir(), f"{folder} is not a folder. Check the path.")
    paths = (path for path in sorted(folder.iterdir()) if not is_litter(path))
    return [EpisodeFile(path) for path in paths if path.is_dir() or path.suffix.lower() in ARRAY_SUFFIXES]


def find_episodes(folder: Path) -> dict[int, "EpisodeFile"]:
    """The files named `episode_<number>`, by number."""
    found: dict[int, EpisodeFile] = {}
    for file in list_episodes(folder):
        if match := re.fullmatch(r"episode_([0-9]+)(\.np[yz])?", file.path.name, re.IGNORECASE):
            other = found.setdefault(int(match[1]), file)
            require(other is file, f"{other.path} and {file.path} are the same episode. Keep one.")
    return found


@dataclass(frozen=True)
class EpisodeFile:
    path: Path

    def shape(self) -> tuple[int, ...]:
        """From the header alone, so a whole folder can be checked before any of it is loaded."""
        if self.path.is_dir():
            pngs = self._pngs()
            return len(pngs), *_png_shape(pngs[0])
        with _reading(self.path), self._array_stream() as stream:
            old = npy.read_magic(stream) == (1, 0)
            shape, _, dtype = npy.read_array_header_1_0(stream) if old else npy.read_array_header_2_0(stream)
        require(not dtype.hasobject, f"{self.path} holds pickled objects, which are never loaded. Save a plain array.")
        require(
            dtype == np.uint8 or dtype.kind == "f",
            f"{self.path} has type {dtype}. Save uint8 in 0..255, or floats in [0, 1].",
        )
        return shape

    def read(self, steps: int | None = None) -> NDArray[Any]:
        if self.path.is_dir():
            pngs = self._pngs()
            shape = _png_shape(pngs[0])
            return np.stack([_read_png(path, shape) for path in pngs[:steps]])
        with _reading(self.path), self._array_stream() as stream:
            return npy.read_array(stream, allow_pickle=False)[:steps]

    @contextmanager
    def _array_stream(self) -> Iterator[IO[bytes]]:
        if self.path.suffix.lower() == ".npy":
            with self.path.open("rb") as stream:
                yield stream
            return
        with zipfile.ZipFile(self.path) as archive:
            names = archive.namelist()
            usable = "frames.npy" in names or len(names) == 1
            require(usable, f"{self.path} holds {len(names)} arrays, and none is named 'frames'. Use that key.")
            with archive.open("frames.npy" if "frames.npy" in names else names[0]) as stream:
                yield stream

    def _pngs(self) -> list[Path]:
        numbered: dict[int, Path] = {}
        for path in self.path.iterdir():
            if path.suffix.lower() == ".png" and not is_litter(path):
                digits = re.findall(r"[0-9]+", path.stem)
                require(digits, f"{path} has no number in its name. Number the frames, or move it away.")
                other = numbered.setdefault(int(digits[-1]), path)
                require(other is path, f"{other} and {path} have the same number. Keep one.")
        require(numbered, f"{self.path} has no PNG files. Put one in it for each step.")
        first = min(numbered)
        for number in range(first, first + len(numbered)):
            require(number in numbered, f"{self.path} lacks the frame numbered {number}. Add it.")
        return [numbered[number] for number in sorted(numbered)]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated, damaged or of another format ({error}). Write it again.") from None


def _png_shape(path: Path) -> tuple[int, int, int]:
    with _reading(path), Image.open(path) as image:
        return image.height, image.width, 3


def _read_png(path: Path, shape: tuple[int, ...]) -> Frames:
    with _reading(path), Image.open(path) as image:
        require(
            image.size[::-1] == shape[:2], f"{path} is {image.width}x{image.height}, unlike the first frame. Resize it."
        )
        require(not image.mode.startswith("I"), f"{path} is 16-bit greyscale. Save 8-bit RGB.")
        if not image.has_transparency_data:
            return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
        pixels = np.asarray(image.convert("RGBA"))
    require((pixels[..., 3] == 255).all(), f"{path} has transparent pixels, whose colour is ambiguous. Save RGB.")
    return pixels[..., :3]
