"""The `rssm` of 4ef42d3, which read and drew each of 4x4 patches through one linear map."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from jepagym.core.actions import action_size, action_vectors
from jepagym.core.config import Share, config
from jepagym.core.interfaces import Clip, Losses, Spec
from jepagym.core.layers import patchify, unpatchify
from jepagym.core.training import TrainConfig
from jepagym.worldmodels.sampling import sample

State = tuple[Tensor, Tensor]  # the GRU's [B, width], and the one-hot latents [B, latents * classes]

UNIFORM = 0.01  # mixed into every categorical


@config
class RSSMConfig:
    """A stored run gives every value."""

    grid: PositiveInt = 4
    channels: PositiveInt = 12
    width: PositiveInt = 160
    latents: PositiveInt = 8
    classes: PositiveInt = 8
    free_nats: NonNegativeFloat = 0.1
    transitions: PositiveInt = 12
    imagined: NonNegativeFloat = 0.1
    temperature: NonNegativeFloat = 1.0
    cutoff: Share = 0.0
    train: TrainConfig = TrainConfig()


def layer(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.SiLU())


class RSSM(nn.Module):
    mean: Tensor

    def __init__(self, spec: Spec, config: RSSMConfig) -> None:
        super().__init__()
        rows, columns, _ = spec.frame_shape
        width = config.width
        latent = config.latents * config.classes
        self.spec = spec
        self.config = config
        self.temperature = config.temperature
        self.clip_length = spec.context + config.transitions
        self.patch = math.ceil(max(rows, columns) / config.grid)
        patches = math.ceil(rows / self.patch) * math.ceil(columns / self.patch)
        pixels = 3 * self.patch**2
        self.register_buffer("mean", torch.zeros(patches, pixels))
        self.encoder = nn.Sequential(
            nn.Linear(pixels, config.channels), nn.Flatten(-2), layer(patches * config.channels, width)
        )
        self.entry = layer(latent + action_size(spec.action_space), width)
        self.gates = nn.Sequential(nn.Linear(2 * width, 3 * width), nn.LayerNorm(3 * width))
        self.prior = nn.Sequential(layer(width, width), nn.Linear(width, latent))
        self.posterior = nn.Sequential(layer(2 * width, width), nn.Linear(width, latent))
        self.decoder = nn.Sequential(
            layer(width + latent, width), nn.Linear(width, patches * config.channels), nn.Unflatten(-1, (patches, -1))
        )
        self.paint = nn.Linear(config.channels, pixels, bias=False)

    def loss(self, clip: Clip) -> Losses:
        raise NotImplementedError("An earlier network only predicts.")  # a method must have a loss

    def rollout(self, context: Clip, horizon: int) -> Iterator[Tensor]:
        state = self.encode(context)
        last = context.frames.shape[1] - 1
        for time in range(last, last + horizon):
            state = self.sample_step(state, None if context.actions is None else context.actions[:, time])
            yield self.decode(state)[:, None]

    def encode(self, clip: Clip) -> State:
        following = iter(() if clip.actions is None else clip.actions.unbind(dim=1))
        embeddings = self.encoder(self.patches(clip.frames) - self.mean)
        state = self.observe(torch.zeros_like(embeddings[:, 0]), embeddings[:, 0])
        for embedding in embeddings.unbind(dim=1)[1:]:
            state = self.observe(self.advance(*state, next(following, None)), embedding)
        return state

    def step(self, state: State, action: Tensor | None, temperature: float = 0.0) -> State:
        hidden = self.advance(*state, action)
        return hidden, self.drawn(self.probabilities(self.prior(hidden)), temperature)

    def sample_step(self, state: State, action: Tensor | None) -> State:
        return self.step(state, action, self.temperature)

    def decode(self, state: State) -> Tensor:
        return unpatchify(self.paint(self.key(state)) + self.mean, self.spec.frame_shape[:2], self.patch)

    def key(self, state: State) -> Tensor:
        """What the state shows, `[B, patches, channels]`, apart from how it was reached."""
        return self.decoder(torch.cat(state, dim=-1))

    def cost(self, state: State, goal: State) -> Tensor:
        gaps = self.key(state) - self.key(goal)
        return (gaps @ (self.paint.weight.T @ self.paint.weight) * gaps).sum(dim=(1, 2))  # of pixels, undrawn

    def observe(self, hidden: Tensor, embedding: Tensor) -> State:
        return hidden, self.drawn(self.probabilities(self.posterior(torch.cat([hidden, embedding], dim=1))), 0.0)

    def advance(self, hidden: Tensor, latents: Tensor, action: Tensor | None) -> Tensor:
        if action is not None:
            latents = torch.cat([latents, action_vectors(action, self.spec.action_space)], dim=1)
        reset, candidate, update = self.gates(torch.cat([hidden, self.entry(latents)], dim=1)).chunk(3, dim=1)
        return hidden.lerp((reset.sigmoid() * candidate).tanh(), (update - 1).sigmoid())

    def probabilities(self, logits: Tensor) -> Tensor:
        """`[..., latents, classes]`"""
        classes = self.config.classes
        return (1 - UNIFORM) * logits.unflatten(-1, (-1, classes)).softmax(dim=-1) + UNIFORM / classes

    def drawn(self, probabilities: Tensor, temperature: float) -> Tensor:
        chosen = sample(probabilities.log(), temperature, self.config.cutoff)
        return F.one_hot(chosen, self.config.classes).to(probabilities.dtype).flatten(-2)

    def patches(self, frames: Tensor) -> Tensor:
        return patchify(frames.flatten(0, 1), self.patch).unflatten(0, frames.shape[:2])
