"""Representation to representation (Discrete-JEPA, appendix B.1.2): vectors are regressed, and fed back as they are."""

from torch import Tensor

from jepagym.core.interfaces import Form, Losses, Tokens
from jepagym.worldmodels.block_model import BlockModel


class R2RConcat(BlockModel):
    reads: Form = "vectors"
    predicts: Form = "vectors"

    def loss(self, clip: Tokens, actions: Tensor | None = None) -> Losses:
        """Squared error of the next block's vectors."""
        context, future = self.corrupted_context(clip), self.future(clip)
        vectors = self(context, actions, future.slots)  # [B, block, slots, dim]
        return {"prediction": future.mean((vectors - future.values).square().mean(dim=-1))}

    def choose(self, outputs: Tensor) -> Tensor:
        return self.standardise.undo(outputs)


class R2RAvgPool(R2RConcat):
    """The same, on one token a frame: the mean of its vectors."""

    reads: Form = "mean"
    predicts: Form = "mean"


class R2RSnap(R2RConcat):
    """R2R's network and loss, with each predicted vector rounded to the nearest code. Does rounding stop the drift?"""

    needs_codes = True

    def choose(self, outputs: Tensor) -> Tensor:
        assert self.codes is not None
        return self.codes.vectors[self.codes.nearest(super().choose(outputs))]
