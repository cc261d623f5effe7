"""Drawing a class from a model's logits."""

import torch
from torch import Tensor

from jepagym.core.kernels import argmax


def sample(logits: Tensor, temperature: float, cutoff: float, uniform: Tensor | None = None) -> Tensor:
    """From `[..., classes]`; the likeliest at temperature 0.

    A class less than `cutoff` times as likely as the likeliest is never drawn (min-p sampling). A rollout draws
    thousands of times, so without that it would meet every unlikely mistake.
    """
    if temperature == 0:
        return argmax(logits)
    weights = ((logits - logits.amax(dim=-1, keepdim=True)) / temperature).exp()
    totals = weights.masked_fill_(weights < cutoff, 0).cumsum(dim=-1)
    uniform = torch.rand_like(totals[..., :1]) if uniform is None else uniform
    drawn = (1 - uniform) * totals[..., -1:]  # above 0, so never on a class that was cut
    return torch.searchsorted(totals, drawn)[..., 0].clamp_(max=logits.shape[-1] - 1)


def sample_coupled(logits: Tensor, temperature: float, cutoff: float) -> Tensor:
    """As `sample`, from `[..., tokens, classes]`, but a frame's tokens share one random number.

    Each token keeps its own probabilities. They all take their likeliest class together, or all a less likely one.
    """
    ranked, classes = logits.sort(dim=-1, descending=True)
    ranks = sample(ranked, temperature, cutoff, uniform=torch.rand_like(ranked[..., :1, :1]))
    return classes.gather(-1, ranks[..., None])[..., 0]
