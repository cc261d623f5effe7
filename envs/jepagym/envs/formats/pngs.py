"""An episode as a folder of numbered PNG files."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jepagym.core.csv_text import csv_text
from jepagym.core.errors import require
from jepagym.core.files import atomic, is_litter
from jepagym.envs.formats.base import reading
from jepagym.envs.world import Frames


def episodes(path: Path) -> Iterator["PngFolder"]:
    if path.is_dir():
        yield PngFolder(path)


def write_pngs(stem: Path, frames: Frames, factors: Mapping[str, NDArray[Any]]) -> None:
    with atomic(stem) as draft:
        draft.mkdir()
        for time, frame in enumerate(frames):
            Image.fromarray(frame).save(draft / f"{time:05d}.png")
        if factors:
            (draft / "factors.csv").write_text(csv_text([list(factors), *zip(*factors.values(), strict=True)]))


@dataclass(frozen=True)
class PngFolder:
    path: Path

    def shape(self) -> tuple[int, ...]:
        pngs = self._pngs()
        return len(pngs), *_png_shape(pngs[0])

    def read(self, steps: int | None = None) -> NDArray[Any]:
        pngs = self._pngs()
        shape = _png_shape(pngs[0])
        return np.stack([_read_png(path, shape) for path in pngs[:steps]])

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


def _png_shape(path: Path) -> tuple[int, int, int]:
    with reading(path), Image.open(path) as image:
        return image.height, image.width, 3


def _read_png(path: Path, shape: tuple[int, ...]) -> Frames:
    with reading(path), Image.open(path) as image:
        require(
            image.size[::-1] == shape[:2], f"{path} is {image.width}x{image.height}, unlike the first frame. Resize it."
        )
        require(not image.mode.startswith("I"), f"{path} is 16-bit greyscale. Save 8-bit RGB.")
        if not image.has_transparency_data:
            return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
        pixels = np.asarray(image.convert("RGBA"))
    require((pixels[..., 3] == 255).all(), f"{path} has transparent pixels, whose colour is ambiguous. Save RGB.")
    return pixels[..., :3]
