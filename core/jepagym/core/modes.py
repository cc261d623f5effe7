"""Train and eval modes, and looking at a model without changing it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn


def held_in_eval(model: nn.Module) -> list[nn.Module]:
    """The parts of a new model that its author left in eval mode to keep them as they are, as a frozen backbone."""

    def is_frozen(part: nn.Module) -> bool:
        weights = list(part.parameters())
        return bool(weights) and not any(weight.requires_grad for weight in weights)

    def keeps_statistics(part: nn.Module) -> bool:
        return model.training and getattr(part, "track_running_stats", False)

    return [part for part in model.modules() if not part.training and (is_frozen(part) or keeps_statistics(part))]


def start_training(model: nn.Module, but: Sequence[nn.Module]) -> None:
    model.train()
    for part in but:
        part.eval()


@contextmanager
def unchanged(model: nn.Module) -> Iterator[None]:
    """Afterwards the model has the modes and buffers that it has now."""
    modes = {part: part.training for part in model.modules()}
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers() if not nn.parameter.is_lazy(buffer)}
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode
        with torch.no_grad():
            for name, saved in buffers.items():
                owner, _, leaf = name.rpartition(".")
                current = model.get_buffer(name)
                if current.shape == saved.shape:
                    current.copy_(saved)
                else:
                    setattr(model.get_submodule(owner), leaf, saved)
