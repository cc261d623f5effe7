"""Index to index: indices are embedded afresh, and the next ones are classified."""

import torch.nn.functional as F
from torch import Tensor

from jepagym.core.interfaces import Form
from jepagym.worldmodels.block_model import BlockModel


class I2I(BlockModel):
    reads: Form = "indices"
    predicts: Form = "indices"

    def errors(self, outputs: Tensor, future: Tensor) -> Tensor:
        return F.cross_entropy(outputs.flatten(0, -2), future.flatten(), reduction="none").view(future.shape)

    def choose(self, outputs: Tensor) -> Tensor:
        return outputs.max(dim=-1).indices
