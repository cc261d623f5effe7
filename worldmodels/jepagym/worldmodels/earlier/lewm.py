"""The `lewm` of 4ef42d3, whose predictor was an MLP."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from jepagym.core.actions import action_size, action_vectors
from jepagym.core.config import config
from jepagym.core.interfaces import Clip, Losses, Spec
from jepagym.core.training import TrainConfig
from jepagym.worldmodels.methods.lewm import STRAIGHT, Memory
from jepagym.worldmodels.time_distance import TimeDistance


@config
class LeWMConfig:
    """A stored run gives every value."""

    dim: PositiveInt = 32
    channels: PositiveInt = 16
    width: PositiveInt = 128
    depth: PositiveInt = 2
    layer_norm: bool = False
    transitions: PositiveInt = 2
    sigreg: NonNegativeFloat = 0.03
    inverse: NonNegativeFloat = 10.0
    replay: NonNegativeInt = 384
    noise: NonNegativeFloat = 0.0
    residual: bool = True
    learned_cost: bool = True
    train: TrainConfig = TrainConfig()


class LeWM(nn.Module):
    """A state is the embeddings of the last `context` frames, `[B, context, dim]`."""

    def __init__(self, spec: Spec, config: LeWMConfig) -> None:
        super().__init__()
        self.settings = config
        self.context = spec.context
        self.actions = action_size(spec.action_space)
        self.space = spec.action_space
        self.clip_length = spec.context + config.transitions
        inputs = spec.context * config.dim + self.actions
        self.encoder = _encoder(spec.frame_shape, config.channels, config.dim)
        self.predictor = _mlp(inputs, config.width, config.dim, config.depth, config.layer_norm)
        self.inverse = _mlp(2 * config.dim, config.width, self.actions) if self.actions and config.inverse else None
        self.memory = Memory(inputs + config.dim) if config.replay else None
        learns_cost = self.actions and config.replay and config.learned_cost
        self.distance = TimeDistance(_mlp(config.dim, config.width, 16)) if learns_cost else None

    def encode(self, clip: Clip) -> Tensor:
        return self._embed(clip.frames[:, -self.context :])

    def step(self, state: Tensor, action: Tensor | None) -> Tensor:
        return torch.cat([state[:, 1:], self._predict(self._inputs(state, action))[:, None]], dim=1)

    def cost(self, state: Tensor, goal: Tensor) -> Tensor:
        straight = (state[:, -1] - goal[:, -1]).norm(dim=-1)
        if self.distance is None:
            return straight.square()
        return self.distance(state[:, -1], goal[:, -1]) + STRAIGHT * straight

    def loss(self, clip: Clip) -> Losses:
        raise NotImplementedError("An earlier network only predicts.")  # a method must have a loss

    def _embed(self, frames: Tensor) -> Tensor:
        return self.encoder(frames.flatten(0, 1)).unflatten(0, frames.shape[:2])

    def _inputs(self, state: Tensor, action: Tensor | None) -> Tensor:
        """The action, and then the embeddings."""
        if action is None:
            return state.flatten(1)
        return torch.cat([action_vectors(action, self.space), state.flatten(1)], dim=1)

    def _predict(self, inputs: Tensor) -> Tensor:
        outputs = self.predictor(inputs)
        return inputs[:, -self.settings.dim :] + outputs if self.settings.residual else outputs


def _encoder(frame_shape: tuple[int, int, int], channels: int, dim: int) -> nn.Module:
    rows, columns = ((side // 4 + 3) // 4 for side in frame_shape[:2])
    return nn.Sequential(
        nn.Conv2d(3, channels, 4, 4),
        nn.BatchNorm2d(channels),
        nn.SiLU(),
        nn.Conv2d(channels, 2 * channels, 3, 2, 1),
        nn.SiLU(),
        nn.Conv2d(2 * channels, 2 * channels, 3, 2, 1),
        nn.SiLU(),
        nn.Flatten(),
        nn.Linear(2 * channels * rows * columns, dim),
        nn.BatchNorm1d(dim, affine=False),
    )


def _mlp(inputs: int, width: int, outputs: int, depth: int = 2, layer_norm: bool = False) -> nn.Module:
    layers: list[nn.Module] = []
    for size in [inputs] + [width] * (depth - 1):
        layers.append(nn.Linear(size, width))
        if layer_norm:
            layers.append(nn.LayerNorm(width))
        layers.append(nn.SiLU())
    return nn.Sequential(*layers, nn.Linear(width, outputs))
