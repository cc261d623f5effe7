"""A row of the table: one model's scores for each seed, and the entry that they make."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from jepagym.benchmarks.scoring.bootstrap import Floats, figures
from jepagym.benchmarks.scoring.exam import Exam, Scores
from jepagym.benchmarks.scoring.scorer import Scorer
from jepagym.benchmarks.stages import Stage, budget
from jepagym.benchmarks.tracks.sequences.clips import Clips
from jepagym.benchmarks.tracks.sequences.pipeline import Pipeline, Streaming
from jepagym.core.runtime import seeded, versions
from jepagym.envs.world import Frames
from jepagym.leaderboards.schema import Entry, Kind, Metric
from jepagym.tokenizers.health import measure_health
from jepagym.worldmodels.rollout import LoopingRollout

HEALTH_CLIPS, HEALTH_FRAMES = 256, 512


@dataclass
class Row:
    name: str
    kind: Kind
    seeds: list[int] = field(default_factory=list)
    scores: list[Scores] = field(default_factory=list)

    def add(self, seed: int, scores: Scores) -> None:
        self.seeds.append(seed)
        self.scores.append(scores)

    def curve(self, metric: str) -> Floats:
        return np.asarray(np.mean([scores.curves[metric] for scores in self.scores], axis=0))

    def entry(self, exam: Exam, unavailable: dict[str, str]) -> Entry:
        metrics: dict[str, Metric | None] = {**exam.metrics(self.scores), **dict.fromkeys(unavailable)}
        details = self.details(exam)
        if patterns := by_pattern(exam, self.scores):
            details["diagnostics"] = details.get("diagnostics", {}) | {"by_pattern": patterns}
        common: dict[str, Any] = {"name": self.name, "kind": self.kind, "seeds": self.seeds, "versions": versions()}
        return Entry(**common, metrics=metrics, unavailable=unavailable, **details)

    def details(self, exam: Exam) -> dict[str, Any]:
        learns_nothing = {"parameters": 0, "training_steps": 0, "seconds": 0.0, "uses_labels": False}
        return learns_nothing if self.kind == "reference" else {}


@dataclass
class PipelineRow(Row):
    """Adds what only our own pipelines can show. None of it is ranked."""

    kind: Kind = "pipeline"
    stages: list[list[Stage]] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    ceilings: list[Scores] = field(default_factory=list)
    pooled: list[Scores] = field(default_factory=list)
    limits: list[Floats] = field(default_factory=list)
    health: list[dict[str, Any]] = field(default_factory=list)

    def score(self, pipeline: Pipeline, scorer: Scorer, ceilings: dict[Any, Scores]) -> None:
        """`ceilings` holds those computed so far, which pipelines with one tokenizer and decoder share."""
        spec, label = pipeline.spec, f"{self.name}, seed {pipeline.spec.seed}"
        with seeded(spec.seed, "scoring"):
            self.add(spec.seed, scorer.score(Streaming(pipeline), label))
            key = (pipeline.tokenizer, pipeline.decoding.stage, pipeline.world_model.model.predicts)
            if key not in ceilings:
                ceilings[key] = _ceiling(pipeline, scorer, f"the ceiling of {label}")
            self.ceilings.append(ceilings[key])
            if pipeline.pooled is not None:
                pooled = Streaming(replace(pipeline, decoding=pipeline.pooled))
                self.pooled.append(Scorer(scorer.exam).score(pooled, f"{label}, pool probe"))
            if pipeline.can_loop and (limits := _limits(pipeline, scorer, self.scores[-1])) is not None:
                self.limits.append(limits)
            self.health.append(_health(pipeline, scorer.exam))
        self.stages.append(pipeline.stages)
        discrete = spec.vocabulary and pipeline.world_model.model.predicts == "indices"
        slots = 1 if pipeline.world_model.model.predicts == "mean" else spec.slots
        labels = pipeline.decoding.uses_labels or getattr(pipeline.tokenizer.model, "uses_labels", False)
        self.facts = {
            "clip_length": spec.context + spec.block,
            "uses_labels": bool(labels),
            "bits_per_frame": slots * (math.log2(spec.vocabulary or 1) if discrete else 32.0 * spec.dim),
        }

    def details(self, exam: Exam) -> dict[str, Any]:
        diagnostics: dict[str, Any] = {"ceiling": _dumped(exam.metrics(self.ceilings)), "token_health": self.health}
        if self.pooled:
            diagnostics["pool"] = _dumped(exam.metrics(self.pooled))
        if self.limits:
            shares = figures(np.stack(self.limits), exam.clusters)
            diagnostics["limit"] = _dumped(dict(zip(("right_for_ever", "undecided"), shares, strict=True)))
        if "gate_entropy" in (last := (self.stages[0][0].record["log"] or [{}])[-1]):
            diagnostics["operator"] = last
        notes = list(self.notes)
        for seed, scores, health in zip(self.seeds, self.scores, self.health, strict=True):
            if health["collapsed"]:
                told = f"{health['frames_told_apart']} of {health['frames']} frames told apart"
                notes.append(f"Seed {seed}: the tokenizer has collapsed ({told}, variance {health['variance']:.2g}).")
            if scores.diverged:
                count, first = len(scores.diverged), min(scores.diverged.values())
                notes.append(f"Seed {seed}: {count} rollouts diverged, the first at step {first}, and count as wrong.")
        return budget(self.stages) | self.facts | {"diagnostics": diagnostics, "notes": notes}


def by_pattern(exam: Exam, seeds: list[Scores]) -> dict[str, Any]:
    patterns = np.array(exam.world.patterns(exam.episodes))
    accuracies = [
        Scores({name: values for name, values in seed.summaries.items() if name.endswith("_accuracy")}, {})
        for seed in seeds
    ]
    return {str(name): _dumped(exam.metrics(accuracies, patterns == name)) for name in np.unique(patterns)}


def _dumped(metrics: dict[str, Any]) -> dict[str, Any]:
    return {name: metric.model_dump() for name, metric in metrics.items()}


def _ceiling(pipeline: Pipeline, scorer: Scorer, label: str) -> Scores:
    exam, world = scorer.exam, scorer.exam.world
    end = world.context + exam.horizon

    def source(numbers: range, context: Frames) -> Iterator[Frames]:
        for start in range(world.context, end, 1000):
            truth = world.clip(exam.episodes[numbers], start, min(start + 1000, end))
            yield pipeline.reconstruct(truth[0], context[0])[None]

    return scorer.score_source(source, label, batch=1)


@torch.no_grad()
def _limits(pipeline: Pipeline, scorer: Scorer, scores: Scores) -> Floats | None:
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


def _health(pipeline: Pipeline, exam: Exam) -> dict[str, Any]:
    clips = Clips(exam.world, "val", HEALTH_CLIPS)
    frames = clips.frames(clips.distinct[0][:HEALTH_FRAMES])
    return asdict(measure_health(pipeline.encode(frames).map(lambda tensor: tensor.nan_to_num(0, 0, 0).cpu())))
