"""Frames as pictures that can be embedded in a page."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from jepagym.envs.world import Frames


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def strip(frames: Frames) -> str:
    """Frames side by side, with a white gap after each."""
    gapped = np.pad(frames, [(0, 0), (0, 0), (0, 2), (0, 0)], constant_values=255)
    return _embedded(Image.fromarray(np.hstack(list(gapped))), "png")


def halves(frames: Frames) -> list[str]:
    return [strip(half) for half in np.array_split(frames, min(2, len(frames)))]


def animation(frames: Frames, steps: Sequence[int]) -> str:
    """A looping GIF at twice the size. Each frame is captioned with its step, which also keeps equal frames apart."""
    images = []
    for frame, step in zip(frames, steps, strict=True):
        large = frame.repeat(2, axis=0).repeat(2, axis=1)
        images.append(Image.fromarray(np.pad(large, [(0, 16), (0, 0), (0, 0)], constant_values=255)))
        ImageDraw.Draw(images[-1]).text((2, len(large) + 2), f"step {step}", fill="black")
    return _embedded(images[0], "gif", save_all=True, append_images=images[1:], duration=400, loop=0)


def _embedded(image: Image.Image, kind: str, **options: Any) -> str:
    content = io.BytesIO()
    image.save(content, kind, **options)
    return data_url(content.getvalue(), kind)
