"""A tokenizer, a world model and a decoder as one Forecaster."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jepagym.benchmarks.stages import Stage
from jepagym.benchmarks.tracks.sequences.clips import at_once, encode
from jepagym.benchmarks.tracks.sequences.decoding import Decoding
from jepagym.core.chunks import Chunk
from jepagym.core.digests import digests, distinct
from jepagym.core.errors import require, require_whole
from jepagym.core.interfaces import Spec, Tokens
from jepagym.envs.world import MAX_HORIZON, Frames
from jepagym.worldmodels.rollout import Lookup, LoopingRollout, as_tokens, rollout

CHUNK_STEPS = 120


@dataclass(frozen=True)
class Pipeline:
    tokenizer: Stage
    world_model: Stage
    decoding: Decoding
    spec: Spec
    pooled: Decoding | None = None  # the published probe, reported beside the one that decodes

    @property
    def batch_size(self) -> int:
        return at_once(64, self.spec.frame_shape)

    @property
    def name(self) -> str:
        return f"{self.tokenizer.name}+{self.world_model.name}"

    @property
    def stages(self) -> list[Stage]:
        return [self.tokenizer, self.world_model] + ([self.decoding.stage] if self.decoding.stage else [])

    @property
    def all_stages(self) -> list[Stage]:
        return self.stages + ([self.pooled.stage] if self.pooled and self.pooled.stage else [])

    @property
    def lookup(self) -> Lookup | None:
        return getattr(self.tokenizer.model, "lookup", None)

    @property
    def can_loop(self) -> bool:
        """A plug-in may draw random numbers or keep state, so only our own models are trusted to repeat."""
        return self.world_model.model.predicts == "indices" and self.world_model.arguments is None

    def predict(self, context: Frames, horizon: int) -> Frames:
        """The next `horizon` frames as one array. The scorer uses `stream`, which needs less memory."""
        return np.concatenate([chunk.frames for chunk in self.stream(context, horizon)], axis=1)

    @torch.no_grad()
    def stream(self, context: Frames, horizon: int) -> Iterator[Chunk]:
        require_whole("horizon", horizon, 1, MAX_HORIZON)
        wanted = (self.spec.context, *self.spec.frame_shape)
        require(
            context.shape[1:] == wanted and context.dtype == np.uint8,
            f"{self.name} was trained on {self.spec.track}, and takes uint8 contexts of shape {wanted}, "
            f"not {context.dtype} {context.shape[1:]}. Use a track with the same frames and context.",
        )
        model, tokens = self.world_model.model, self.encode(context)
        blocks = LoopingRollout(model, tokens, self.lookup) if self.can_loop else rollout(model, tokens, self.lookup)
        diverged = np.zeros((len(context), 1), bool)
        for values in _regrouped(blocks, horizon):
            broken = ~values.flatten(2).isfinite().all(dim=2).numpy(force=True)
            diverged = np.logical_or.accumulate(broken, axis=1) | diverged[:, -1:]
            frames = np.empty((*diverged.shape, *self.spec.frame_shape), np.uint8)
            for episode, own in enumerate(values):
                frames[episode] = self.decode(own.nan_to_num(0, 0, 0), context[episode])
            frames[diverged] = 0
            yield Chunk(frames, diverged)

    def encode(self, frames: Frames) -> Tokens:
        return encode(self.tokenizer.model, frames, torch.device(self.spec.device))

    def decode(self, values: Tensor, context: Frames) -> Frames:
        """One episode's frames from indices or vectors `[T, slots, ...]`. Each distinct token set is decoded once."""
        first, inverse = distinct(digests(values.numpy(force=True)))
        return self.decoding.frames(as_tokens(values[first], self.lookup), context).take(inverse, axis=0)

    def reconstruct(self, frames: Frames, context: Frames) -> Frames:
        """One episode's true frames, encoded and decoded: what a perfect world model would give."""
        first, inverse = distinct(digests(frames))
        values = self.encode(frames[first]).as_form(self.world_model.model.predicts)
        return self.decode(values, context).take(inverse, axis=0)


@dataclass(frozen=True)
class Streaming:
    """A pipeline as the scorer calls it."""

    pipeline: Pipeline

    @property
    def batch_size(self) -> int:
        return self.pipeline.batch_size

    def predict(self, context: Frames, horizon: int) -> Any:
        return self.pipeline.stream(context, horizon)


def _regrouped(blocks: Iterable[Tensor], horizon: int) -> Iterator[Tensor]:
    """Endless blocks as chunks of about `CHUNK_STEPS` that add up to the horizon."""
    pending: list[Tensor] = []
    for block in blocks:
        pending.append(block[:, :horizon])
        horizon -= pending[-1].shape[1]
        if not horizon or len(pending) * block.shape[1] >= CHUNK_STEPS:
            yield torch.cat(pending, dim=1)
            pending.clear()
        if not horizon:
            return
