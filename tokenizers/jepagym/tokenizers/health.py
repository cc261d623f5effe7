"""Whether tokens still depend on the image. A low loss doesn't say: a constant encoder has the lowest of all."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jepagym.core.interfaces import Tokens

LEAST_RELATIVE_VARIANCE = 1e-6
LEAST_SHARE_TOLD_APART = 0.5


@dataclass(frozen=True)
class Health:
    frames: int
    frames_told_apart: int
    variance: float  # between images, averaged over slots and dimensions
    effective_rank: float
    codes_per_slot: list[int] | None
    collapsed: bool


def measure_health(tokens: Tokens) -> Health:
    """From the tokens of distinct frames, `[frames, slots, dim]`."""
    flat = tokens.vectors.flatten(1).float()
    variance = float(flat.var(dim=0, correction=0).mean())
    told_apart = len((flat if tokens.indices is None else tokens.indices).unique(dim=0))
    constant = variance <= LEAST_RELATIVE_VARIANCE * float(flat.square().mean())
    return Health(
        frames=len(flat),
        frames_told_apart=told_apart,
        variance=variance,
        effective_rank=0.0 if constant else effective_rank(flat),
        codes_per_slot=None if tokens.indices is None else [len(slot.unique()) for slot in tokens.indices.T],
        collapsed=constant or told_apart < LEAST_SHARE_TOLD_APART * len(flat),
    )


def effective_rank(features: Tensor) -> float:
    """The exponential of the entropy of the centred features' normalised singular values (Roy and Vetterli, 2007)."""
    values = torch.linalg.svdvals(features - features.mean(dim=0))
    return float(torch.special.entr(values / values.sum()).sum().exp()) if values.sum() > 0 else 0.0
