"""Episodes that were played in a simulator, as a `World` from which models learn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import xxhash
from gymnasium import Space
from numpy.typing import NDArray

from jepagym.core.errors import require
from jepagym.envs.simulator import Instance, Replay, Screens, Simulator, open_loop
from jepagym.envs.world import SPLITS, Flags, Frames, Ints, Split, World

GOLDEN = 2_654_435_769  # 2**32 over the golden ratio. Its multiples spread evenly, however many are taken
ROOM = 4  # where every true episode ends by itself, an imagined one may last this many times as long as any
_SPLIT, _PLACE = range(2)  # an episode's columns


@dataclass(frozen=True)
class Stream:
    """Episodes one after another, as under Gymnasium's next-step autoreset. A *place* is a frame's number in it.

    Each frame has the step that leaves it. An episode's last frame leads to the next one's first, by a step whose
    action is ignored, and which earns nothing.
    """

    screens: Screens
    actions: NDArray[Any]
    rewards: NDArray[np.float32]
    ends: Flags
    seeds: Ints  # of each episode
    lengths: Ints  # its steps

    @classmethod
    def of(cls, replays: Sequence[Replay]) -> Self:
        plays = [replay.play for replay in replays]
        return cls(
            np.concatenate([replay.screens for replay in replays]),
            np.concatenate([actions for play in plays for actions in (play.actions, play.actions[-1:])]),
            np.concatenate([np.append(replay.rewards, 0) for replay in replays]).astype(np.float32),
            np.concatenate([np.append(replay.ends, False) for replay in replays]),
            np.array([play.seed for play in plays]),
            np.array([len(play.actions) for play in plays]),
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})

    def arrays(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def firsts(self) -> Ints:
        """The place of each episode's first frame."""
        return np.cumsum(self.lengths + 1) - self.lengths - 1

    @cached_property
    def numbers(self) -> Ints:
        """The episode of each place."""
        return np.arange(len(self.lengths)).repeat(self.lengths + 1)

    @cached_property
    def has_step(self) -> Flags:
        """False at an episode's last frame."""
        return np.diff(self.numbers, append=-1) == 0

    @cached_property
    def truncated(self) -> Flags:
        """For each episode."""
        return ~self.ends[self.firsts + self.lengths - 1]

    @cached_property
    def frames_before(self) -> Ints:
        """For each place, how many a clip may hold before it. Truncation is no end, and so no clip spans one."""
        breaks = np.append(0, self.firsts[1:][self.truncated[:-1]])
        places = np.arange(len(self.ends))
        return places - breaks[np.searchsorted(breaks, places, side="right") - 1]

    @cached_property
    def digest(self) -> str:
        digest = xxhash.xxh3_64()
        for array in self.arrays().values():
            digest.update(np.ascontiguousarray(array).view(np.uint8).data)
        return digest.hexdigest()

    def restore(self, instance: Instance, place: int) -> None:
        """Bring `instance` to that frame, by replaying its episode from the start."""
        number = self.numbers[place]
        open_loop(instance, int(self.seeds[number]), self.actions[self.firsts[number] : place], with_screens=False)


class PlayWorld(World):
    """An episode of this world is a split, and the place in its stream at which a clip starts."""

    block = 1
    has_rewards = True

    def __init__(self, simulator: Simulator, context: int, stream_of: Callable[[Split], Stream]) -> None:
        """`stream_of` may be slow. It is called once for each split, when that is first needed."""
        self.simulator = simulator
        self.stream = cache(stream_of)
        self._context = context
        self._clip_places = cache(self._find_clip_places)  # a data loader asks for one clip at a time

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        return self.simulator.frame_shape

    @property
    def context(self) -> int:
        return self._context

    @property
    def horizon(self) -> int:
        """The steps after which an imagined episode is truncated: where true ones are, whatever limit is stated."""
        stream = self.stream("train")
        if stream.truncated.any():
            return int(stream.lengths[stream.truncated].max())
        return min(self.simulator.max_steps, ROOM * int(stream.lengths.max()))

    @property
    def action_space(self) -> Space[Any]:
        return self.simulator.action_space

    def episodes(self, split: Split, numbers: Ints) -> Ints:
        return self.clips(split, numbers, self.context + 2)

    def training_episodes(self, numbers: Ints, length: int) -> Ints:
        return self.clips("train", numbers, length)

    def clips(self, split: Split, numbers: Ints, length: int) -> Ints:
        """The first n of them are spread evenly over the stream."""
        places = self._clip_places(split, length)
        return self._rows(split, places[numbers * GOLDEN % 2**32 * len(places) >> 32])

    def contexts(self, split: Split, places: Ints) -> Ints:
        """The episodes whose contexts end at these places."""
        return self._rows(split, places - self.context + 1)

    def starts(self, split: Split) -> Ints:
        """The places from which a model can go on: each has a whole context, and a true step after it."""
        stream = self.stream(split)
        return np.flatnonzero(stream.has_step & (stream.frames_before >= self.context - 1))

    def first_starts(self, split: Split) -> Ints:
        """Of those, each episode's earliest. That is its first frame, unless the episode before it was truncated."""
        starts = self.starts(split)
        return starts[np.diff(self.stream(split).numbers[starts], prepend=-1) > 0]

    def last_of_context(self, episodes: Ints) -> tuple[Stream, Ints]:
        """Undo `contexts`."""
        return self.stream(SPLITS[episodes[0, _SPLIT]]), episodes[:, _PLACE] + self.context - 1

    def frames(self, episodes: Ints, times: Ints) -> Frames:
        return self.simulator.draw(self._at("screens", episodes, times))

    def actions(self, episodes: Ints, times: Ints) -> NDArray[Any]:
        return self._at("actions", episodes, times)

    def rewards(self, episodes: Ints, times: Ints) -> NDArray[np.float32]:
        return self._at("rewards", episodes, times)

    def ends(self, episodes: Ints, times: Ints) -> Flags:
        return self._at("ends", episodes, times)

    def fingerprint(self, episodes: Ints) -> str:
        stream, _ = self.last_of_context(episodes)
        return xxhash.xxh3_64_hexdigest(f"{stream.digest} {super().fingerprint(episodes)}".encode())

    def _find_clip_places(self, split: Split, length: int) -> Ints:
        """Those at which a clip of that length can start."""
        before = self.stream(split).frames_before
        lasts = np.flatnonzero(before >= length - 1)
        require(
            len(lasts),
            f"A clip has {length} frames, and the episodes of {self.simulator.name} are truncated after {before.max()} "
            "steps. Lower the model's clip_length, or world.context.",
        )
        return lasts - length + 1

    def _rows(self, split: Split, places: Ints) -> Ints:
        return np.stack([np.full(len(places), SPLITS.index(split)), places], axis=1)

    def _at(self, column: str, episodes: Ints, times: Ints) -> NDArray[Any]:
        stream, _ = self.last_of_context(episodes)
        return getattr(stream, column).take(episodes[:, _PLACE, None] + times, axis=0, mode="clip")
