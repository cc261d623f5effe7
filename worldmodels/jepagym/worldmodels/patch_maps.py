"""Frames as channels-last maps of small patches. On a CPU, a convolution over three colour channels is slow."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from jepagym.core.layers import patchify, unpatchify

MOST_PATCHES = 16  # along a side, so a frame of 64 px has patches of 4


class Patches(nn.Module):
    """Cuts frames up, and takes the training frames' mean away. `grids` are a map's sizes as it is halved to `grid`."""

    mean: Tensor
    order: Tensor

    def __init__(self, frame_shape: tuple[int, int, int], grid: int) -> None:
        super().__init__()
        self.size = frame_shape[:2]
        self.side = max(2, math.ceil(max(self.size) / MOST_PATCHES))
        self.channels = 3 * self.side**2
        rows, columns = (math.ceil(length / self.side) for length in self.size)
        self.register_buffer("mean", torch.zeros(rows, columns, self.channels))
        # Where `patchify` takes each number from. Looking them up is four times as fast.
        places = torch.arange(self.mean.numel()).view(1, 3, rows * self.side, columns * self.side)
        self.register_buffer("order", patchify(places, self.side).flatten(), persistent=False)
        self.grids = [(rows, columns)]
        while len(self.grids) == 1 or max(rows, columns) > grid:
            rows = math.ceil(rows / 2)
            columns = math.ceil(columns / 2)
            self.grids.append((rows, columns))

    def fit(self, frames: Tensor) -> None:
        self.mean.copy_(self._cut(frames).mean(dim=(0, 1)))

    def forward(self, frames: Tensor) -> Tensor:
        """From `[B, T, 3, H, W]` to `[B, T, channels, rows, columns]`."""
        return self._cut(frames).sub_(self.mean).movedim(4, 2)

    def undo(self, patches: Tensor) -> Tensor:
        """Frames, clamped to [0, 1]."""
        whole = (patches.movedim(2, 4) + self.mean).clamp_(0, 1)
        return unpatchify(whole.flatten(0, 1).flatten(1, 2), self.size, self.side).unflatten(0, patches.shape[:2])

    def clamped(self, patches: Tensor) -> Tensor:
        """The patches of the frames that `undo` would give."""
        return ((patches.movedim(-3, -1) + self.mean).clamp(0, 1) - self.mean).movedim(-1, -3)

    def _cut(self, frames: Tensor) -> Tensor:
        height, width = self.size
        if height % self.side or width % self.side:
            frames = F.pad(frames, (0, -width % self.side, 0, -height % self.side))
        pixels = frames.reshape(-1, len(self.order))
        return pixels.index_select(1, self.order).view(*frames.shape[:2], *self.mean.shape)


class PatchEmbedding(nn.Conv2d):
    """A linear map of each patch. It whitens the colours, since hue varies little and would be learnt late."""

    whitening: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, kernel_size=1)
        self.register_buffer("whitening", torch.eye(3))

    def fit(self, frames: Tensor) -> None:
        variances, axes = torch.linalg.eigh(frames.movedim(2, 0).flatten(1).cov().cpu())
        floor = 0.01 * variances[-1] + 1e-4  # grey or blank frames must not amplify rounding
        self.whitening.copy_((axes * (variances + floor).rsqrt()) @ axes.T)

    def forward(self, patches: Tensor) -> Tensor:
        weight = self.whitening @ self.weight.view(self.out_channels, 3, -1)  # cheaper than on the pixels
        return F.conv2d(patches, weight.view_as(self.weight), self.bias)


def channels_last(maps: Tensor) -> Tensor:
    return maps.movedim(1, 3).contiguous().movedim(3, 1)


def mse(maps: Tensor, true: Tensor) -> Tensor:
    """Of maps `[..., channels, rows, columns]`. In that order, torch would lay the gradient out channels-first."""
    return F.mse_loss(maps.movedim(-3, -1), true.movedim(-3, -1))


def noise_like(maps: Tensor) -> Tensor:
    """`randn_like` is several times slower on channels-last maps."""
    return torch.randn(maps.movedim(1, 3).shape, device=maps.device).movedim(3, 1)
