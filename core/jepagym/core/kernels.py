"""Faster forms of operations whose CPU kernels are slow on small models. Other devices get torch's own."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

MOST_MERGED = 32  # tokens times heads
FEWEST_VECTORISED = 16  # classes of a softmax: the floats in an AVX-512 register
LEAST_PROBABILITY = 1e-30  # whose logarithm float32 still gives in full


def _applies(tensor: Tensor) -> bool:
    """`count_flops` switches torch's fast paths off, and these with them, so that it counts the plain form."""
    return tensor.is_cpu and tensor.dtype == torch.float32 and torch.backends.mha.get_fastpath_enabled()


def attention(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None) -> Tensor:
    """Scaled dot-product attention, from three `[B, tokens, heads, size]` to `[B, tokens, heads * size]`.

    `bias` broadcasts to `[B, heads, queries, keys]`.
    """
    batch, length, heads, size = queries.shape
    is_short = keys.shape[1] == length and length * heads <= MOST_MERGED
    # Only in training: a rollout that drifts amplifies any change in rounding, and stored weights keep their figures.
    if is_short and bias is None and queries.requires_grad and _applies(queries):
        # The cost is by the matrix, so all heads go in one sequence, and a mask keeps them apart.
        queries, keys, values = (part.flatten(1, 2) for part in (queries, keys, values))
        scores = torch.baddbmm(_other_heads(length, heads), queries, keys.mT, alpha=size**-0.5)
        return torch.bmm(scores.softmax(dim=-1), values).view(batch, length, heads * size)
    if bias is not None and bias.ndim == 3:
        bias = bias[None]  # torch's fused kernel takes two axes or four
    queries, keys, values = (part.transpose(1, 2) for part in (queries, keys, values))
    if bias is not None and bias.requires_grad and keys.shape[2] < FEWEST_VECTORISED and _applies(queries):
        # The fused kernel can't train a bias, and torch's other way has the slow softmax.
        return (softmax(queries @ keys.mT * size**-0.5 + bias) @ values).transpose(1, 2).flatten(2)
    return F.scaled_dot_product_attention(queries, keys, values, bias).transpose(1, 2).flatten(2)


@cache
def _other_heads(length: int, heads: int) -> Tensor:
    head = torch.arange(length * heads, device="cpu") % heads
    return torch.where(head[:, None] == head, 0.0, -torch.inf).float()


def softmax(logits: Tensor) -> Tensor:
    """Over the last axis. If that is short, torch works through it number by number, which is ten times slower."""
    if logits.shape[-1] < FEWEST_VECTORISED and _applies(logits):
        return logits.movedim(-1, 0).softmax(dim=0).movedim(0, -1)
    return logits.softmax(dim=-1)


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Of each target `[B, ...]`, under logits `[B, classes, ...]`."""
    if _applies(logits):
        return _CrossEntropy.apply(logits, targets)
    return F.cross_entropy(logits, targets, reduction="none")


class _CrossEntropy(torch.autograd.Function):
    """The gradient is the probabilities less one at the target. torch exponentiates them a second time."""

    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor) -> Tensor:
        probabilities = logits.softmax(dim=1)
        context.save_for_backward(probabilities, targets)
        likelihoods = probabilities.gather(1, targets[:, None])[:, 0]
        if likelihoods.min() < LEAST_PROBABILITY:
            return F.cross_entropy(logits, targets, reduction="none")
        return -likelihoods.log()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        probabilities, targets = context.saved_tensors
        gradient = gradient[:, None]
        return (probabilities * gradient).scatter_add_(1, targets[:, None], -gradient), None


def argmax(scores: Tensor) -> Tensor:
    """Over the last axis. NumPy's is vectorised, and torch's is not."""
    if scores.is_cpu and scores.dtype == torch.float32 and scores.ndim > 1:
        return torch.from_numpy(scores.detach().numpy().argmax(axis=-1))
    return scores.max(dim=-1).indices
