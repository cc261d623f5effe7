"""Actions as a network reads them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def action_size(space: Any) -> int:
    """How many numbers `action_vectors` gives for one action, and 0 in a world without actions."""
    if space is None:
        return 0
    return int(space.n) if hasattr(space, "n") else int(space.shape[0])


def action_vectors(actions: Tensor, space: Any) -> Tensor:
    """Float `[..., size]`: one-hot if the actions are discrete."""
    return F.one_hot(actions, int(space.n)).to(torch.float32) if hasattr(space, "n") else actions
