"""Representation to index: I2I's output from quantized vectors. The rollout feeds it back through the codebook."""

from jepagym.core.interfaces import Form
from jepagym.worldmodels.i2i import I2I


class R2I(I2I):
    reads: Form = "vectors"
