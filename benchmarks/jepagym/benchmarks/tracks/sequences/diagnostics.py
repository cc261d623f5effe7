"""What only a look inside our own pipelines can show. None of it is ranked."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch

from jepagym.benchmarks.scoring.bootstrap import Floats
from jepagym.benchmarks.scoring.exam import Scores
from jepagym.benchmarks.scoring.scorer import Scorer
from jepagym.benchmarks.tracks.sequences.clips import Clips
from jepagym.benchmarks.tracks.sequences.pipeline import Pipeline
from jepagym.benchmarks.tracks.sequences.true_factors import TrueFactors
from jepagym.core.digests import digests, distinct
from jepagym.envs.world import Frames, World
from jepagym.tokenizers.health import measure_health
from jepagym.worldmodels.rollout import LoopingRollout

HEALTH_CLIPS, HEALTH_FRAMES = 256, 512


@dataclass(frozen=True)
class Ceilings:
    """The scores of the true future, encoded and decoded. Pipelines with one tokenizer and decoder share theirs."""

    scorer: Scorer
    known: dict[Any, Scores] = field(default_factory=dict)

    def of(self, pipeline: Pipeline, label: str) -> Scores:
        exam, world = self.scorer.exam, self.scorer.exam.world
        end = world.context + exam.horizon

        def source(numbers: range, context: Frames) -> Iterator[Frames]:
            for start in range(world.context, end, 1000):
                truth = world.clip(exam.episodes[numbers], start, min(start + 1000, end))
                yield pipeline.reconstruct(truth[0], context[0])[None]

        key = (pipeline.tokenizer, pipeline.decoding.stage, pipeline.world_model.model.predicts)
        if key not in self.known:
            self.known[key] = self.scorer.score_source(source, f"the ceiling of {label}", batch=1)
        return self.known[key]


@torch.no_grad()
def limits(pipeline: Pipeline, scorer: Scorer, scores: Scores) -> Floats | None:
    """For each episode, whether it is right for ever, and whether that is undecided: `[episodes, 2]`.

    Once the rollout loops, it and the truth repeat together after the least common multiple of their periods.
    """
    exam, block, batch = scorer.exam, pipeline.spec.block, scorer.batch_for(pipeline)
    periods = exam.world.periods(exam.episodes)
    if periods is None or "survival" not in scores.summaries:
        return None
    starts, lengths = [], []
    for first in range(0, exam.count, batch):
        context = pipeline.encode(exam.world.clip(exam.episodes[first : first + batch], 0, exam.world.context))
        rollout = LoopingRollout(pipeline.world_model.model, context, pipeline.lookup)
        for _ in islice(rollout, exam.horizon // block):
            if rollout.lengths.all():
                break
        starts.append(block * rollout.starts.numpy())
        lengths.append(block * rollout.lengths.numpy())
    start, length = np.concatenate(starts), np.concatenate(lengths)
    covered = (length > 0) & (start + np.lcm(length, periods) <= exam.horizon)
    survived = scores.summaries["survival"][:, 0] == exam.horizon
    return np.stack([survived & covered, survived & ~covered], axis=1).astype(np.float64)


def health(pipeline: Pipeline, world: World) -> dict[str, Any]:
    """With `agreement`, where the world has twins: the share of indices that stay when only its noise changes."""
    clips = Clips(world, "val", HEALTH_CLIPS)
    episodes, times = clips.locate(clips.distinct[0][:HEALTH_FRAMES])
    frames = world.frames(episodes, times)
    tokens = pipeline.encode(frames[:, 0])
    scenes, _ = distinct(digests(world.scored(frames)[:, 0]))  # merging frames that differ in noise alone is no fault
    measured = asdict(measure_health(tokens.map(lambda tensor: tensor[scenes].nan_to_num(0, 0, 0).cpu())))
    measured["collapsed"] &= not isinstance(pipeline.tokenizer.model, TrueFactors)  # the scene isn't theirs to hold
    if tokens.indices is not None and (twins := world.twins(episodes)) is not None:
        same = pipeline.encode(world.frames(twins, times)[:, 0]).as_form("indices") == tokens.indices
        measured["agreement"] = float(same.float().mean())
    return measured
