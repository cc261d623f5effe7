"""What an entry says beside its metrics. None of it is ranked."""

from collections.abc import Iterator
from statistics import median_low
from typing import Any

import numpy as np

from jepagym.benchmarks.evidence import Row
from jepagym.benchmarks.metrics.bootstrap import figures, stacked
from jepagym.benchmarks.metrics.pooling import paired_differences, pool
from jepagym.benchmarks.tasks.forecast.blame import split
from jepagym.benchmarks.tasks.forecast.eval_set import ForecastEvalSet, Scores
from jepagym.benchmarks.tasks.forecast.evaluator import Rollouts, Surprises
from jepagym.leaderboards.metrics import about
from jepagym.leaderboards.schema import Estimate


def diagnostics(row: Row, eval_set: ForecastEvalSet, ceiling_set: ForecastEvalSet) -> Iterator[tuple[str, Any]]:
    seeds: list[Rollouts] = row.details
    scores = [seed.scores for seed in seeds]
    if ceilings := [seed.ceiling for seed in seeds if seed.ceiling]:
        yield "ceiling", _dumped(ceiling_set.metrics(ceilings))
    if errors := [seed.errors for seed in seeds if seed.errors]:
        yield "blame", split(eval_set, errors)
    if health := [seed.token_health for seed in seeds if seed.token_health]:
        yield "token_health", health
    if pooled := [seed.pooled for seed in seeds if seed.pooled]:
        yield "pool", _dumped(eval_set.metrics(pooled))
    if swapped := [seed.other_actions for seed in seeds if seed.other_actions]:
        yield "other_actions", _dumped(eval_set.metrics(swapped))
        yield "action_gain", _action_gain(eval_set, scores, swapped).model_dump()
    if "survival" in scores[0].summaries:
        yield "mistakes", _mistakes(eval_set, scores)
    if surprises := [seed.surprises for seed in seeds if seed.surprises]:
        yield "surprise", _surprise(eval_set, surprises)
    if limits := [seed.limits for seed in seeds if seed.limits is not None]:
        shares = figures(np.stack(limits), eval_set.clusters)
        yield "limit", _dumped(dict(zip(("right_for_ever", "undecided"), shares, strict=True)))
    tokenizer_log = row.seeds[0].info.logs.get("tokenizer")
    if tokenizer_log and "gate_entropy" in tokenizer_log[-1]:
        yield "operator", tokenizer_log[-1]
    if eval_set.horizons is not None:
        yield "episodes_at", {str(step): int(eval_set.counts[step - 1]) for step in eval_set.steps}
    if patterns := by_pattern(eval_set, scores):
        yield "by_pattern", patterns


def faults(row: Row) -> Iterator[str]:
    for evidence in row.seeds:
        seed = evidence.info.seed
        health = evidence.details.token_health
        diverged = evidence.details.scores.diverged
        if health and health["collapsed"]:
            told = f"{health['frames_told_apart']} of {health['frames']} frames told apart"
            yield f"Seed {seed}: the tokenizer has collapsed ({told}, variance {health['variance']:.2g})."
        if diverged:
            first = min(diverged.values())
            yield f"Seed {seed}: {len(diverged)} rollouts diverged, the first at step {first}, and count as wrong."


def _action_gain(eval_set: ForecastEvalSet, seeds: list[Scores], swapped: list[Scores]) -> Estimate:
    """How much better the ranked metric is with the true actions than with another episode's, paired by episode."""
    ranked = eval_set.ranked
    true = np.stack([scores.summaries[ranked] for scores in seeds])
    other = np.stack([scores.summaries[ranked] for scores in swapped])
    better, worse = (true, other) if about(ranked).better == "higher" else (other, true)
    return paired_differences(ranked, better, worse, eval_set.clusters, same_seeds=True)[0]


def _surprise(eval_set: ForecastEvalSet, seeds: list[Surprises]) -> dict[str, Any]:
    """The accuracy on each kind of splice; and the untrained network's, with the paired gain on the first kind."""
    clusters = eval_set.clusters
    trained = stacked([seed.outcomes for seed in seeds])
    about_it = {"source": seeds[0].source, "accuracy": _dumped(pool(trained, clusters))}
    if controls := [seed.untrained for seed in seeds if seed.untrained]:
        control = stacked(controls)
        kind = next(iter(trained))
        gain = figures(trained[kind] - control[kind], clusters)[0]
        return about_it | {"untrained": _dumped(pool(control, clusters)), "gain": gain.model_dump()}
    return about_it


def _mistakes(eval_set: ForecastEvalSet, seeds: list[Scores]) -> dict[str, Any]:
    """Mean survival mixes two things: how many rollouts go wrong, and how soon those do."""
    survival = np.concatenate([scores.summaries["survival"][:, 0] for scores in seeds])
    survival = survival[np.isfinite(survival)]
    first_wrong = (survival[survival < eval_set.horizon] + 1).astype(int).tolist()
    return {"share": len(first_wrong) / len(survival), "median_step": median_low(first_wrong) if first_wrong else None}


def by_pattern(eval_set: ForecastEvalSet, seeds: list[Scores]) -> dict[str, Any]:
    patterns = np.array(eval_set.world.patterns(eval_set.episodes))
    names = [name for name in seeds[0].summaries if name.endswith("_accuracy")] or [eval_set.ranked]
    accuracies = [Scores({name: seed.summaries[name] for name in names}, {}) for seed in seeds]
    return {str(name): _dumped(eval_set.metrics(accuracies, patterns == name)) for name in np.unique(patterns)}


def _dumped(metrics: dict[str, Any]) -> dict[str, Any]:
    return {name: metric.model_dump() for name, metric in metrics.items()}
