"""Scored images that are copies of images in an earlier split."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from jepagym.benchmarks.datasets.image_sets import ImageSet


@dataclass(frozen=True)
class Copies:
    warnings: list[str]
    same_class: int  # scored images whose copy has their label too, so that memory gets them right


def find_copies(scored: ImageSet, split: str, earlier: Mapping[str, ImageSet]) -> Copies:
    """A copy may be renamed or in another format, so pixels are compared and not files."""
    hashes = scored.pixel_hashes()
    warnings = []
    labelled: set[tuple[int, int]] = set()
    for name, images in earlier.items():
        known = images.pixel_hashes()
        labelled.update(zip(known, images.labels.tolist(), strict=True))
        places = {pixels: place for place, pixels in enumerate(known)}
        copies = [place for place, pixels in enumerate(hashes) if pixels in places]
        if copies:
            original = _name(images, places[hashes[copies[0]]])
            warnings.append(
                f"{len(copies):,} of {len(scored):,} {split} images, such as {_name(scored, copies[0])}, are also in "
                f"{name} ({original}). The scores may reward memory. Keep the splits apart."
            )
    return Copies(warnings, sum(pair in labelled for pair in zip(hashes, scored.labels.tolist(), strict=True)))


def _name(images: ImageSet, place: int) -> str:
    return os.fsdecode(images.items[place]) if images.on_disk else f"image {place}"
