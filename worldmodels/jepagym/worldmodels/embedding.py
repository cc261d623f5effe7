"""How indices or vectors enter a transformer."""

import math

import torch
from torch import Tensor, nn

from jepagym.core.interfaces import Form, Spec
from jepagym.core.runtime import seeded

EXACT_FEATURES = 1024  # the whole covariance of more costs the cube of their number
POWER_STEPS = 3


def slots_of(form: Form, spec: Spec) -> int:
    return 1 if form == "mean" else spec.slots


def grid_of(slots: int) -> tuple[int, int]:
    """The rows and columns of tokens that lie on a grid, which is taken to be as square as it can be."""
    rows = max(rows for rows in range(1, math.isqrt(slots) + 1) if slots % rows == 0)
    return rows, slots // rows


def over_grid(convolution: nn.Conv2d, tokens: Tensor) -> Tensor:
    """Applies it to each frame of `[B, T, slots, channels]`, with the slots laid out by `grid_of`."""
    maps = tokens.flatten(0, 1).unflatten(1, grid_of(tokens.shape[2])).movedim(3, 1)
    return convolution(maps).movedim(1, 3).reshape(*tokens.shape[:3], -1)


class SlotIndexEmbedding(nn.Module):
    """A table for each slot, since one index means different things in different slots."""

    def __init__(self, spec: Spec, width: int, std: float = 1.0) -> None:
        super().__init__()
        assert spec.vocabulary is not None
        self.vocabulary = spec.vocabulary
        self.table = nn.Embedding(spec.slots * spec.vocabulary, width)
        nn.init.normal_(self.table.weight, std=std)

    def forward(self, indices: Tensor) -> Tensor:
        return self.table(indices + self.vocabulary * torch.arange(indices.shape[-1], device=indices.device))


def vector_embedding(inputs: int, width: int, norm: bool) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width) if norm else nn.Identity())


class PrincipalComponents(nn.Module):
    """A frame's vectors `[..., slots, dim]` as one token of whitened components `[..., 1, count]`, and back.

    A squared error otherwise neglects the directions of little variance, and the colour is often one of them.
    """

    mean: Tensor
    axes: Tensor
    stds: Tensor

    def __init__(self, slots: int, dim: int, count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(slots, dim))
        self.register_buffer("axes", torch.eye(count, slots * dim))
        self.register_buffer("stds", torch.ones(count))

    def fit(self, sample: Tensor) -> None:
        rows = sample.reshape(-1, self.mean.numel()).cpu()  # not every GPU has float64
        if rows.shape[1] <= EXACT_FEATURES:
            rows = rows.double()
            variances, axes = _spectrum(rows)
        else:
            variances, axes = _leading_spectrum(rows, len(self.stds))
        real = (variances > 1e-7 * variances[-1]).nonzero().flatten().flip(0)[: len(self.stds)]  # the rest is rounding
        self.mean.copy_(rows.mean(dim=0).view_as(self.mean))
        self.axes.zero_()[: len(real)] = axes.T[real]
        self.stds[: len(real)] = variances[real].sqrt()

    def forward(self, vectors: Tensor) -> Tensor:
        return ((vectors - self.mean).flatten(-2) @ self.axes.T / self.stds)[..., None, :]

    def undo(self, components: Tensor) -> Tensor:
        return ((components[..., 0, :] * self.stds) @ self.axes).unflatten(-1, self.mean.shape) + self.mean


def _spectrum(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The variances of `[samples, features]` along its principal axes, rising, and those axes as columns."""
    variances, axes = torch.linalg.eigh(rows.T.cov().reshape(rows.shape[1], -1))
    return variances, axes


def _leading_spectrum(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The top of `_spectrum`, found in a random subspace at a cost linear in the features.

    It is exact if the rows span no more than that subspace, and its components are uncorrelated in any case.
    """
    centred = rows.float() - rows.mean(dim=0)
    with seeded("principal components"):  # the same axes every time, and no shift in training's own draws
        size = min(2 * count + 16, *rows.shape)
        _, _, basis = torch.svd_lowrank(centred, q=size, niter=POWER_STEPS)
    variances, axes = _spectrum((centred @ basis).double())
    return variances, basis.double() @ axes
