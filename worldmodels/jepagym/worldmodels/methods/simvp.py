"""A small SimVP, after Gao et al. 2022: an encoder, a translator and a decoder, predicting a block at a time.

Nothing is recurrent. The translator sees time as channels, and the decoder also gets the encoder's first layer.
"""

import math
from collections.abc import Iterator
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from jepagym.core.actions import action_size, action_vectors
from jepagym.core.config import config
from jepagym.core.interfaces import Clip, Losses, Spec
from jepagym.core.presets import Settings
from jepagym.core.training import TrainConfig
from jepagym.worldmodels.frame_convs import Decoder, Encoder, layer, reconstruction_error
from jepagym.worldmodels.patch_maps import Patches, channels_last, mse, noise_like


@config
class SimVPConfig:
    grid: PositiveInt = Field(4, description="the encoder halves a frame until no side has more cells")
    channels: PositiveInt = Field(24, description="of the encoder's and the decoder's finer layers")
    width: PositiveInt = Field(32, description="channels of an encoded frame")
    translator_width: PositiveInt = Field(128, description="channels in which the frames are mixed")
    depth: PositiveInt = Field(3, description="the translator's layers")
    window: PositiveInt = Field(32, description="the most frames that it reads, and that it draws at once")
    noise: NonNegativeFloat = Field(
        0.3, description="std on each encoded frame in training, so that a rollout forgives its own errors"
    )
    reconstruction: NonNegativeFloat = Field(1.0, description="a remedy: the weight of drawing an encoded true frame")
    train: TrainConfig = TrainConfig(steps=1600, batch_size=16, lr=4e-3, betas=(0.9, 0.95), precision="float32")


class Inception(nn.Module):
    """A branch of short reach and one of long: the mean over the frame stands in for the paper's wide kernels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = math.ceil(width / 4)
        self.near = nn.Sequential(nn.Conv2d(width, narrow, 1), layer(nn.Conv2d(narrow, width, 3, padding=1)))
        self.far = nn.Sequential(layer(nn.Conv2d(width, 2 * width, 1)), nn.Conv2d(2 * width, width, 1))

    def forward(self, mixed: Tensor) -> Tensor:
        return mixed + self.near(mixed) + self.far(mixed.mean(dim=(2, 3), keepdim=True))


class SimVP(nn.Module):
    """A convolutional network that draws a block of frames at once, after SimVP."""

    citations = ("gao2022simvp",)
    recipes: ClassVar[dict[str, Settings]] = {"suite": {"grid": 8, "translator_width": 64}}

    def __init__(self, spec: Spec, config: SimVPConfig) -> None:
        super().__init__()
        self.spec = spec
        self.config = config
        self.window = min(spec.context, config.window)
        self.block = min(spec.block, config.window)
        self.clip_length = self.window + self.block
        inputs = self.window * config.width + (self.clip_length - 1) * action_size(spec.action_space)
        self.patches = Patches(spec.frame_shape, config.grid)
        self.encoder = Encoder(self.patches, config.channels, config.width)
        self.translator = nn.Sequential(
            layer(nn.Conv2d(inputs, config.translator_width, 1)),
            *(Inception(config.translator_width) for _ in range(config.depth)),
            nn.Conv2d(config.translator_width, self.block * config.width, 1),
        )
        self.decoder = Decoder(self.patches, config.channels, config.width)

    def before_training(self, sample: Clip) -> None:
        self.patches.fit(sample.frames)
        self.encoder.embed.fit(sample.frames)

    def forward(self, frames: Tensor, actions: Tensor | None) -> Tensor:
        """From frames `[B, window, 3, H, W]`, the next block's patches. The actions run on to the block's end."""
        encoded, first = self.encoder(self.patches(frames).flatten(0, 1))
        skip = first[self.window - 1 :: self.window]  # the last frame's
        if self.training:
            encoded = encoded + self.config.noise * noise_like(encoded)
            skip = skip + self.config.noise * noise_like(skip)
        stacked = encoded.reshape(len(frames), -1, *encoded.shape[2:])  # [B, window * width, rows, columns]
        if actions is not None:
            vectors = action_vectors(actions, self.spec.action_space)
            vectors = F.pad(vectors, (0, 0, 0, self.clip_length - 1 - vectors.shape[1]))  # the horizon may cut a block
            stacked = torch.cat([stacked, vectors.flatten(1)[..., None, None].expand(-1, -1, *stacked.shape[2:])], 1)
        future = self.translator(channels_last(stacked)).reshape(-1, *encoded.shape[1:])  # [B * block, width, ...]
        skips = skip.movedim(1, 3).repeat_interleave(self.block, dim=0).movedim(3, 1)
        return self.decoder(future, skips).unflatten(0, (-1, self.block))

    def loss(self, clip: Clip) -> Losses:
        """The squared error of the block that follows the window."""
        predicted = self(clip.frames[:, : self.window], clip.actions)
        terms = {"next_block": mse(predicted, self.patches(clip.frames[:, self.window :]))}
        if self.config.reconstruction:
            error = reconstruction_error(self.encoder, self.decoder, self.patches(clip.frames[:, :2]))
            terms["reconstruction"] = self.config.reconstruction * error
        return terms

    def rollout(self, context: Clip, horizon: int) -> Iterator[Tensor]:
        """Each predicted block joins the window, and the oldest frames leave it."""
        unread = context.frames.shape[1] - self.window
        frames = context.frames[:, unread:]
        for done in range(0, horizon, self.block):
            start = unread + done
            actions = None if context.actions is None else context.actions[:, start : start + self.clip_length - 1]
            block = self.patches.undo(self(frames, actions))
            frames = torch.cat([frames[:, self.block :], block[:, -self.window :]], dim=1)
            yield block[:, : horizon - done]
