"""What a format gives, and what all formats check."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from jepagym.core.errors import InputError, require
from jepagym.envs.world import Frames


class StoredEpisode(Protocol):
    @property
    def path(self) -> Path: ...

    def shape(self) -> tuple[int, ...]:
        """From the header alone, so a whole folder can be checked before any of it is loaded."""

    def read(self, steps: int | None = None) -> NDArray[Any]:
        """The first `steps` frames, or all of them."""


class Format(Protocol):
    """A module of this package."""

    def episodes(self, path: Path) -> Iterator[StoredEpisode]:
        """Those in a file or folder, or none if it is of another format."""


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


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated, damaged or of another format ({error}). Write it again.") from None
