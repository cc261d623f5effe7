"""Image files, as a person would see them."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from jepagym.core.errors import InputError
from jepagym.core.files import is_litter

SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not is_litter(path)


def images_under(folder: Path) -> list[Path]:
    """Every image at any depth, in a fixed order. Hidden files and folders are passed over."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_litter(Path(name))]
        found += filter(is_image, (Path(parent, name) for name in names))
    return sorted(found)


def subfolders(folder: Path) -> dict[str, Path]:
    return {path.name: path for path in sorted(folder.iterdir()) if path.is_dir() and not is_litter(path)}


def open_image(path: Path | str, upright: bool = True, at_least: int | None = None) -> Image.Image:
    """Decode a file, whatever its name says it is. `at_least` lets a large JPEG decode at a smaller size."""
    try:
        with Image.open(path) as image:
            if at_least is not None:
                image.draft(None, (at_least, at_least))
            image.load()
            return ImageOps.exif_transpose(image) if upright else image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is truncated or not an image ({error}). Replace or remove it.") from None


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip and not scale
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:  # on white, as a viewer shows it: the colour under a clear pixel is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def text_lines(path: Path) -> list[list[str]]:
    """The words of each line of a list file that isn't blank or a comment."""
    try:
        lines = [line.split() for line in path.read_text("utf-8-sig").splitlines()]
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} can't be read as UTF-8 text ({error}). Restore it.") from None
    return [words for words in lines if words and not words[0].startswith("#")]
