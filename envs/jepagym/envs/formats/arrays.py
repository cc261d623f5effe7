"""An episode as one array, in an `.npz` or an `.npy`."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from jepagym.core.errors import require
from jepagym.core.files import atomic
from jepagym.envs.formats.base import reading
from jepagym.envs.world import Frames


def episodes(path: Path) -> Iterator["ArrayFile"]:
    if path.suffix.lower() in (".npz", ".npy") and not path.is_dir():
        yield ArrayFile(path)


def write_npz(stem: Path, frames: Frames, factors: Mapping[str, NDArray[Any]]) -> None:
    arrays: dict[str, Any] = {"frames": frames} | (
        {"factors": np.stack(list(factors.values()), axis=1)} if factors else {}
    )
    with atomic(stem.with_suffix(".npz")) as draft:
        np.savez_compressed(draft, **arrays)


@dataclass(frozen=True)
class ArrayFile:
    path: Path

    def shape(self) -> tuple[int, ...]:
        with reading(self.path), self._array_stream() as stream:
            old = npy.read_magic(stream) == (1, 0)
            shape, _, dtype = npy.read_array_header_1_0(stream) if old else npy.read_array_header_2_0(stream)
        require(not dtype.hasobject, f"{self.path} holds pickled objects, which are never loaded. Save a plain array.")
        require(
            dtype == np.uint8 or dtype.kind == "f",
            f"{self.path} has type {dtype}. Save uint8 in 0..255, or floats in [0, 1].",
        )
        return shape

    def read(self, steps: int | None = None) -> NDArray[Any]:
        with reading(self.path), self._array_stream() as stream:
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
