"""Scoring one seed of one model, with the diagnostics that it allows. None of those is ranked."""

from collections.abc import Callable, Hashable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from jepagym.benchmarks.evidence import ModelInfo
from jepagym.benchmarks.metrics.bootstrap import Floats
from jepagym.benchmarks.models.token_health import token_health
from jepagym.benchmarks.models.untrained import untrained
from jepagym.benchmarks.tasks.forecast.blame import Errors, Sample, errors_of, rollout_errors, ways_of
from jepagym.benchmarks.tasks.forecast.clusters import partners
from jepagym.benchmarks.tasks.forecast.eval_set import ForecastEvalSet, Scores
from jepagym.benchmarks.tasks.forecast.long_work import episode_batches
from jepagym.benchmarks.tasks.forecast.scorer import Scorer
from jepagym.benchmarks.tasks.forecast.surprise import Surprise, outcomes, over_time, surprise_of
from jepagym.core import console
from jepagym.core.actions import with_actions
from jepagym.core.interfaces import Forecaster
from jepagym.core.runtime import seeded
from jepagym.envs.world import Frames, Ints, span
from jepagym.worldmodels.decoding import ColourDecoding, PaletteDecoding
from jepagym.worldmodels.forecaster import TrainedModel
from jepagym.worldmodels.pipeline import Pipeline

WATCH_EPISODES = 8
WATCH_HORIZON = 50


@dataclass(frozen=True)
class Rollouts:
    """Of one seed of one model."""

    scores: Scores
    ceiling: Scores | None = None  # of the true future, encoded and decoded
    pooled: Scores | None = None  # with the published probe in the place of the decoder
    limits: Floats | None = None  # [episodes, 2]: right for ever, and undecided
    token_health: dict[str, Any] | None = None
    other_actions: Scores | None = None  # of the same contexts, each with another episode's actions
    surprises: "Surprises | None" = None
    errors: Errors | None = None  # on a few steps, to say why it failed


@dataclass(frozen=True)
class Surprises:
    source: str
    outcomes: dict[str, Floats]  # by the kind of splice, `[episodes, 1]`
    untrained: dict[str, Floats] | None = None  # the same, of a network that we trained, before we did
    over_time: Floats | None = None


@dataclass(frozen=True)
class ForecastEvaluator:
    scorer: Scorer
    ceiling_scorer: Scorer
    second_rollouts: bool = True
    _ceilings: dict[Hashable, Scores] = field(default_factory=dict)  # pipelines may share a tokenizer and decoder

    def roll_out(self, info: ModelInfo, forecaster: Forecaster) -> Rollouts:
        label = f"{info.name}, seed {info.seed}" if isinstance(forecaster, TrainedModel) else info.name
        with seeded(info.seed, "scoring"):
            rollouts = Rollouts(forecast(self.scorer, forecaster, label, samples=True))
            if info.kind in ("model", "agent"):  # a model that we trained may be black because it failed to learn
                self.scorer.eval_set.check_brightness(rollouts.scores.brightest, info.name)
            if isinstance(forecaster, Pipeline):
                rollouts = self._with_its_parts(forecaster, rollouts.scores, label)
        with seeded(info.seed, "scoring"):  # the same draws again, so that only the actions differ
            return replace(rollouts, other_actions=self._with_other_actions(forecaster, label))

    def surprises(self, info: ModelInfo, model: Any, device: torch.device) -> Surprises:
        eval_set = self.scorer.eval_set
        with seeded(info.seed, "surprise"):
            surprise = self.surprise_of(info.name, model, device)
            found = Surprises(surprise.source, outcomes(surprise, eval_set))
            if info.kind != "reference":
                found = replace(found, over_time=over_time(surprise, eval_set))
            if isinstance(model, TrainedModel):
                control = self.surprise_of(f"{info.name}, untrained", untrained(model), device)
                found = replace(found, untrained=outcomes(control, eval_set))
        return found

    def errors(self, info: ModelInfo, forecaster: Forecaster, scores: Scores, sample: Sample) -> Errors | None:
        eval_set = self.scorer.eval_set
        measure = _in_fastest_mode(forecaster, errors_of) if isinstance(forecaster, TrainedModel) else errors_of
        ways = {"rollout": rollout_errors(eval_set, sample, scores)}
        for name, way in ways_of(forecaster, info.name).items():
            try:
                with seeded(info.seed, name):
                    ways[name] = measure(way, eval_set, sample, self.scorer.batch_for(forecaster), info.name)
            except Exception as error:  # a user's model may not allow these calls, and its scores are worth more
                if _is_ours(forecaster):
                    raise
                console.note(f"{info.name}: 'Why did it fail?' goes without {name}. {type(error).__name__}: {error}")
        return Errors(sample, ways) if "one_step" in ways else None

    def surprise_of(self, name: str, model: Any, device: torch.device) -> Surprise:
        return surprise_of(model, name, self.scorer.eval_set.world.context, self.scorer.batch_for(model), device)

    def _with_its_parts(self, pipeline: Pipeline, scores: Scores, label: str) -> Rollouts:
        eval_set = self.scorer.eval_set
        ceiling = self._ceiling(pipeline, label)
        pooled = None
        if self.second_rollouts and pipeline.pooled is not None:
            pooled = forecast(Scorer(eval_set), replace(pipeline, decoding=pipeline.pooled), f"{label}, pool probe")
        limits = self._limits(pipeline, scores, label) if self.second_rollouts else None
        health = token_health(pipeline.tokenizer.model, torch.device(pipeline.spec.device), eval_set.world)
        return Rollouts(scores, ceiling, pooled, limits, health)

    def _with_other_actions(self, forecaster: Forecaster, label: str) -> Scores | None:
        """A model that does as well with the wrong actions has not learned what they do."""
        eval_set = self.scorer.eval_set
        others = None if eval_set.world.action_space is None else partners(eval_set.clusters)
        if others is None:
            return None
        scorer = Scorer(eval_set, batch_size=self.scorer.batch_size)
        return forecast(scorer, forecaster, f"{label}, with other actions", actions_from=others)

    def _ceiling(self, pipeline: Pipeline, label: str) -> Scores:
        eval_set = self.ceiling_scorer.eval_set
        world = self.ceiling_scorer.eval_set.world
        reconstruct = _in_fastest_mode(pipeline, pipeline.reconstruct)

        def source(numbers: range, context: Frames) -> Iterator[Frames]:
            end = world.context + eval_set.horizon_of(numbers)
            for start in range(world.context, end, 1000):
                truth = world.clip(eval_set.episodes[numbers], start, min(start + 1000, end))
                yield reconstruct(truth[0], context[0])[None]

        key = (pipeline.tokenizer, pipeline.decoding.part, pipeline.world_model.model.predicts)
        if key not in self._ceilings:
            scores = self.ceiling_scorer.score_source(source, f"the ceiling of {label}", batch=1)
            self._ceilings[key] = scores
        return self._ceilings[key]

    def _limits(self, pipeline: Pipeline, scores: Scores, label: str) -> Floats | None:
        """Once a rollout loops, it and the truth repeat together after the least common multiple of their periods."""
        eval_set = self.scorer.eval_set
        batch = self.scorer.batch_for(pipeline)
        periods = eval_set.world.periods(eval_set.episodes)
        can_loop = pipeline.can_loop and pipeline.tokenizer.deterministic
        if not can_loop or periods is None or "survival" not in scores.summaries:
            return None
        world = eval_set.world
        find_loops = _in_fastest_mode(pipeline, pipeline.loops)
        batches = episode_batches(f"looking for loops of {label}", world, eval_set.count, eval_set.horizon, batch)
        loops = [
            find_loops(world.clip(eval_set.episodes[part], 0, world.context), eval_set.horizon) for part in batches
        ]
        start, length = np.concatenate(loops, axis=1)
        covered = (length > 0) & (start + np.lcm(length, periods) <= eval_set.horizon)
        survived = scores.summaries["survival"][:, 0] == eval_set.horizon
        return np.stack([survived & covered, survived & ~covered], axis=1).astype(np.float64)


def forecast(
    scorer: Scorer, forecaster: Forecaster, name: str, samples: bool = False, actions_from: Ints | None = None
) -> Scores:
    """`actions_from` names, for each episode, the one whose actions follow its context in place of its own."""
    eval_set = scorer.eval_set
    world = scorer.eval_set.world
    predict: Callable[..., Any] = forecaster.predict
    if isinstance(forecaster, TrainedModel):
        predict = _in_fastest_mode(forecaster, forecaster.stream)

    def source(numbers: range, context: Frames) -> Any:
        horizon = eval_set.horizon_of(numbers)
        actions = world.actions(eval_set.episodes[numbers], span(len(numbers), 0, world.context + horizon - 1))
        if actions is not None and actions_from is not None:
            of_context = actions[:, : world.context - 1]
            actions = np.concatenate([of_context, _future_actions(eval_set, actions_from[numbers], horizon)], axis=1)
        return with_actions(predict, context, horizon, actions=actions)

    return scorer.score_source(source, name, scorer.batch_for(forecaster), samples)


def _in_fastest_mode(model: TrainedModel, function: Callable[..., Any]) -> Callable[..., Any]:
    """Inference mode is for our own networks. A user's may take gradients as it predicts, or train on what it kept."""
    return torch.inference_mode()(function) if _is_ours(model) else function


def _is_ours(model: Forecaster) -> bool:
    return isinstance(model, TrainedModel) and all(part.builtin for part in model.all_parts)


def _future_actions(eval_set: ForecastEvalSet, numbers: Ints, horizon: int) -> NDArray[Any]:
    """Those that lead to each predicted frame. Where an episode ends sooner, its actions repeat."""
    steps = span(len(numbers), 0, horizon)
    if eval_set.horizons is not None:
        steps = steps % eval_set.horizons[numbers, None]
    actions = eval_set.world.actions(eval_set.episodes[numbers], eval_set.world.context - 1 + steps)
    assert actions is not None
    return actions


def val_rollout(scored: ForecastEvalSet, forecaster: Forecaster) -> dict[str, float]:
    """A few short val episodes, for the log of a model that is still training."""
    count, horizon = scored.world.extent("val") or (WATCH_EPISODES, scored.world.horizon)
    eval_set = replace(scored, split="val", count=min(count, WATCH_EPISODES), horizon=min(horizon, WATCH_HORIZON))
    if isinstance(forecaster, Pipeline) and isinstance(forecaster.decoding, ColourDecoding | PaletteDecoding):
        # The decoder has room for few landmarks, and a half-trained model's would be of no use in scoring.
        decoding = replace(forecaster.decoding, part=deepcopy(forecaster.decoding.part))
        forecaster = replace(forecaster, decoding=decoding)
    with console.redirected(lambda event: None):
        summaries = forecast(Scorer(eval_set), forecaster, "The val rollout").summaries
    watched = {name: summaries[name] for name in (eval_set.event_metric.watched, "mse") if name in summaries}
    means = {name: metric.mean for name, metric in eval_set.metrics([Scores(watched)]).items()}
    return {f"val_{name}": mean for name, mean in means.items() if mean is not None}
