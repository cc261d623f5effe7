"""Drawing Spriteworld's shapes. Its own renderer fails on current Pillow and NumPy, so only its geometry is used."""

import colorsys
import math
from functools import cache

import numpy as np
from PIL import Image, ImageDraw
from spriteworld.constants import SHAPES

from jepagym.envs.world import Frames

SHAPE_NAMES = ("star_5", "square", "circle", "triangle", "pentagon", "spoke_4", "star_4", "hexagon", "star_6")
ANTI_ALIASING = 5


def draw_sprite(shape: str, centre: tuple[float, float], scale: float, hue: float, size: int) -> Frames:
    """One frame. The centre is (x, y) in [0, 1], from the bottom left as in Spriteworld."""
    large = ANTI_ALIASING * size
    vertices = (SHAPES[shape] * scale + centre) * large
    fill = tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 1, 1))
    canvas = Image.new("RGB", (large, large))
    # Rounded, so that the last bit of a platform's sine can't move a vertex across a pixel's edge.
    ImageDraw.Draw(canvas).polygon(vertices.round(6).ravel().tolist(), fill=fill)
    return np.asarray(canvas.resize((size, size), Image.Resampling.LANCZOS))[::-1]


@cache
def all_frames(colours: int, shapes: int, positions: int, size: int) -> Frames:
    """Every possible frame, `[colours * shapes * positions, size, size, 3]`, with the position varying fastest."""
    columns = math.ceil(math.sqrt(positions))
    centres = [((cell % columns + 0.5) / columns, 1 - (cell // columns + 0.5) / columns) for cell in range(positions)]
    frames = np.stack(
        [
            draw_sprite(shape, centre, 0.5 / max(columns, 2), colour / colours, size)
            for colour in range(colours)
            for shape in SHAPE_NAMES[:shapes]
            for centre in centres
        ]
    )
    frames.flags.writeable = False
    return frames
