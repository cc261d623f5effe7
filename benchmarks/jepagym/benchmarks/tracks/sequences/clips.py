"""The training clips of a world: frames drawn on demand, and tokens encoded once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from jepagym.core.digests import digests, distinct
from jepagym.core.interfaces import Tokenizer, Tokens
from jepagym.core.layers import as_tensor
from jepagym.envs.world import Frames, Ints, Split, World


def at_once(count: int, frame_shape: tuple[int, ...]) -> int:
    """`count` for frames of 64x64, and fewer for larger ones, so that memory stays about the same."""
    return max(1, min(count, count * 64**2 // (frame_shape[0] * frame_shape[1])))


@torch.no_grad()
def encode(tokenizer: Tokenizer, frames: Frames, device: torch.device) -> Tokens:
    """Tokens for frames `[..., H, W, 3]`, with the same leading axes."""
    flat = frames.reshape(-1, *frames.shape[-3:])
    size = at_once(128, flat.shape[1:])
    parts = [tokenizer.encode(as_tensor(flat[at : at + size], device)) for at in range(0, len(flat), size)]
    return concatenate(parts).map(lambda tensor: tensor.unflatten(0, frames.shape[:-3]))


def concatenate(parts: list[Tokens]) -> Tokens:
    indices = None if parts[0].indices is None else torch.cat([part.as_form("indices") for part in parts])
    return Tokens(torch.cat([part.vectors for part in parts]).float(), indices)


class Clips:
    """A place is a frame's number among all the clips' frames. Random ones come from torch's global generator."""

    def __init__(self, world: World, split: Split, count: int) -> None:
        self.world, self.length = world, world.context + world.block
        self.episodes = world.episodes(split, np.arange(count))

    def random_places(self, count: int) -> Ints:
        return torch.randint(len(self.episodes) * self.length, (count,)).numpy()

    def locate(self, places: Ints) -> tuple[Ints, Ints]:
        """The episodes, and the times `[N, 1]`."""
        numbers, times = np.divmod(places, self.length)
        return self.episodes[numbers], times[:, None]

    def frames(self, places: Ints) -> Frames:
        return self.world.frames(*self.locate(places))[:, 0]

    @cached_property
    def distinct(self) -> tuple[Ints, Ints]:
        """The places of the distinct frames, and for each place which of those it shows."""
        size = at_once(32, self.world.frame_shape)
        batches = (self.episodes[first : first + size] for first in range(0, len(self.episodes), size))
        clips = (self.world.clip(episodes, 0, self.length) for episodes in batches)
        return distinct([key for clip in clips for key in digests(clip.reshape(-1, *self.world.frame_shape))])


@dataclass(frozen=True)
class TokenCache:
    """The tokens of the clips' distinct frames. They are encoded on first use, so a finished run never pays for it."""

    clips: Clips
    tokenizer: Tokenizer
    device: torch.device

    @cached_property
    def table(self) -> Tokens:
        places, size = self.clips.distinct[0], at_once(1024, self.clips.world.frame_shape)
        parts = (self.clips.frames(places[first : first + size]) for first in range(0, len(places), size))
        with torch.random.fork_rng(devices=[]):  # first use falls inside a training step, whose draws must not shift
            return concatenate([encode(self.tokenizer, frames, self.device).map(Tensor.cpu) for frames in parts])

    def at(self, places: Ints) -> Tokens:
        return self.table[torch.from_numpy(self.clips.distinct[1][places])].map(lambda tensor: tensor.to(self.device))

    def random_clips(self, count: int) -> Tokens:
        starts = self.clips.length * torch.randint(len(self.clips.episodes), (count, 1)).numpy()
        return self.at(starts + np.arange(self.clips.length))
