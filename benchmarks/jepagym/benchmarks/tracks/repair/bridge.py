"""The linear bridge: how much of the clean output on the masked patches can be read from the corrupted run."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from jepagym.benchmarks.scoring.bootstrap import Floats

PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 10.0)  # relative to the mean variance

Tokens = tuple[Tensor, Tensor]
"""One image's inputs and targets, each `[masked patches, width]`."""


def bridge(fitting: Sequence[Tokens], held_out: Sequence[Tokens]) -> Floats:
    """For each held-out image, the mean cosine after a ridge map, and that of predicting the mean: `[images, 2]`."""
    cut = len(fitting) - max(len(fitting) // 4, 1)
    penalty = max(PENALTIES, key=lambda penalty: float(_cosines(_ridge(fitting[:cut], penalty), fitting[cut:]).mean()))
    mean = torch.cat([targets for _, targets in fitting]).mean(dim=0)
    predictors = (_ridge(fitting, penalty), lambda inputs: mean.expand(len(inputs), -1))
    return torch.stack([_cosines(predict, held_out) for predict in predictors], dim=1).double().numpy()


def _ridge(images: Sequence[Tokens], penalty: float) -> Callable[[Tensor], Tensor]:
    inputs, targets = (torch.cat(part).double() for part in zip(*images, strict=True))
    input_mean, target_mean = inputs.mean(dim=0), targets.mean(dim=0)
    scatter = (inputs - input_mean).T @ (inputs - input_mean)
    scatter.diagonal().add_(penalty * scatter.diagonal().mean() + 1e-12)
    weights = torch.linalg.solve(scatter, (inputs - input_mean).T @ (targets - target_mean))
    return lambda values: ((values - input_mean) @ weights + target_mean).float()


def _cosines(predict: Callable[[Tensor], Tensor], images: Sequence[Tokens]) -> Tensor:
    return torch.stack([F.cosine_similarity(predict(inputs), targets).mean() for inputs, targets in images])
