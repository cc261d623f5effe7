"""The `flow` of 4ef42d3: MLPs on 4x4 patches, which read the past once a frame and gave the clean frame."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from jepagym.core.actions import action_size, action_vectors
from jepagym.core.config import config
from jepagym.core.interfaces import Clip, Losses, Spec
from jepagym.core.layers import learned_table, patchify, unpatchify
from jepagym.core.training import TrainConfig


@config
class FlowConfig:
    """A stored run gives every value."""

    grid: PositiveInt = 4
    channels: PositiveInt = 16
    width: PositiveInt = 48
    depth: PositiveInt = 3
    targets: PositiveInt = 6
    noise: NonNegativeFloat = 0.5
    sigmas: tuple[PositiveFloat, PositiveFloat] = (60.0, 3.0)
    steps: PositiveInt = 3
    temperature: NonNegativeFloat = 1.0
    train: TrainConfig = TrainConfig()


class Layer(nn.Module):
    """Updates each patch `[B, patches, width]`, and a vector that they share, from one another."""

    def __init__(self, width: int, shared: int) -> None:
        super().__init__()
        self.gather = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU())
        self.think = nn.Sequential(
            nn.Linear(shared + width, shared), nn.LayerNorm(shared), nn.SiLU(), nn.Linear(shared, shared)
        )
        self.tell = nn.Linear(shared, 2 * width)
        self.update = nn.Linear(width, width)

    def forward(self, patches: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
        gathered = self.gather(patches)
        shared = shared + self.think(torch.cat([shared, gathered.mean(dim=1)], dim=1))
        scale, shift = self.tell(shared)[:, None].chunk(2, dim=-1)
        return patches + self.update(F.silu(torch.addcmul(shift, gathered, 1 + scale))), shared


class Flow(nn.Module):
    mean: Tensor

    def __init__(self, spec: Spec, config: FlowConfig) -> None:
        super().__init__()
        rows, columns, _ = spec.frame_shape
        width = config.width
        shared = 4 * config.width
        self.spec = spec
        self.config = config
        self.temperature = config.temperature
        self.clip_length = spec.context + config.targets
        self.patch = math.ceil(max(rows, columns) / config.grid)
        patches = math.ceil(rows / self.patch) * math.ceil(columns / self.patch)
        pixels = 3 * self.patch**2
        self.register_buffer("mean", torch.zeros(patches, pixels))
        self.encoder = nn.Linear(pixels, config.channels, bias=False)
        self.positions = learned_table(patches, width, std=0.5)
        self.from_past = nn.Linear(spec.context * config.channels, width)
        self.summarise = nn.Sequential(nn.Linear(patches * config.channels, config.width), nn.LayerNorm(config.width))
        self.from_summaries = nn.Linear(spec.context * config.width + action_size(spec.action_space), shared)
        self.reader = nn.ModuleList(Layer(width, shared) for _ in range(config.depth))
        self.from_noisy = nn.Linear(config.channels, width)
        self.from_whole = nn.Linear(patches * config.channels, shared)
        self.from_sigma = nn.Linear(1, shared)
        self.denoiser = Layer(width, shared)
        self.decoder = nn.Linear(width, config.channels)
        self.paint = nn.Linear(config.channels, pixels, bias=False)

    def loss(self, clip: Clip) -> Losses:
        raise NotImplementedError("An earlier network only predicts.")  # a method must have a loss

    def rollout(self, context: Clip, horizon: int) -> Iterator[Tensor]:
        features = self.features(self.patches(context.frames) - self.mean)
        last = context.frames.shape[1] - 1
        for time in range(last, last + horizon):
            past = self.read(features, None if context.actions is None else context.actions[:, time])
            patches = (self.sample(past) + self.mean).clamp_(0, 1)
            features = torch.cat([features[:, 1:], self.features(patches - self.mean)[:, None]], dim=1)
            yield unpatchify(patches, self.spec.frame_shape[:2], self.patch)[:, None]

    def sample(self, past: tuple[Tensor, Tensor]) -> Tensor:
        """Euler's method on dx/dsigma = (x - denoised) / sigma, down to zero, where x is the last denoised frame.

        The denoiser sees x only through a projection, so the steps are taken there and the pixels drawn once.
        """
        highest, lowest = self.config.sigmas
        sigmas = torch.logspace(math.log10(highest), math.log10(lowest), self.config.steps).tolist()
        directions = F.normalize(self.encoder.weight)
        patches = past[0]
        spread = torch.linalg.qr(directions.T.cpu()).R.to(patches)  # of white noise, once projected
        white = torch.randn(*patches.shape[:2], len(spread), device=patches.device)
        noisy = self.temperature * highest * white @ spread
        for sigma, following in zip(sigmas, [*sigmas[1:], 0.0], strict=True):
            denoised = self.denoise(noisy, noisy.new_full((len(noisy), 1, 1), sigma), past)
            noisy = noisy.lerp(denoised @ self.projected(self.paint.weight.T), 1 - following / sigma)
        return self.paint(denoised)

    def read(self, features: Tensor, action: Tensor | None) -> tuple[Tensor, Tensor]:
        """From the last frames' features `[B, context, patches, channels]`, and the action after them."""
        summaries = self.summarise(features.flatten(2)).flatten(1)
        if action is not None:
            summaries = torch.cat([summaries, action_vectors(action, self.spec.action_space)], dim=1)
        patches = self.from_past(features.transpose(1, 2).flatten(2)) + self.positions
        shared = self.from_summaries(summaries)
        for layer in self.reader:
            patches, shared = layer(patches, shared)
        return patches, shared

    def denoise(self, noisy: Tensor, sigma: Tensor, past: tuple[Tensor, Tensor]) -> Tensor:
        """From a projected noisy frame, the channels that `paint` turns into the clean one."""
        scaled = noisy / (1 + sigma.square()).sqrt()
        shared = past[1] + self.from_whole(scaled.flatten(1)) + self.from_sigma(sigma[:, 0].log() - 2)
        return self.decoder(self.denoiser(past[0] + self.from_noisy(scaled), shared)[0])

    def projected(self, patches: Tensor) -> Tensor:
        """On the encoder's directions, of unit length so that the noise keeps its size."""
        return F.linear(patches, F.normalize(self.encoder.weight))

    def features(self, patches: Tensor) -> Tensor:
        encoded = self.encoder(patches)
        return F.layer_norm(encoded, encoded.shape[-2:])

    def patches(self, frames: Tensor) -> Tensor:
        return patchify(frames.flatten(0, 1), self.patch).unflatten(0, frames.shape[:2])
