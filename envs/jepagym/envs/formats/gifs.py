"""An episode as an animated GIF."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from jepagym.core.errors import require
from jepagym.envs.formats.base import Reading, StoredEpisode, readable
from jepagym.envs.formats.pictures import opaque

TRAILER = b";"


def episodes(path: Path, reading: Reading) -> Iterator["Gif"]:
    if path.suffix.lower() == ".gif" and not path.is_dir():
        yield Gif(path)


class Gif(StoredEpisode):
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def lossy(self) -> str:
        return "GIF's 256 colours"

    def shape(self) -> tuple[int, ...]:
        with readable(self.path), Image.open(self.path, formats=["GIF"]) as image:
            return sum(self._repeats), image.height, image.width, 3

    def pages(self) -> Iterator[NDArray[Any]]:
        with readable(self.path), Image.open(self.path, formats=["GIF"]) as image:
            for frame, count in zip(ImageSequence.Iterator(image), self._repeats, strict=True):
                yield np.repeat(opaque(frame, self.name)[None], count, axis=0)

    @cached_property
    def _repeats(self) -> list[int]:
        """Writers merge equal frames into one that is shown longer, which is undone where all times are multiples."""
        with readable(self.path, IndexError), Image.open(self.path, formats=["GIF"]) as image:
            times = [int(frame.info.get("duration", 0)) for frame in ImageSequence.Iterator(image)]
        whole = self.path.read_bytes().rstrip(b"\0").endswith(TRAILER)
        require(whole, f"{self.path} is truncated: it lacks a GIF's last byte. Write it again.")
        if min(times) == 0 or any(time % min(times) for time in times):
            return [1] * len(times)
        return [time // min(times) for time in times]
