"""A network of your own, with its own loss: `jepagym run --track blinking_ball --method method:BlockNet`."""

import torch
import torch.nn.functional as F
from torch import nn

from jepagym.core.interfaces import Clip, Spec


class BlockNet(nn.Module):
    """From the context, stacked as channels, the next block of frames."""

    def __init__(self, spec: Spec, width: int = 64):
        super().__init__()
        self.context = spec.context
        self.block = spec.block
        self.read = nn.Sequential(nn.Conv2d(3 * spec.context, width, 16, stride=16), nn.GroupNorm(1, width))
        self.mix = nn.Sequential(nn.Conv2d(width, width, 5, padding=2), nn.GELU(), nn.Conv2d(width, width, 1))
        self.draw = nn.ConvTranspose2d(width, 3 * spec.block, 16, stride=16)

    def forward(self, frames):  # [batch, context, 3, height, width] -> logits [batch, block, 3, height, width]
        cells = self.read(frames.flatten(1, 2))
        return self.draw(cells + self.mix(cells)).unflatten(1, (-1, 3))

    def loss(self, clip: Clip):
        context = clip.frames[:, : self.context]
        future = clip.frames[:, self.context :]
        return F.binary_cross_entropy_with_logits(self(context), future)

    def rollout(self, context: Clip, horizon: int):
        frames = context.frames
        for done in range(0, horizon, self.block):
            block = self(frames).sigmoid()
            frames = torch.cat([frames, block], dim=1)[:, -self.context :]
            yield block[:, : horizon - done]
