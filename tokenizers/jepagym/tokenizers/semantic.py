"""The path from an encoder's semantic outputs to the tokens that are quantized."""

import torch
from torch import Tensor, nn

from jepagym.tokenizers.settings import SemanticConfig


class SemanticHead(nn.Module):
    def __init__(self, settings: SemanticConfig, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, settings.dim)
        # A slot's output is mostly its own learned token. Batch norm leaves what depends on the image.
        self.norm = (
            nn.BatchNorm1d(settings.slots * settings.dim, eps=1e-8, affine=False) if settings.batch_norm else None
        )

    def forward(self, semantic: Tensor) -> Tensor:
        with torch.autocast(semantic.device.type, enabled=False):  # bfloat16 would round away what batch norm keeps
            tokens = self.linear(semantic.float())  # [B, slots, dim]
            return tokens if self.norm is None else self.norm(tokens.flatten(1)).view_as(tokens)

    def calibrate(self, semantic: Tensor) -> None:
        """Replace the running statistics, which lag behind the weights, by those of a large sample."""
        if self.norm is not None:
            self.norm.running_var, self.norm.running_mean = torch.var_mean(self.linear(semantic).flatten(1), dim=0)
