"""The `convlstm` of 4ef42d3, which read and drew each of 4x4 patches through one linear map."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from jepagym.core.actions import action_size, action_vectors
from jepagym.core.config import config
from jepagym.core.interfaces import Clip, Losses, Spec
from jepagym.core.training import TrainConfig
from jepagym.worldmodels.methods.convlstm import Cell, Memory


@config
class ConvLSTMConfig:
    """A stored run gives every value."""

    grid: PositiveInt = 4
    width: PositiveInt = 32
    depth: PositiveInt = 1
    coarse_width: PositiveInt = 128
    blocks: PositiveInt = 2
    noise: NonNegativeFloat = 0.3
    train: TrainConfig = TrainConfig()


class ConvLSTM(nn.Module):
    mean: Tensor

    def __init__(self, spec: Spec, config: ConvLSTMConfig) -> None:
        super().__init__()
        height, width, _ = spec.frame_shape
        channels = config.width
        self.spec = spec
        self.config = config
        self.clip_length = spec.context + config.blocks * spec.block
        self.patch = math.ceil(height / config.grid), math.ceil(width / config.grid)
        self.register_buffer("mean", torch.zeros(3, height, width))
        self.encoder = nn.Sequential(nn.Conv2d(3, channels, self.patch, self.patch), nn.GroupNorm(1, channels))
        inputs = channels + action_size(spec.action_space)
        self.coarse = Cell(inputs, config.coarse_width, kernel=1)
        self.broadcast = nn.Conv2d(config.coarse_width, inputs, 1)
        self.cells = nn.ModuleList(Cell(size, channels) for size in [inputs] + [channels] * (config.depth - 1))
        self.decoder = nn.Linear(channels, 3 * math.prod(self.patch))

    def loss(self, clip: Clip) -> Losses:
        raise NotImplementedError("An earlier network only predicts.")  # a method must have a loss

    def rollout(self, context: Clip, horizon: int) -> Iterator[Tensor]:
        """Each predicted frame is the next input, and the memories last for the whole rollout."""
        features = self.features(context.frames)
        last = context.frames.shape[1] - 1
        memories = self.blank(features)
        for time in range(last):
            memories = self.advance(memories, features[:, time], context.actions, time)
        for time in range(last, last + horizon):
            memories = self.advance(memories, features[:, -1], context.actions, time)
            frame = self.draw(memories[-1][0][:, None]).clamp(0, 1)
            features = self.features(frame)
            yield frame

    def blank(self, features: Tensor) -> list[Memory]:
        coarse = features.new_zeros(len(features), self.config.coarse_width, 1, 1)
        fine = torch.zeros_like(features[:, 0])
        return [(coarse, coarse)] + [(fine, fine)] * len(self.cells)

    def advance(self, memories: list[Memory], inputs: Tensor, actions: Tensor | None, time: int) -> list[Memory]:
        """Show the layers the features of the frame at `time`, and at every patch the action that follows it."""
        if actions is not None:
            action = action_vectors(actions[:, time], self.spec.action_space)
            inputs = torch.cat([inputs, action[..., None, None].expand(-1, -1, *inputs.shape[2:])], dim=1)
        updated = [self.coarse(inputs.mean(dim=(2, 3), keepdim=True), memories[0])]
        inputs = inputs + self.broadcast(updated[0][0])
        for cell, memory in zip(self.cells, memories[1:], strict=True):
            updated.append(cell(inputs, memory))
            inputs = updated[-1][0]
        return updated

    def features(self, frames: Tensor) -> Tensor:
        """From `[B, T, 3, H, W]` to `[B, T, width, grid, grid]`."""
        pixels = (frames - self.mean).flatten(0, 1)
        below, beside = (self.config.grid * self.patch[axis] - pixels.shape[2 + axis] for axis in (0, 1))
        if below or beside:
            pixels = F.pad(pixels, (0, beside, 0, below))
        return self.encoder(pixels).unflatten(0, frames.shape[:2])

    def draw(self, hidden: Tensor) -> Tensor:
        """From the last layer's hidden states `[B, T, width, grid, grid]` to frames `[B, T, 3, H, W]`."""
        patches = self.decoder(hidden.movedim(2, 4)).unflatten(4, (3, *self.patch))  # [B, T, row, column, 3, y, x]
        pixels = patches.permute(0, 1, 4, 2, 5, 3, 6).flatten(5, 6).flatten(3, 4)
        return pixels[..., : self.mean.shape[1], : self.mean.shape[2]] + self.mean
