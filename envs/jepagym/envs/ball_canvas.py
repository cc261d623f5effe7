"""Drawing balls, and reading them back from pixels. A layout is `[balls, 2]`: centres as (y, x), in reading order."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from jepagym.envs.world import Frames, Ints

PALETTE = np.array(
    [[0, 0, 0], [255, 0, 0], [0, 0, 255], [0, 255, 255], [255, 0, 255], [255, 255, 0], [255, 255, 255]], np.uint8
)
BLACK, WHITE = 0, 6
COLOURS = 5  # colour c is class c + 1

_GREEN = 7
_CORNER_CLASS = np.array([0, 2, _GREEN, 3, 1, 4, 5, 6], np.uint8)  # by the bits of red, green and blue


def classify(pixels: Frames) -> NDArray[np.uint8]:
    """The nearest class. The palette is the RGB cube's corners less green, so thresholds settle nearly every pixel."""
    bits = pixels >> 7
    classes = _CORNER_CLASS.take(bits[..., 0] * 4 + bits[..., 1] * 2 + bits[..., 2])
    green = classes == _GREEN
    if green.any():
        # The nearest of green's three neighbours (black, cyan, yellow) is the one whose channel is closest to flipping.
        r, g, b = pixels[green].T
        classes[green] = np.array([0, 3, 5])[np.argmin([g, 255 - b, 255 - r], axis=0)]
    return classes


@dataclass(frozen=True)
class BallCanvas:
    size: int
    radius: int

    @cached_property
    def disc(self) -> NDArray[np.bool_]:
        """The pixels of a ball's bounding box whose centres lie within the radius."""
        offsets = np.arange(-self.radius, self.radius) + 0.5
        return np.asarray(offsets[:, None] ** 2 + offsets**2 <= self.radius**2)

    @cached_property
    def _tints(self) -> Frames:
        """For each colour, a box whose bitwise AND turns a white ball to that colour and spares its neighbours."""
        tints = np.where(self.disc[..., None], PALETTE[1:WHITE, None, None], np.uint8(255))
        return tints.reshape(COLOURS, 2 * self.radius, -1)

    def draw(self, layouts: Ints, ball: Ints, colour: Ints) -> Frames:
        """Frames `[B, T, size, size, 3]` in which `ball` `[B, T]` has `colour` and the others are white."""
        batch, steps = ball.shape
        white = _white_balls(self, layouts.tobytes(), batch)
        frames = np.repeat(white[:, None], steps, axis=1) if steps != 1 else white[:, None].copy()
        centres = layouts[np.arange(batch)[:, None], ball].reshape(-1, 2)
        self._stamp(frames, centres, np.bitwise_and, self._tints.take(colour.ravel(), axis=0))
        return frames

    def white_balls(self, layouts: Ints) -> Frames:
        frames = np.zeros((len(layouts), self.size, self.size, 3), np.uint8)
        stamp = np.repeat(self.disc, 3, axis=1) * np.uint8(255)
        for centres in layouts.swapaxes(0, 1):
            self._stamp(frames, centres, np.bitwise_or, stamp)
        return frames

    def _stamp(self, frames: Frames, centres: Ints, combine: np.ufunc, patches: Frames) -> None:
        """Combine a patch `[box rows, box bytes]` into each frame, in place, around its centre."""
        side, places, row = 2 * self.radius, self.size - 2 * self.radius + 1, 3 * self.size
        # A view [frame, top, left, box rows] in which a box's whole row is one item, so indexing copies it in one go.
        shape, strides = (len(centres), places, places, side), (self.size * row, row, 3, row)
        boxes = np.ndarray(shape, f"V{3 * side}", frames, strides=strides)
        where = (np.arange(len(centres)), *(centres - self.radius).T)
        rows = boxes[where]
        pixels = rows.view(np.uint8).reshape(len(centres), side, 3 * side)
        combine(pixels, patches, out=pixels)
        boxes[where] = rows

    def locate(self, frames: Frames, balls: int) -> Ints:
        """The layouts of true frames `[B, size, size, 3]`. The first lit pixel is always the top of the next ball."""
        lit = frames.max(axis=-1) > 0
        rows, columns = np.nonzero(self.disc)
        layouts = np.empty((len(frames), balls, 2), np.int64)
        for ball in range(balls):
            y, x = np.divmod(lit.reshape(len(frames), -1).argmax(axis=1), self.size)
            top, left = y - rows[0], x - columns[0]
            lit[np.arange(len(frames))[:, None], top[:, None] + rows, left[:, None] + columns] = False
            layouts[:, ball] = np.stack([top, left], axis=1) + self.radius
        return layouts

    def commonest(self, layouts: Ints, frames: Frames) -> Ints:
        """The commonest class on each ball's disc, `[B, T, balls]`. Ties go to the lowest class."""
        rows, columns = np.nonzero(self.disc)
        corners = (layouts - self.radius) @ np.array([self.size, 1])
        pixels = corners[..., None] + rows * self.size + columns  # [B, balls, disc pixels]
        flat = frames.reshape(*frames.shape[:2], -1, 3)
        classes = classify(np.stack([clip.take(discs, axis=1) for clip, discs in zip(flat, pixels, strict=True)]))
        return np.asarray(np.argmax([(classes == each).sum(axis=-1) for each in range(len(PALETTE))], axis=0))


@lru_cache(maxsize=1)  # a vector environment asks for the same layouts at every step
def _white_balls(canvas: BallCanvas, layouts: bytes, batch: int) -> Frames:
    return canvas.white_balls(np.frombuffer(layouts, np.int64).reshape(batch, -1, 2))
