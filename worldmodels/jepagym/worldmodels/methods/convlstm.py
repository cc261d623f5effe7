"""A small ConvLSTM, after Shi et al. 2015: stacked LSTMs whose gates are convolutions, predicting a frame at a time.

It trains with scheduled sampling, as in OpenSTL. Below the stack is a layer of ours with a single cell, which sees the
whole frame pooled, and so learns what happens apart from where.
"""

from collections.abc import Iterator

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from jepagym.core.actions import action_size, action_vectors
from jepagym.core.config import Share, config
from jepagym.core.interfaces import Clip, Losses, Spec
from jepagym.core.training import TrainConfig
from jepagym.worldmodels.frame_convs import Decoder, Encoder, RunningStandardise, pooled, reconstruction_error
from jepagym.worldmodels.patch_maps import Patches, channels_last, mse, noise_like

Memory = tuple[Tensor, Tensor]  # a layer's hidden state and cell state, each [B, channels, rows, columns]
Encoded = tuple[Tensor, Tensor]  # a frame's coarse map, and that of the encoder's first layer


@config
class ConvLSTMConfig:
    grid: PositiveInt = Field(8, description="the encoder halves a frame until no side has more cells")
    channels: PositiveInt = Field(32, description="of the encoder's and the decoder's finer layers")
    width: PositiveInt = Field(16, description="channels of an encoded frame, and of each layer on the grid")
    depth: PositiveInt = Field(2, description="layers on the grid, after the coarse one")
    coarse_width: PositiveInt = Field(128, description="channels of the coarse layer")
    window: PositiveInt = Field(32, description="the most frames of a context in a training clip")
    transitions: PositiveInt = Field(6, description="predicted in a training clip, after those")
    own_inputs: Share = Field(
        0.3, description="scheduled sampling: the share of inputs that are its own predictions rises from 0 to this"
    )
    noise: NonNegativeFloat = Field(
        0.1, description="std on each encoded frame in training, so that a rollout forgives its own errors"
    )
    reconstruction: NonNegativeFloat = Field(1.0, description="a remedy: the weight of drawing an encoded true frame")
    train: TrainConfig = TrainConfig(
        steps=1000, batch_size=8, lr=8e-3, weight_decay=0.1, betas=(0.9, 0.95), precision="float32"
    )


class Cell(nn.Module):
    """The paper's gates, with a GroupNorm and without the peepholes from the cell state."""

    def __init__(self, inputs: int, width: int, kernel: int = 3) -> None:
        super().__init__()
        convolution = nn.Conv2d(inputs + width, 4 * width, kernel, padding=kernel // 2)
        self.gates = nn.Sequential(convolution, nn.GroupNorm(4, 4 * width))

    def forward(self, inputs: Tensor, memory: Memory) -> Memory:
        hidden, cell = memory
        write, forget, output, candidate = self.gates(torch.cat([inputs, hidden], dim=1)).chunk(4, dim=1)
        cell = forget.sigmoid() * cell + write.sigmoid() * candidate.tanh()
        return output.sigmoid() * cell.tanh(), cell


class ConvLSTM(nn.Module):
    """A convolutional LSTM over pixels, after Shi et al."""

    citations = ("shi2015convlstm",)
    own_inputs: Tensor

    def __init__(self, spec: Spec, config: ConvLSTMConfig) -> None:
        super().__init__()
        width = config.width
        actions = action_size(spec.action_space)
        self.spec = spec
        self.config = config
        self.shown = min(spec.context, config.window)
        self.clip_length = self.shown + config.transitions
        self.register_buffer("own_inputs", torch.tensor(0.0))
        self.patches = Patches(spec.frame_shape, config.grid)
        self.encoder = Encoder(self.patches, config.channels, width)
        self.standardise = RunningStandardise(2 * width)
        self.coarse = Cell(2 * width + actions, config.coarse_width, kernel=1)
        self.broadcast = nn.Conv2d(config.coarse_width + actions, 2 * width, 1)
        self.cells = nn.ModuleList(Cell(width, width) for _ in range(config.depth))
        self.merge = nn.Conv2d(config.depth * width, width, 1)  # as in the paper, all layers' states are drawn from
        self.modulate = nn.Conv2d(config.coarse_width, 2 * width, 1)
        self.decoder = Decoder(self.patches, config.channels, width)

    def before_training(self, sample: Clip) -> None:
        self.patches.fit(sample.frames)
        self.encoder.embed.fit(sample.frames)

    def after_step(self, progress: float) -> None:
        self.own_inputs.fill_(self.config.own_inputs * progress)

    def loss(self, clip: Clip) -> Losses:
        """The squared error of each frame after the context. Each input is the true frame, or else its prediction."""
        true = self.patches(clip.frames)
        memories, (maps, skip) = self.observe(true[:, : self.shown], clip.actions)
        predicted: list[Tensor] = []
        for time in range(self.shown, true.shape[1]):
            if predicted:
                is_own = torch.rand(len(true), 1, 1, 1, device=true.device) < self.own_inputs
                maps, skip = self.encoder(self.patches.clamped(predicted[-1].detach()).where(is_own, true[:, time - 1]))
            memories = self.advance(memories, maps, clip.actions, time - 1)
            predicted.append(self.draw(memories, skip))
        terms = {"next_frame": mse(torch.stack(predicted, dim=1), true[:, self.shown :])}
        if self.config.reconstruction:
            terms["reconstruction"] = self.config.reconstruction * reconstruction_error(
                self.encoder, self.decoder, true
            )
        return terms

    def rollout(self, context: Clip, horizon: int) -> Iterator[Tensor]:
        """Each predicted frame is the next input, and the memories last for the whole rollout."""
        memories, (maps, skip) = self.observe(self.patches(context.frames), context.actions)
        last = context.frames.shape[1] - 1
        for time in range(last, last + horizon):
            memories = self.advance(memories, maps, context.actions, time)
            patches = self.draw(memories, skip)
            maps, skip = self.encoder(self.patches.clamped(patches))
            yield self.patches.undo(patches[:, None])

    def observe(self, patches: Tensor, actions: Tensor | None) -> tuple[list[Memory], Encoded]:
        """The memories of all frames but the last, and that one encoded."""
        maps, skips = (part.unflatten(0, patches.shape[:2]) for part in self.encoder(patches.flatten(0, 1)))
        coarse = maps.new_zeros(len(maps), self.config.coarse_width, 1, 1)
        fine = channels_last(torch.zeros_like(maps[:, 0]))
        memories = [(coarse, coarse)] + [(fine, fine)] * len(self.cells)
        *earlier, last = maps.unbind(dim=1)
        for time, inputs in enumerate(earlier):
            memories = self.advance(memories, inputs, actions, time)
        return memories, (last, skips[:, -1])

    def advance(self, memories: list[Memory], inputs: Tensor, actions: Tensor | None, time: int) -> list[Memory]:
        """Show the layers the frame at `time`, and the action that follows it."""
        action = inputs.new_zeros(len(inputs), 0, 1, 1)
        if actions is not None:
            action = action_vectors(actions[:, time], self.spec.action_space)[..., None, None]
        summary = self.standardise(pooled(inputs))[..., None, None]
        updated = [self.coarse(torch.cat([summary, action], dim=1), memories[0])]
        scale, shift = self.broadcast(torch.cat([updated[0][0], action], dim=1)).chunk(2, dim=1)
        inputs = channels_last(self.noisy(inputs) * (1 + scale) + shift)
        for cell, memory in zip(self.cells, memories[1:], strict=True):
            updated.append(cell(inputs, memory))
            inputs = inputs + updated[-1][0]
        return updated

    def draw(self, memories: list[Memory], skip: Tensor) -> Tensor:
        coarse, *fine = (hidden for hidden, _ in memories)
        scale, shift = self.modulate(coarse).chunk(2, dim=1)
        return self.decoder(self.merge(torch.cat(fine, dim=1)) * (1 + scale) + shift, self.noisy(skip))

    def noisy(self, maps: Tensor) -> Tensor:
        return maps + self.config.noise * noise_like(maps) if self.training else maps
