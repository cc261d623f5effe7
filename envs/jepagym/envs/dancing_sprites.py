"""Dancing-Sprites-Pattern: one sprite that stays put while its colour follows a pattern."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import permutations, product

import numpy as np
from numpy.typing import NDArray

from jepagym.core.errors import require_whole
from jepagym.envs.splits import check_split, cut, draws
from jepagym.envs.sprite_canvas import SHAPE_NAMES, all_frames
from jepagym.envs.world import SPLITS, DrawingWorld, Frames, Ints, Rule, Split

PATTERNS = ("linear", "repeat_2", "zigzag_3", "repeat_3")
_PATTERN, _SHAPE, _POSITION, _PERIOD, _WORD = range(5)  # an episode's columns; the word takes the rest


@dataclass(frozen=True)
class DancingSprites(DrawingWorld):
    """The colour hops round the hue circle (linear), or loops `a b`, `a b c b` or `a b c`."""

    colours: int = 7
    shapes: int = 4
    positions: int = 4
    size: int = 64

    def __post_init__(self) -> None:
        require_whole("colours", self.colours, 4, 12)
        require_whole("shapes", self.shapes, 1, len(SHAPE_NAMES))
        require_whole("positions", self.positions, 1, 16)
        require_whole("size", self.size, 32, 128)
        _triples(self.colours, self.shapes, self.positions)  # fails now if there are too few to split

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 3

    @property
    def context(self) -> int:
        return 4

    @property
    def horizon(self) -> int:
        return 200

    @property
    def factors(self) -> Mapping[str, int]:
        return {"colour": self.colours, "shape": self.shapes, "position": self.positions}

    def episodes(self, split: Split, numbers: Ints) -> Ints:
        triples = _triples(self.colours, self.shapes, self.positions)[check_split(split)]
        pattern, pick, phase = draws(f"dancing_sprites/{split}", numbers, 3).T
        episodes = np.empty((len(numbers), _WORD + self.colours), np.int64)
        for index, group in enumerate(triples):
            chosen = pattern % len(triples) == index
            episodes[chosen] = group[pick[chosen] % len(group)]
        times = (phase % episodes[:, _PERIOD])[:, None] + np.arange(self.colours)
        episodes[:, _WORD:] = self._colours(episodes, times)
        return episodes

    def events(self, episodes: Ints, times: Ints) -> Ints:
        events = np.empty((*times.shape, 3), np.int64)
        events[..., 0] = self._colours(episodes, times)
        events[..., 1:] = episodes[:, None, _SHAPE : _POSITION + 1]
        return events

    def frames(self, episodes: Ints, times: Ints) -> Frames:
        return self._show(self.events(episodes, times))

    def read(self, episodes: Ints, frames: Frames) -> Ints:
        return self._nearest(frames)

    def draw(self, context: Frames, factors: Ints) -> Frames:
        return self._show(factors)

    def rules(self) -> Mapping[str, Rule]:
        return {"oracle": self._oracle, **super().rules()}

    def patterns(self, episodes: Ints) -> list[str]:
        return [PATTERNS[pattern] for pattern in episodes[:, _PATTERN]]

    def periods(self, episodes: Ints) -> Ints:
        return episodes[:, _PERIOD]

    def _colours(self, episodes: Ints, times: Ints) -> Ints:
        return episodes[np.arange(len(episodes))[:, None], _WORD + times % episodes[:, _PERIOD, None]]

    @cached_property
    def _table(self) -> Frames:
        return all_frames(self.colours, self.shapes, self.positions, self.size)

    @cached_property
    def _templates(self) -> list[tuple[slice, slice, NDArray[np.float64]]]:
        """For each position: the rows and columns that its sprites light, and what is there, `[pixels, sprites]`."""
        templates = []
        for position in range(self.positions):
            sprites = self._table[position :: self.positions]
            rows, columns = (slice(lit.min(), lit.max() + 1) for lit in np.nonzero(sprites.any(axis=(0, 3))))
            templates.append((rows, columns, sprites[:, rows, columns].reshape(len(sprites), -1).T.astype(np.float64)))
        return templates

    @cached_property
    def _half_norms(self) -> NDArray[np.float64]:
        return np.stack([(sprites**2).sum(axis=0) / 2 for *_, sprites in self._templates], axis=-1)

    def _show(self, factors: Ints) -> Frames:
        return self._table.take(factors @ np.array([self.shapes * self.positions, self.positions, 1]), axis=0)

    def _nearest(self, frames: Frames) -> Ints:
        """The factors of the frame at the least squared distance. In float64 these integer sums are exact."""
        products = [
            frames[:, :, rows, columns].astype(np.float64).reshape(-1, len(sprites)) @ sprites
            for rows, columns, sprites in self._templates
        ]
        nearest = (self._half_norms - np.stack(products, axis=-1)).reshape(*frames.shape[:2], -1).argmin(axis=-1)
        return np.stack(np.unravel_index(nearest, tuple(self.factors.values())), axis=-1)

    def _oracle(self, context: Frames, times: Ints) -> Frames:
        seen = self._nearest(context)
        a, b, c, d = seen[..., 0].T[..., None]  # each [B, 1]
        looped = np.take_along_axis(seen[..., 0], times % np.where(d == a, 3, 4), axis=1)
        linear = (a != c) & (a != d) & (b != d)
        factors = np.repeat(seen[:, :1], len(times), axis=1)
        factors[..., 0] = np.where(linear, (a + (b - a) * times) % self.colours, looped)
        return self._show(factors)


def _colour_cycles(colours: int) -> list[list[tuple[int, ...]]]:
    """For each pattern, its colour cycles, each written from its first rotation in dictionary order."""
    hues = range(colours)
    words: list[list[tuple[int, ...]]] = [
        [tuple(dict.fromkeys((start + hop * t) % colours for t in hues)) for start in hues for hop in hues[1:]],
        list(permutations(hues, 2)),
        [(a, b, c, b) for a, b, c in permutations(hues, 3)],
        list(permutations(hues, 3)),
    ]
    return [sorted({min(word[t:] + word[:t] for t in range(len(word))) for word in group}) for group in words]


@cache
def _triples(colours: int, shapes: int, positions: int) -> dict[Split, list[Ints]]:
    """For each split and pattern, an episode for each of its (colour cycle, shape, position) triples."""
    triples: dict[Split, list[Ints]] = {split: [] for split in SPLITS}
    for pattern, cycles in enumerate(_colour_cycles(colours)):
        # Cut within each cycle: one cut over all triples would leave some linear hops out of a split.
        cuts = {cycle: cut(product(range(shapes), range(positions)), "dancing_sprites", cycle) for cycle in cycles}
        for split in SPLITS:
            rows = [
                (pattern, *pair, len(cycle), *(cycle * colours)[:colours])
                for cycle in cycles
                for pair in cuts[cycle][split]
            ]
            triples[split].append(np.array(rows))
    return triples
