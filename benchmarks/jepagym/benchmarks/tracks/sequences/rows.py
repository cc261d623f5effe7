"""A row of the table: one model's scores for each seed, and the entry that they make."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jepagym.benchmarks.scoring.bootstrap import Floats, figures
from jepagym.benchmarks.scoring.exam import Exam, Scores
from jepagym.benchmarks.scoring.scorer import Scorer
from jepagym.benchmarks.stages import Stage, budget
from jepagym.benchmarks.tracks.sequences import diagnostics
from jepagym.benchmarks.tracks.sequences.diagnostics import Ceilings
from jepagym.benchmarks.tracks.sequences.pipeline import Pipeline, Streaming
from jepagym.core.runtime import seeded, versions
from jepagym.leaderboards.schema import Entry, Kind, Metric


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
    kind: Kind = "pipeline"
    stages: list[list[Stage]] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    ceilings: list[Scores] = field(default_factory=list)
    ceiling_exam: Exam | None = None
    pooled: list[Scores] = field(default_factory=list)
    limits: list[Floats] = field(default_factory=list)
    health: list[dict[str, Any]] = field(default_factory=list)

    def score(self, pipeline: Pipeline, scorer: Scorer, ceilings: Ceilings) -> None:
        spec, label = pipeline.spec, f"{self.name}, seed {pipeline.spec.seed}"
        with seeded(spec.seed, "scoring"):
            self.add(spec.seed, scorer.score(Streaming(pipeline), label))
            self.ceilings.append(ceilings.of(pipeline, label))
            if pipeline.pooled is not None:
                pooled = Streaming(replace(pipeline, decoding=pipeline.pooled))
                self.pooled.append(Scorer(scorer.exam).score(pooled, f"{label}, pool probe"))
            if pipeline.can_loop and (limits := diagnostics.limits(pipeline, scorer, self.scores[-1])) is not None:
                self.limits.append(limits)
            self.health.append(diagnostics.health(pipeline, scorer.exam.world))
        self.stages.append(pipeline.stages)
        self.ceiling_exam = ceilings.scorer.exam
        discrete = spec.vocabulary and pipeline.world_model.model.predicts == "indices"
        slots = 1 if pipeline.world_model.model.predicts == "mean" else spec.slots
        labels = pipeline.decoding.uses_labels or getattr(pipeline.tokenizer.model, "uses_labels", False)
        self.facts = {
            "clip_length": spec.context + spec.block,
            "uses_labels": bool(labels),
            "bits_per_frame": slots * (math.log2(spec.vocabulary or 1) if discrete else 32.0 * spec.dim),
        }

    def details(self, exam: Exam) -> dict[str, Any]:
        ceiling = (self.ceiling_exam or exam).metrics(self.ceilings)
        found: dict[str, Any] = {"ceiling": _dumped(ceiling), "token_health": self.health}
        if self.pooled:
            found["pool"] = _dumped(exam.metrics(self.pooled))
        if self.limits:
            shares = figures(np.stack(self.limits), exam.clusters)
            found["limit"] = _dumped(dict(zip(("right_for_ever", "undecided"), shares, strict=True)))
        if "gate_entropy" in (last := (self.stages[0][0].record["log"] or [{}])[-1]):
            found["operator"] = last
        notes = list(self.notes)
        for seed, scores, health in zip(self.seeds, self.scores, self.health, strict=True):
            if health["collapsed"]:
                told = f"{health['frames_told_apart']} of {health['frames']} frames told apart"
                notes.append(f"Seed {seed}: the tokenizer has collapsed ({told}, variance {health['variance']:.2g}).")
            if scores.diverged:
                count, first = len(scores.diverged), min(scores.diverged.values())
                notes.append(f"Seed {seed}: {count} rollouts diverged, the first at step {first}, and count as wrong.")
        return budget(self.stages) | self.facts | {"diagnostics": found, "notes": notes}


def by_pattern(exam: Exam, seeds: list[Scores]) -> dict[str, Any]:
    patterns = np.array(exam.world.patterns(exam.episodes))
    names = [name for name in seeds[0].summaries if name.endswith("_accuracy")] or ["mse"]
    accuracies = [Scores({name: seed.summaries[name] for name in names}, {}) for seed in seeds]
    return {str(name): _dumped(exam.metrics(accuracies, patterns == name)) for name in np.unique(patterns)}


def _dumped(metrics: dict[str, Any]) -> dict[str, Any]:
    return {name: metric.model_dump() for name, metric in metrics.items()}
