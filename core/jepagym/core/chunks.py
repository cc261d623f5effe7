"""Predictions as they arrive from outside: whole or in chunks of time, checked and never guessed at."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from jepagym.core.errors import InputError, require


@dataclass(frozen=True)
class Chunk:
    """Consecutive predicted frames `[B, T, H, W, 3]`. Only our own pipelines mark steps as diverged `[B, T]`."""

    frames: NDArray[Any]
    diverged: NDArray[np.bool_] | None = None


def chunks(prediction: Any, shape: tuple[int, ...], name: str) -> Iterator[Chunk]:
    """One array or an iterable of them, which along time must add up to `shape`, `[B, horizon, H, W, 3]`."""
    batch, horizon, *frame = shape
    remedy = f"Return frames of shape {shape}, which is [batch, time, height, width, 3], whole or in chunks of time."
    parts = [prediction] if hasattr(prediction, "shape") else prediction
    require(isinstance(parts, Iterable), f"{name} returned {type(prediction).__name__}. {remedy}")
    steps = 0
    for part in parts:
        chunk = part if isinstance(part, Chunk) else Chunk(as_array(part, name))
        found = chunk.frames.shape
        require(found[:1] + found[2:] == (batch, *frame) and found[1], f"{name} returned the shape {found}. {remedy}")
        steps += found[1]
        require(steps <= horizon, f"{name} returned more than the {horizon} steps that were asked for. {remedy}")
        yield chunk
    require(steps == horizon, f"{name} returned {steps} steps of the {horizon} that were asked for. {remedy}")


def as_array(values: Any, name: str) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} returned something that is not an array ({error}). Return an array.") from None
