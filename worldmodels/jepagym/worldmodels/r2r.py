"""Representation to representation: vectors are regressed, and fed back as they are."""

from torch import Tensor

from jepagym.core.interfaces import Form
from jepagym.worldmodels.block_model import BlockModel


class R2RConcat(BlockModel):
    reads: Form = "vectors"
    predicts: Form = "vectors"

    def errors(self, outputs: Tensor, future: Tensor) -> Tensor:
        return (outputs - future).square().mean(dim=-1)

    def choose(self, outputs: Tensor) -> Tensor:
        return self.standardise.undo(outputs)


class R2RAvgPool(R2RConcat):
    reads: Form = "mean"
    predicts: Form = "mean"
