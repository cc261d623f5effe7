"""How indices or vectors enter a transformer."""

import torch
from torch import Tensor, nn

from jepagym.core.interfaces import Form, Spec


def slots_of(form: Form, spec: Spec) -> int:
    return 1 if form == "mean" else spec.slots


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
