"""After LeWorldModel: an encoder and a predictor trained together, which SIGReg keeps from collapse.

A frame is one vector. The predictor is a causal Transformer over the last frames, which the action modulates.
"""

import math

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from jepagym.core.actions import action_size, action_vectors
from jepagym.core.config import config
from jepagym.core.errors import require
from jepagym.core.interfaces import Clip, Losses, Spec
from jepagym.core.layers import Mlp, learned_table
from jepagym.core.training import TrainConfig
from jepagym.worldmodels.frame_convs import Encoder
from jepagym.worldmodels.patch_maps import Patches
from jepagym.worldmodels.time_distance import TimeDistance

HEADS = 4
LEAST_WINDOW = 3  # the paper's
MEMORY = 4096  # transitions. Few enough that the encoder has not changed much since the oldest
STRAIGHT = 0.5  # the weight of the straight line in a learned cost, which is the finer of the two near a goal


@config
class LeWMConfig:
    dim: PositiveInt = Field(64, description="of a frame's embedding")
    channels: PositiveInt = Field(16, description="of the encoder's finer layers; its last has twice as many")
    width: PositiveInt = Field(64, multiple_of=HEADS, description="of the predictor")
    depth: PositiveInt = Field(2, description="the predictor's blocks")
    window: PositiveInt | None = Field(None, description="frames that it reads; null is the context, from 3 to 32")
    transitions: PositiveInt = Field(4, description="predicted in a training clip")
    sigreg: NonNegativeFloat = Field(0.5, description="the weight of SIGReg; the paper has 0.09, for a batch of 128")
    noise: NonNegativeFloat = Field(
        0.5, description="the most std on the predictor's inputs, so that a rollout forgives errors"
    )
    residual: bool = Field(False, description="a remedy: predict the change from the last embedding")
    inverse: NonNegativeFloat = Field(
        0.0, description="a remedy: the weight of predicting the action from two embeddings"
    )
    replay: NonNegativeInt = Field(
        0, description="a remedy: recent transitions a step, from which the predictor and the cost learn"
    )
    learned_cost: bool = Field(
        False, description="a remedy: plan by the time between states, and not the straight line alone; needs replay"
    )
    train: TrainConfig = TrainConfig(steps=1800, batch_size=32, lr=3e-3, betas=(0.9, 0.95), precision="float32")

    def __post_init__(self) -> None:
        require(self.replay or not self.learned_cost, "learned_cost needs replay above 0")


class Block(nn.Module):
    """A causal Transformer block with adaptive layer norm: the action scales and shifts each sublayer's input."""

    def __init__(self, width: int, actions: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.modulate = nn.Linear(actions, 4 * width) if actions else None
        self.project_in = nn.Linear(width, 3 * width)
        self.project_out = nn.Linear(width, width)
        self.mlp = Mlp(width, 2 * width)

    def forward(self, frames: Tensor, action: Tensor) -> Tensor:
        projected = self.project_in(self.normed(frames, action, 0)).unflatten(-1, (3, HEADS, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        frames = frames + self.project_out(attended.transpose(1, 2).flatten(2))
        return frames + self.mlp(self.normed(frames, action, 1))

    def normed(self, frames: Tensor, action: Tensor, sublayer: int) -> Tensor:
        if self.modulate is None:
            return self.norm(frames)
        scale, shift = self.modulate(action)[:, None].chunk(2, dim=-1)[sublayer].chunk(2, dim=-1)
        return torch.addcmul(shift, self.norm(frames), 1 + scale)


class LeWM(nn.Module):
    """An encoder and a predictor of its embedding, trained together, after LeWorldModel.

    A state is the embeddings of the last frames, `[B, window, dim]`. The first is repeated if there are too few.
    """

    citations = ("leworldmodel",)

    def __init__(self, spec: Spec, config: LeWMConfig) -> None:
        super().__init__()
        dim = config.dim
        width = config.width
        self.settings = config
        self.space = spec.action_space
        self.actions = action_size(spec.action_space)
        self.window = config.window or min(max(spec.context, LEAST_WINDOW), 32)
        self.shown = min(self.window, spec.context)
        self.clip_length = self.shown + config.transitions
        self.patches = Patches(spec.frame_shape, grid=4)
        self.encoder = Encoder(self.patches, config.channels, 2 * config.channels)
        features = 2 * config.channels * math.prod(self.patches.grids[-1])
        self.projector = nn.Sequential(nn.Linear(features, dim), nn.BatchNorm1d(dim, affine=False))
        self.entry = nn.Linear(dim, width)
        self.positions = learned_table(self.window, width, std=0.5)
        self.blocks = nn.ModuleList(Block(width, self.actions) for _ in range(config.depth))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, dim))
        self.inverse = _mlp(2 * dim, 2 * width, self.actions) if self.actions and config.inverse else None
        self.memory = Memory(self.actions + (self.window + 1) * dim) if config.replay else None
        self.distance = TimeDistance(_mlp(dim, 2 * width, 16)) if self.actions and config.learned_cost else None

    def before_training(self, sample: Clip) -> None:
        self.patches.fit(sample.frames)
        self.encoder.embed.fit(sample.frames)

    def loss(self, clip: Clip) -> Losses:
        """The squared error of the next embedding, and SIGReg on the batch at each time."""
        embeddings = self.embed(clip.frames)  # [B, time, dim]
        padded = self.padded(embeddings[:, :-1], self.window - self.shown)
        states = padded.unfold(1, self.window, 1).transpose(2, 3).flatten(0, 1)
        targets = embeddings[:, self.shown :].flatten(0, 1)
        actions = self.steering(
            None if clip.actions is None else clip.actions[:, self.shown - 1 :].flatten(0, 1), states
        )
        terms = {
            "prediction": self.error(states, actions, targets),
            "sigreg": self.settings.sigreg * sigreg(embeddings.transpose(0, 1)),
        }
        return {**terms, **self.remedies(states, actions, targets)}

    def encode(self, clip: Clip) -> Tensor:
        embeddings = self.embed(clip.frames[:, -self.window :])
        return self.padded(embeddings, self.window - embeddings.shape[1])

    def step(self, state: Tensor, action: Tensor | None) -> Tensor:
        return torch.cat([state[:, 1:], self.following(state, self.steering(action, state))[:, None]], dim=1)

    def cost(self, state: Tensor, goal: Tensor) -> Tensor:
        straight = (state[:, -1] - goal[:, -1]).norm(dim=-1)
        if self.distance is None:
            return straight.square()
        return self.distance(state[:, -1], goal[:, -1]) + STRAIGHT * straight

    def key(self, state: Tensor) -> Tensor:
        return state[:, -1]

    def embed(self, frames: Tensor) -> Tensor:
        maps, _ = self.encoder(self.patches(frames).flatten(0, 1))
        return self.projector(maps.movedim(1, 3).flatten(1)).unflatten(0, frames.shape[:2])

    def following(self, state: Tensor, action: Tensor) -> Tensor:
        frames = self.entry(state) + self.positions
        for block in self.blocks:
            frames = block(frames, action)
        predicted = self.head(frames[:, -1])
        return state[:, -1] + predicted if self.settings.residual else predicted

    def error(self, states: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
        # The noise's size varies. Under one size a clean input is unlike any in training, and is predicted worse.
        size = self.settings.noise * torch.rand_like(states[:, :1, :1])
        return F.mse_loss(self.following(states + size * torch.randn_like(states), actions), targets)

    def remedies(self, states: Tensor, actions: Tensor, targets: Tensor) -> Losses:
        terms = {}
        if self.inverse is not None:
            guess = self.inverse(torch.cat([states[:, -1], targets - states[:, -1]], dim=1))
            terms["inverse"] = self.settings.inverse * F.mse_loss(guess, actions)
        if self.memory is not None:
            # Embeddings cost little beside frames, and a rare event such as meeting a wall needs many examples.
            self.memory.add(torch.cat([actions, states.flatten(1), targets], dim=1))
            rows = self.memory.draw(self.settings.replay)
            recalled = rows[:, self.actions :].unflatten(1, (self.window + 1, -1))
            terms["replay"] = self.error(recalled[:, :-1], rows[:, : self.actions], recalled[:, -1])
            if self.distance is not None:
                terms |= self.distance.loss(recalled[:, -2], recalled[:, -1])
        return terms

    def padded(self, embeddings: Tensor, missing: int) -> Tensor:
        return torch.cat([embeddings[:, :1].expand(-1, missing, -1), embeddings], dim=1)

    def steering(self, actions: Tensor | None, states: Tensor) -> Tensor:
        return states.new_zeros(len(states), 0) if actions is None else action_vectors(actions, self.space)


class Memory(nn.Module):
    """The latest rows. They are buffers, so that a resumed run has them too."""

    rows: Tensor
    added: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("rows", torch.zeros(MEMORY, size))
        self.register_buffer("added", torch.tensor(0))

    def add(self, rows: Tensor) -> None:
        rows = rows[:MEMORY].detach().float()
        self.rows[(self.added + torch.arange(len(rows), device=rows.device)) % MEMORY] = rows
        self.added += len(rows)

    def draw(self, count: int) -> Tensor:
        return self.rows[torch.randint(min(int(self.added), MEMORY), (max(count, 2),))]


def sigreg(embeddings: Tensor, directions: int = 64) -> Tensor:
    """How far batches `[..., B, dim]` are from a standard normal: the Epps-Pulley statistic of random projections."""
    axes = F.normalize(torch.randn(embeddings.shape[-1], directions, device=embeddings.device), dim=0)
    points = torch.linspace(0, 3, 17, device=embeddings.device)
    normal = torch.exp(-points.square() / 2)  # its characteristic function, and also the weight
    phases = (embeddings @ axes).float()[..., None] * points  # [..., B, directions, points]
    gaps = (phases.cos().mean(dim=-3) - normal).square() + phases.sin().mean(dim=-3).square()
    return 2 * embeddings.shape[-2] * torch.trapezoid(gaps * normal, points).mean()  # twice, for -3 to 0


def _mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), Mlp(width, width, outputs))
