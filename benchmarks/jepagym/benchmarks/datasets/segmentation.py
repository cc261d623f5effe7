"""Images with object masks: Oxford-IIIT Pet, PASCAL VOC, or a folder with `images` and `masks`."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jepagym.benchmarks.datasets.images import (
    files_under,
    images_under,
    is_image,
    open_image,
    open_rgb,
    subfolders,
    text_lines,
)
from jepagym.core.console import note
from jepagym.core.errors import InputError, require
from jepagym.core.files import passed_over
from jepagym.envs.splits import stable_hash

Pixels = NDArray[np.bool_]
Regions = Callable[[Image.Image], tuple[Pixels, Pixels]]

VOC_LEAST_COVER = 0.15
VOID = 255


@dataclass(frozen=True)
class Segmented:
    """Pixels that are neither object nor background are borders, or other objects."""

    image: Image.Image
    object: Pixels
    background: Pixels


@dataclass(frozen=True)
class Pair:
    name: str
    image: Path
    mask: Path
    regions: Regions
    upright: bool = False  # the public sets' masks match the stored pixels, whatever EXIF says

    def load(self) -> Segmented:
        image, mask = open_rgb(self.image, self.upright), open_image(self.mask, self.upright)
        require(
            image.size == mask.size,
            f"{self.mask} is {mask.width}x{mask.height}, but {self.image} is {image.width}x{image.height}. "
            "Save each mask at its image's size.",
        )
        return Segmented(image, *self.regions(mask))


def find_pairs(root: Path, split: str) -> tuple[str, list[Pair]]:
    """The layout's name, and its pairs in the order in which they are used."""
    require(root.is_dir(), f"--data {root} is not a folder. Check the path.")
    for folder in (root, root / "oxford-iiit-pet"):
        if (folder / "annotations" / "trimaps").is_dir():
            return "Oxford-IIIT Pet", _pet(folder, "test.txt" if split == "test" else "trainval.txt")
    for folder in (root, root / "VOC2012", root / "VOCdevkit" / "VOC2012"):
        if (folder / "SegmentationClass").is_dir():
            return "VOC 2012", _voc(folder, "val.txt" if split == "test" else "train.txt")
    folders = {name.lower(): path for name, path in subfolders(root).items()}
    if {"images", "masks"} <= folders.keys():
        return "a folder of images and masks", _own(folders["images"], folders["masks"])
    raise InputError(
        f"{root} is not Oxford-IIIT Pet (annotations/trimaps), VOC (SegmentationClass), "
        "or a folder with `images` and `masks` of the same names. Arrange it as one of those."
    )


def _pet(root: Path, listing: str) -> list[Pair]:
    species: dict[str, list[str]] = {}
    for name, *fields in sorted(text_lines(root / "annotations" / listing), key=lambda words: stable_hash(words[0])):
        species.setdefault("".join(fields[1:2]), []).append(name)
    # Cats and dogs take turns, so any number of images is balanced while both last.
    turns = itertools.zip_longest(*(species[key] for key in sorted(species)))
    return [
        Pair(name, root / "images" / f"{name}.jpg", root / "annotations" / "trimaps" / f"{name}.png", _trimap)
        for name in dict.fromkeys(filter(None, itertools.chain(*turns)))
    ]


def _voc(root: Path, listing: str) -> list[Pair]:
    return [
        Pair(name, root / "JPEGImages" / f"{name}.jpg", root / "SegmentationClass" / f"{name}.png", _largest_class)
        for name in sorted({words[0] for words in text_lines(root / "ImageSets" / "Segmentation" / listing)})
    ]


def _own(images: Path, masks: Path) -> list[Pair]:
    found = [_by_stem(folder) for folder in (images, masks)]
    for stem in sorted(found[0].keys() - found[1].keys())[:1]:
        raise InputError(f"{found[0][stem]} has no mask of the same name in {masks}. Add it, or remove the image.")
    for warning in passed_over(itertools.filterfalse(is_image, files_under(images)), "Save each as PNG or JPEG."):
        note(warning)
    return [Pair(stem, path, found[1][stem], _binary, upright=True) for stem, path in found[0].items()]


def _by_stem(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in images_under(folder):
        other = found.setdefault(path.relative_to(folder).with_suffix("").as_posix(), path)
        require(other is path, f"{other} and {path} have the same name. Keep one.")
    return found


def _trimap(mask: Image.Image) -> tuple[Pixels, Pixels]:
    return np.asarray(mask) == 1, np.asarray(mask) == 2


def _largest_class(mask: Image.Image) -> tuple[Pixels, Pixels]:
    classes = np.asarray(mask)
    largest = classes == 1 + np.bincount(classes.ravel(), minlength=VOID)[1:VOID].argmax()
    return largest & (largest.mean() > VOC_LEAST_COVER), classes == 0


def _binary(mask: Image.Image) -> tuple[Pixels, Pixels]:
    """Zero is background. In a label map all else is object; in a painted mask, what is over half as bright as any."""
    if mask.mode == "F" and np.asarray(mask).max() <= 1:
        mask = Image.fromarray(np.asarray(mask) * 255)
    if mask.mode in ("P", "F") or mask.mode.startswith("I"):
        values = np.asarray(mask)
    else:  # a clear pixel is background, whatever its colour
        colours = np.asarray(mask.convert("RGBA")).astype(np.uint16)
        values = colours[..., 3] if colours[..., 3].min() == 0 else colours[..., :3].max(axis=-1)
    lit = values > (0 if mask.mode == "P" or values.max() < 128 else values.max() // 2)
    return lit, ~lit
