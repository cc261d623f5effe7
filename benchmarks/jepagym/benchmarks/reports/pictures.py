"""Frames as pictures and animations."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from jepagym.envs.world import Frames

CAPTION = 16  # px
BORDER = 3
LABEL = 56  # the width of a row's name
SIDE = 128  # to which an animation's frames are enlarged
WRONG = (220, 30, 30)


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def frame_grid(rows: Sequence[Frames], most_bytes: int) -> str:
    """Each row's frames side by side, for a page to show one at a time. It is exact, unless that would be too large."""
    image = Image.fromarray(np.vstack([np.hstack(list(frames)) for frames in rows]))
    for kind, options in [("png", {}), *(("webp", {"quality": quality}) for quality in (90, 60, 20))]:
        if len(content := _saved(image, kind, **options)) <= most_bytes:
            break
    return data_url(content, kind)


def strips(rows: Mapping[str, Frames], captions: Sequence[str], side: int = 0) -> bytes:
    """A PNG of named rows of frames, under a caption for each column. Frames are enlarged to at most `side`."""
    height, width = next(iter(rows.values())).shape[1:3]
    scale = max(1, side // max(height, width))
    height = scale * height
    width = scale * width
    pitch = max(width + BORDER, LABEL)
    image = Image.new("RGB", (LABEL + pitch * len(captions), CAPTION + (height + BORDER) * len(rows)), "white")
    draw = ImageDraw.Draw(image)
    for column, caption in enumerate(captions):
        draw.text((LABEL + column * pitch, 0), caption, fill="black")
    for row, (name, frames) in enumerate(rows.items()):
        top = CAPTION + row * (height + BORDER)
        draw.text((2, top + height // 2), name, fill="black", anchor="lm")
        for column, frame in enumerate(frames):
            large = Image.fromarray(frame).resize((width, height), Image.Resampling.NEAREST)
            image.paste(large, (LABEL + column * pitch, top))
    return _saved(image, "png")


def animation(frames: Frames) -> bytes:
    return _gif([Image.fromarray(frame) for frame in frames])


def side_by_side(
    samples: Mapping[str, Frames],
    steps: Sequence[int | str],
    wrong: Sequence[bool] | None = None,
    actions: Sequence[str] | None = None,
) -> bytes:
    """A looping GIF of captioned samples. The last one is outlined at its `wrong` steps."""
    height, width = next(iter(samples.values())).shape[1:3]
    scale = max(1, SIDE // max(height, width))
    height = scale * height
    width = scale * width
    images = []
    column = max(width, 96) + 2 * BORDER
    lines = 3 if actions else 2
    below = CAPTION + height + 2 * BORDER + 2
    for place, step in enumerate(steps):
        image = Image.new("RGB", (column * len(samples), height + 2 * BORDER + lines * CAPTION), "white")
        draw = ImageDraw.Draw(image)
        if wrong and wrong[place]:
            left = column * (len(samples) - 1)
            draw.rectangle((left, CAPTION, left + width + 2 * BORDER - 1, CAPTION + height + 2 * BORDER - 1), WRONG)
            draw.text((left + BORDER, below), "wrong", fill=WRONG)
        for number, (name, frames) in enumerate(samples.items()):
            large = Image.fromarray(frames[place]).resize((width, height), Image.Resampling.NEAREST)
            image.paste(large, (number * column + BORDER, CAPTION + BORDER))
            draw.text((number * column + BORDER, 2), name, fill="black")
        draw.text((BORDER, below), step if isinstance(step, str) else f"step {step}", fill="black")
        if actions:
            draw.text((BORDER, below + CAPTION), actions[place], fill="black")
        images.append(image)
    return _gif([image.quantize(method=Image.Quantize.FASTOCTREE) for image in images])


def _gif(images: Sequence[Image.Image]) -> bytes:
    return _saved(images[0], "gif", save_all=True, append_images=images[1:], duration=400, loop=0)


def _saved(image: Image.Image, kind: str, **options: Any) -> bytes:
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()
