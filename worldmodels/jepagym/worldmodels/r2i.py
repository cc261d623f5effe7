"""Representation to index (Discrete-JEPA, appendix B.1.1)."""

from jepagym.core.interfaces import Form
from jepagym.worldmodels.i2i import I2I


class R2I(I2I):
    """I2I's loss, from the code vectors and not their indices. A rollout feeds its output back through the codebook."""

    reads: Form = "vectors"
