"""A recurrent control. Does a result rest on a Transformer that predicts in blocks?"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from jepagym.core.interfaces import Spec, Tokens
from jepagym.worldmodels.block_model import BlockModel
from jepagym.worldmodels.i2i import I2I
from jepagym.worldmodels.r2r import R2RConcat
from jepagym.worldmodels.settings import WorldModelConfig


class GRULayers(nn.Module):
    """In the place of a backbone's Transformer: residual GRUs over time."""

    def __init__(self, settings: WorldModelConfig, length: int, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.GRU(width, width, batch_first=True) for _ in range(settings.depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, additions: Tensor | None = None) -> Tensor:
        for index, layer in enumerate(self.layers):
            tokens = tokens if additions is None else tokens + additions[index]
            tokens = tokens + layer(tokens)[0]
        return self.norm(tokens)


class Recurrent(BlockModel):
    """Predicts one frame at a time. Each block starts from a fresh state, so it never runs longer than in training."""

    def __init__(self, spec: Spec, config: WorldModelConfig) -> None:
        super().__init__(spec, replace(config, layout="frame") if config.layout == "slot" else config, GRULayers)
        self.frames_read = spec.context + spec.block - 1  # teacher forcing

    def make_cue(self, size: int) -> nn.Module:
        """Each frame hears of the action that follows it."""
        return nn.Linear(size, self.settings.width)

    def predict(self, context: Tokens, actions: Tensor | None = None) -> Tensor:
        inputs, frames = self.standardised(context, self.reads), []
        for _ in range(self.spec.block):
            so_far = None if actions is None else actions[:, : inputs.shape[1]]
            frames.append(self.choose(self(inputs, so_far)[:, -1:]))
            latest = frames[-1] if self.reads == "indices" else self.standardise(frames[-1])
            inputs = torch.cat([inputs, latest], dim=1)
        return torch.cat(frames, dim=1)


class IndexGRU(Recurrent, I2I):
    pass


class VectorGRU(Recurrent, R2RConcat):
    pass


def gru(spec: Spec, config: WorldModelConfig) -> Recurrent:
    return (IndexGRU if spec.vocabulary else VectorGRU)(spec, config)
