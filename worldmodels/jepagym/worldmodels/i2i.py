"""Index to index (Discrete-JEPA, appendix B.1.1): indices are embedded afresh, and the next ones are classified."""

import torch.nn.functional as F
from torch import Tensor

from jepagym.core.interfaces import Form, Losses, Tokens
from jepagym.worldmodels.block_model import BlockModel


class I2I(BlockModel):
    reads: Form = "indices"
    predicts: Form = "indices"

    def loss(self, clip: Tokens, actions: Tensor | None = None) -> Losses:
        """Cross-entropy of the next block's indices."""
        context, future = self.corrupted_context(clip), self.future(clip)
        logits = self(context, actions, future.slots)  # [B, block, slots, codes]
        errors = F.cross_entropy(logits.flatten(0, 2), future.values.flatten(), reduction="none")
        return {"prediction": future.mean(errors.view_as(future.values))}

    def choose(self, outputs: Tensor) -> Tensor:
        return outputs.max(dim=-1).indices
