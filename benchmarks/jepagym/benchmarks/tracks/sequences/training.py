"""Training an assembly: the tokenizer on frames, then everything else on its cached tokens."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from jepagym.benchmarks.stages import Stage, Stages
from jepagym.benchmarks.tracks.sequences.assembly import Assembly
from jepagym.benchmarks.tracks.sequences.clips import Clips, TokenCache
from jepagym.core.layers import as_tensor
from jepagym.core.training import endless


def train(assembly: Assembly, clips: Clips, stages: Stages, statistics_sample: int) -> None:
    def train_on(stage: Stage, draw: Callable[[int], Any]) -> None:
        stages.train(stage, endless(partial(draw, stage.batch_size)), partial(draw, statistics_sample))

    if not assembly.pipelines:
        return
    device = torch.device(assembly.spec.device)
    train_on(assembly.tokenizer, lambda count: as_tensor(clips.frames(clips.random_places(count)), device))
    cache = TokenCache(clips, assembly.tokenizer.model, device)
    for decoding in assembly.decodings.values():
        train_on(decoding.stage, partial(decoding.batch, cache))
    for pipeline in assembly.pipelines:
        train_on(pipeline.world_model, cache.random_clips)
