"""A small diffusion world model, after DIAMOND (Alonso et al. 2024): a U-Net denoises the next frame, given the last.

The preconditioning, the loss and the sampler are EDM's (Karras et al. 2022).
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from jepagym.core.actions import action_size, action_vectors
from jepagym.core.config import config
from jepagym.core.interfaces import Clip, Losses, Spec
from jepagym.core.training import TrainConfig
from jepagym.worldmodels.frame_convs import pooled
from jepagym.worldmodels.patch_maps import PatchEmbedding, Patches, channels_last, noise_like

SIGMA_DATA = 0.25  # EDM's 0.5, for pixels that span 1 and not 2
RHO = 7  # of EDM's schedule of noise levels


@config
class FlowConfig:
    grid: PositiveInt = Field(4, description="the U-Net halves a frame until no side has more cells")
    channels: PositiveInt = Field(12, description="of a past frame's patch")
    width: PositiveInt = Field(24, description="channels of the U-Net's finest level; each further one adds half")
    depth: PositiveInt = Field(1, description="residual blocks in each coarser level")
    condition_width: PositiveInt = Field(192, description="of the vector that modulates every block")
    window: PositiveInt = Field(32, description="the most past frames that it reads")
    targets: PositiveInt = Field(6, description="frames denoised in a training clip")
    noise: NonNegativeFloat = Field(
        0.5, description="std on each encoded past frame in training, so that a rollout forgives its errors"
    )
    train_sigma: PositiveFloat = Field(12.0, description="the median noise on a pixel in training")
    train_spread: PositiveFloat = Field(1.6, description="the std of that noise's logarithm")
    sigmas: tuple[PositiveFloat, PositiveFloat] = Field(
        (40.0, 0.05), description="the noise on a pixel at the first and the last step"
    )
    steps: PositiveInt = Field(4, description="of Euler's method, for a frame")
    temperature: NonNegativeFloat = Field(1.0, description="scales the noise from which a rollout starts each frame")
    train: TrainConfig = TrainConfig(
        steps=2000, batch_size=12, lr=4e-3, weight_decay=0.1, betas=(0.9, 0.95), precision="float32"
    )


class Past(NamedTuple):
    """What the U-Net is told of the last frames and actions. It is the same at every noise level."""

    maps: Tensor  # [B, width, rows, columns]
    condition: Tensor  # [B, condition_width]


def preconditioning(sigma: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """EDM's c_skip, c_out, c_in and c_noise."""
    variance = sigma.square() + SIGMA_DATA**2
    return SIGMA_DATA**2 / variance, sigma * SIGMA_DATA * variance.rsqrt(), variance.rsqrt(), sigma.log() / 4


def noise_levels(highest: float, lowest: float, steps: int) -> list[float]:
    """EDM's equation 5, and then zero."""
    roots = torch.linspace(highest ** (1 / RHO), lowest ** (1 / RHO), steps, device="cpu")
    return [*(roots**RHO).tolist(), 0.0]


class Block(nn.Module):
    """A residual block, whose normalised input the condition scales and shifts."""

    def __init__(self, width: int, condition_width: int, kernel: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(1, width, affine=False)
        self.modulate = nn.Linear(condition_width, 2 * width)
        self.conv = nn.Conv2d(width, width, kernel, padding=kernel // 2)

    def forward(self, maps: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.modulate(condition)[..., None, None].chunk(2, dim=1)
        return maps + self.conv(F.silu(torch.addcmul(shift, self.norm(maps), 1 + scale)))


class UNet(nn.Module):
    """A level of a U-Net, with all coarser ones inside it. At the coarsest, the whole frame joins the condition."""

    def __init__(self, config: FlowConfig, levels: int, width: int, kernel: int) -> None:
        super().__init__()
        wide = config.condition_width
        self.before = nn.ModuleList(Block(width, wide, kernel) for _ in range(config.depth))
        self.after = nn.ModuleList(Block(width, wide, kernel) for _ in range(config.depth))
        self.inner = None
        if levels > 1:
            inner = width + config.width // 2
            self.down = nn.Conv2d(width, inner, 2, 2)
            self.inner = UNet(config, levels - 1, inner, kernel=3)
            self.up = nn.ConvTranspose2d(inner, width, 2, 2)
        else:
            self.gather = nn.Sequential(nn.LayerNorm(2 * width), nn.Linear(2 * width, wide), nn.SiLU())

    def forward(self, maps: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        for block in self.before:
            maps = block(maps, condition)
        if self.inner is None:
            condition = condition + self.gather(pooled(maps))
        else:
            rows, columns = maps.shape[2:]
            even = F.pad(maps, (0, columns % 2, 0, rows % 2)) if rows % 2 or columns % 2 else maps
            coarse, condition = self.inner(self.down(even), condition)
            maps = maps + self.up(coarse)[:, :, :rows, :columns]
        for block in self.after:
            maps = block(maps, condition)
        return maps, condition


class Flow(nn.Module):
    """A diffusion model of the next frame, after DIAMOND."""

    citations = ("alonso2024diamond",)

    def __init__(self, spec: Spec, config: FlowConfig) -> None:
        super().__init__()
        wide = config.condition_width
        self.spec = spec
        self.config = config
        self.temperature = config.temperature
        self.window = min(spec.context, config.window)
        self.clip_length = self.window + config.targets
        self.patches = Patches(spec.frame_shape, config.grid)
        self.embed = PatchEmbedding(self.patches.channels, config.channels)
        self.from_past = nn.Conv2d(self.window * config.channels, config.width, 1)
        summaries = self.window * (2 * config.channels + action_size(spec.action_space))
        self.summarise = nn.Sequential(
            *(nn.Linear(summaries, wide), nn.LayerNorm(wide), nn.SiLU()),
            *(nn.Linear(wide, wide), nn.LayerNorm(wide), nn.SiLU()),
            *(nn.Linear(wide, wide), nn.LayerNorm(wide), nn.SiLU()),
        )
        self.from_noisy = nn.Conv2d(self.patches.channels, config.width, 1)
        self.from_sigma = nn.Sequential(nn.Linear(1, wide), nn.SiLU())
        self.unet = UNet(config, len(self.patches.grids), config.width, kernel=1)
        self.readout = nn.Conv2d(config.width, self.patches.channels, 1)
        self.gate = nn.Linear(wide, 1)
        with torch.no_grad():  # the first guess is near the mean frame: each channel paints one faint colour
            colours = 0.05 * torch.randn(3, config.width, 1, 1)
            self.readout.weight.copy_(colours.repeat_interleave(self.patches.side**2, dim=0))
            self.readout.get_parameter("bias").zero_()

    def before_training(self, sample: Clip) -> None:
        self.patches.fit(sample.frames)
        self.embed.fit(sample.frames)

    def loss(self, clip: Clip) -> Losses:
        """EDM's equation 8: the squared error of the denoised frame, over c_out squared."""
        patches = self.patches(clip.frames)
        features = self.features(patches[:, :-1])
        features = features + self.config.noise * torch.randn_like(features)
        windows = features.unfold(1, self.window, 1).flatten(0, 1)
        actions = self.action_vectors(clip.actions)
        past = self.read(windows, None if actions is None else actions.unfold(1, self.window, 1).flatten(0, 1))
        clean = patches[:, self.window :].flatten(0, 1)
        spread = self.config.train_spread * torch.randn(len(clean), 1, 1, 1, device=clean.device)
        sigma = (math.log(self.config.train_sigma) + spread).exp().clamp(*sorted(self.config.sigmas))
        denoised = self.denoise(clean + sigma * noise_like(clean), sigma, past)
        errors = (denoised - clean).square().mean(dim=(1, 2, 3))
        return {"denoised": (errors / preconditioning(sigma)[1].flatten().square()).mean()}

    def rollout(self, context: Clip, horizon: int) -> Iterator[Tensor]:
        window = self.features(self.patches(context.frames[:, -self.window :])).movedim(1, 4)
        actions = self.action_vectors(context.actions)
        shown = context.frames.shape[1]
        for time in range(shown, shown + horizon):
            past = self.read(window, None if actions is None else actions[:, time - self.window : time].mT)
            patches = self.sample(past)[:, None]
            window = torch.cat([window[..., 1:], self.features(self.patches.clamped(patches)).movedim(1, 4)], dim=4)
            yield self.patches.undo(patches)

    def sample(self, past: Past) -> Tensor:
        """Euler's method on dx/dsigma = (x - denoised) / sigma, down to zero."""
        sigmas = noise_levels(*self.config.sigmas, self.config.steps)
        blank = past.maps.new_empty(len(past.maps), self.patches.channels, *past.maps.shape[2:])
        noisy = self.temperature * sigmas[0] * noise_like(blank)
        for sigma, following in pairwise(sigmas):
            denoised = self.denoise(noisy, noisy.new_full((len(noisy), 1, 1, 1), sigma), past)
            noisy = noisy.lerp(denoised, 1 - following / sigma)
        return noisy

    def denoise(self, noisy: Tensor, sigma: Tensor, past: Past) -> Tensor:
        """EDM's equation 7."""
        c_skip, c_out, c_in, c_noise = preconditioning(sigma)
        condition = past.condition + self.from_sigma(c_noise.flatten(1))
        maps, condition = self.unet(past.maps + self.from_noisy(c_in * noisy), condition)
        drawn = self.readout(F.silu(maps))
        # The U-Net is narrower than a patch, so it can't cancel the noise that c_skip lets through. A gate can.
        gate = self.gate(condition).sigmoid()[..., None, None]
        return torch.addcmul((1 - gate) * c_skip * noisy, (1 - gate) * c_out + gate * SIGMA_DATA, drawn)

    def read(self, window: Tensor, actions: Tensor | None) -> Past:
        """From features `[B, rows, columns, channels, window]`, and the actions `[B, size, window]` after each."""
        maps = window.flatten(3).movedim(3, 1)
        summaries = pooled(maps)
        if actions is not None:
            summaries = torch.cat([summaries, actions.flatten(1)], dim=1)
        return Past(self.from_past(channels_last(maps)), self.summarise(summaries))

    def features(self, patches: Tensor) -> Tensor:
        """From `[B, T, channels, rows, columns]` to `[B, T, rows, columns, channels]`."""
        embedded = self.embed(patches.flatten(0, 1)).movedim(1, 3).unflatten(0, patches.shape[:2])
        return F.layer_norm(embedded, embedded.shape[2:])

    def action_vectors(self, actions: Tensor | None) -> Tensor | None:
        return None if actions is None else action_vectors(actions, self.spec.action_space)
