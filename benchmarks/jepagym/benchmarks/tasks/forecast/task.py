"""Forecasting as a task: each model draws the frames that follow a context, and is scored against the truth."""

import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from jepagym.benchmarks.config import RunConfig
from jepagym.benchmarks.evidence import Evidence, Row
from jepagym.benchmarks.metrics.perceptual import Download, missing_weights
from jepagym.benchmarks.model import FixedModel, Loaded, Model
from jepagym.benchmarks.models.method import MethodModel
from jepagym.benchmarks.models.untrained import untrained
from jepagym.benchmarks.models.world_task import WorldTask
from jepagym.benchmarks.stages import StageStore
from jepagym.benchmarks.store.run_folder import CURVES, REPORT
from jepagym.benchmarks.tasks.forecast import report
from jepagym.benchmarks.tasks.forecast.blame import Errors, choose_sample
from jepagym.benchmarks.tasks.forecast.built_in import untrained_value
from jepagym.benchmarks.tasks.forecast.curves import curve_rows
from jepagym.benchmarks.tasks.forecast.diagnostics import diagnostics, faults
from jepagym.benchmarks.tasks.forecast.eval_set import ForecastEvalSet, Scores
from jepagym.benchmarks.tasks.forecast.evaluator import ForecastEvaluator, Rollouts, forecast, val_rollout
from jepagym.benchmarks.tasks.forecast.explainer import Explainer
from jepagym.benchmarks.tasks.forecast.forecasters import AgentForecaster, BlackForecaster, RuleForecaster
from jepagym.benchmarks.tasks.forecast.predictions import Predictions
from jepagym.benchmarks.tasks.forecast.reference_cache import cached_scores
from jepagym.benchmarks.tasks.forecast.scorer import Scorer
from jepagym.benchmarks.tasks.forecast.scoring import ScoringConfig, make_scorer
from jepagym.benchmarks.tasks.forecast.surprise import can_be_surprised, outcomes
from jepagym.benchmarks.tasks.forecast.track import ForecastTrack, digest_of
from jepagym.core import files
from jepagym.core.console import note
from jepagym.core.contents import weights_checksum
from jepagym.core.csv_text import csv_text
from jepagym.core.errors import require
from jepagym.core.interfaces import Forecaster
from jepagym.core.ready import evaluating
from jepagym.core.recipes import Recipe, Use
from jepagym.core.runtime import seeded
from jepagym.envs.world import SpliceWorld
from jepagym.leaderboards.provenance import Provenance
from jepagym.leaderboards.schema import Conditions, Entry, Results
from jepagym.leaderboards.tables import Table
from jepagym.worldmodels.forecaster import TrainedModel
from jepagym.worldmodels.method import has_dynamics

PREDICTIONS = "predictions"  # the entry of the files that `score` is given
DRAWS_NOTHING = "It has no `predict`, so it was scored as drawing black. Only its surprise says anything."
NEEDS_A_MODEL = "It needs a model that we can call, and files have only frames."


class ForecastTask(WorldTask):
    track: ForecastTrack
    eval_set: ForecastEvalSet

    def __init__(self, track: ForecastTrack, config: RunConfig) -> None:
        config.refuse("study", "planner")
        super().__init__(track, config, {name: RuleForecaster(rule) for name, rule in track.rules().items()})
        self.eval_set = self.open_eval_set()
        self.has_splices = isinstance(track.world, SpliceWorld)
        self.ready_needs = () if self.has_splices else ("predict",)  # surprise needs no drawing
        self.explainer: Explainer = pkgutil.resolve_name(track.explainer)(self.eval_set)
        preset = self.recipe.preset if config.predictions is None else {}
        self.scoring = Recipe(preset, config.settings).use(ScoringConfig(), "scoring")

    def open_eval_set(self) -> ForecastEvalSet:
        config = self.config
        return self.track.eval_set(config.split, config.episodes, config.horizon, smoke=config.preset == "smoke")

    @property
    def preset(self) -> str | None:
        return None if self.config.predictions else super().preset

    def choose_models(self) -> list[Model]:
        if self.config.predictions is None:
            return super().choose_models()
        opened = Predictions.open(self.config.predictions, self.eval_set, self.track.protocol)
        return [FixedModel(PREDICTIONS, opened, "predictions", budget={}), *super().choose_models()]

    def uses(self) -> list[Use]:
        return [*super().uses(), self.scoring]

    def check(self) -> None:
        super().check()
        for model in self.models:
            if model.kind == "agent":
                self._forecaster(model.load(model.seeds[0]))
        for warning in self.track.world.warnings():  # now, as a user may rather fix the data than wait
            note(warning)
        _ = self._scorer  # a user's metric, or the file of LPIPS's weights, may be at fault
        if self.has_splices:
            for model in self.models:
                self._check_surprise(model)

    def conditions(self) -> Conditions:
        eval_set = self.eval_set
        return self.track.conditions(
            eval_set,
            self.config.split,
            digest=digest_of(eval_set) if self.track.origin else None,
            episodes=int(eval_set.count),
            horizon=int(eval_set.horizon),
            changes=dict(self.track.changes),
        )

    def asked(self) -> dict[str, Any]:
        folder = self.config.predictions
        return super().asked() if folder is None else {"predictions": str(folder.resolve())}

    def watch(self, model: Any) -> Mapping[str, float]:
        return val_rollout(self.eval_set, model) if self.scoring.settings.watch else {}

    def evaluate(self, loaded: Loaded, stages: StageStore) -> list[Evidence]:
        info = loaded.info
        if isinstance(loaded.model, Predictions):
            rollouts = Rollouts(loaded.model.score(self._evaluator.scorer, info.name))
            info = replace(info, provenance=_of_files(rollouts.scores))
        elif info.kind == "reference":
            scorer = self._evaluator.scorer
            with seeded(info.seed, "scoring"):
                compute = partial(forecast, scorer, loaded.model, info.name)
                rollouts = Rollouts(cached_scores(self.track, scorer, info.name, compute))
        else:
            with evaluating(None if isinstance(loaded.model, TrainedModel) else loaded.model):
                rollouts = self._evaluator.roll_out(info, self._forecaster(loaded))
            if isinstance(self._forecaster(loaded), BlackForecaster):
                info = replace(info, notes=[*info.notes, DRAWS_NOTHING])
        if self.config.scores_untrained and isinstance(loaded.model, TrainedModel):
            info = replace(info, untrained=untrained_value(self.track, self._evaluator.scorer, info, loaded.model))
        if self.has_splices and not isinstance(loaded.model, Predictions):
            with self._for_surprise(loaded) as model:
                surprises = self._evaluator.surprises(info, model, self.device)
            rollouts = replace(rollouts, surprises=surprises)
            rollouts.scores.summaries["surprise_accuracy"] = next(iter(surprises.outcomes.values()))
        rollouts = replace(rollouts, errors=self._errors(loaded, rollouts.scores))  # last, as it shows true futures
        return [Evidence(info, rollouts.scores.summaries, rollouts.scores.readouts, details=rollouts)]

    def entries(self, rows: Sequence[Row]) -> list[Entry]:
        unavailable = _lpips_for_all_or_none(rows) | self._scorer[1]
        ceiling_set = self._evaluator.ceiling_scorer.eval_set
        entries = []
        for row in rows:
            notes = [*faults(row), *([] if row.kind == "reference" else self.track.world.warnings())]
            explained = dict(diagnostics(row, self.eval_set, ceiling_set)) | self.explainer.diagnostics(row)
            of_files = {"surprise_accuracy": NEEDS_A_MODEL} if self.has_splices and row.kind == "predictions" else {}
            entries.append(row.entry(notes, explained, unavailable | of_files))
        return entries

    def report(self, results: Results, rows: Sequence[Row], folder: Path) -> list[Table]:
        files.write(folder / CURVES, csv_text(curve_rows(self.eval_set, rows)))
        files.write(folder / REPORT, report.render(results, self.explainer, rows, folder))
        return report.summary(results, self.explainer)

    @cached_property
    def _scorer(self) -> tuple[Scorer, dict[str, str]]:
        """With the reason for each metric that it can't give."""
        config = self.config
        download: Download = "never" if config.preset == "smoke" else "now" if config.predictions else "in_background"
        settings = self.scoring.settings
        return make_scorer(
            self.eval_set, settings, config.lpips_weights, self.device, config.batch_size, config.metric, download
        )

    @cached_property
    def _evaluator(self) -> ForecastEvaluator:
        scorer, _ = self._scorer
        settings = self.scoring.settings
        return ForecastEvaluator(scorer, scorer.up_to(settings.ceiling_steps), settings.second_rollouts)

    def _errors(self, loaded: Loaded, scores: Scores) -> Errors | None:
        if loaded.info.kind in ("reference", "predictions"):
            return None
        forecaster = self._forecaster(loaded)
        sample = choose_sample(self.eval_set, self.explainer.counted, self.scoring.settings.blame)
        if isinstance(forecaster, BlackForecaster) or not len(sample.steps):
            return None
        with evaluating(None if isinstance(loaded.model, TrainedModel) else loaded.model):
            return self._evaluator.errors(loaded.info, forecaster, scores, sample)

    def _forecaster(self, loaded: Loaded) -> Forecaster:
        if loaded.info.kind == "agent":
            return AgentForecaster(loaded.model, self.track.world, loaded.info.name)
        return loaded.model if hasattr(loaded.model, "predict") else BlackForecaster()

    @contextmanager
    def _for_surprise(self, loaded: Loaded) -> Iterator[Any]:
        """A ready model's `encode` gets tensors, and so must be on their device."""
        model = loaded.model
        gets_tensors = has_dynamics(model) and not hasattr(model, "surprise")
        with evaluating(None if isinstance(model, TrainedModel) else model, self.device if gets_tensors else None):
            yield self._forecaster(loaded) if loaded.info.kind == "agent" else model

    def _check_surprise(self, model: Model) -> None:
        """On one episode. Only a user's own code can be at fault."""

        def try_once(subject: Any) -> None:
            with seeded("check"):
                surprise = self._evaluator.surprise_of(model.name, subject, self.device)
                outcomes(surprise, replace(self.eval_set, count=1))

        if isinstance(model, MethodModel) and not model.plugin.builtin:
            try_once(untrained(model.built(model.seeds[0])))
        elif model.kind == "model":
            loaded = model.load(model.seeds[0])
            require(
                can_be_surprised(loaded.model),
                f"{model.name} has no 'predict'. Give it that, or for surprise alone 'surprise', or 'encode' and "
                "'step' (see jepagym.core.interfaces).",
            )
            with self._for_surprise(loaded) as subject:
                try_once(subject)


def _of_files(scores: Scores) -> Provenance:
    """Files have no weights. In their place stands a checksum of what was measured on each of their frames."""
    pixels = [scores.summaries["mse"], scores.curves["mse"]] if "mse" in scores.summaries else []
    return Provenance(model=PREDICTIONS, weights=[{PREDICTIONS: weights_checksum([scores.readouts, *pixels])}])


def _lpips_for_all_or_none(rows: Sequence[Row]) -> dict[str, str]:
    """Its weights may have come too late for some workers. Return the reason if it is left out."""
    seeds = [seed for row in rows for seed in row.details]
    scored = [seed.scores for seed in seeds] + [seed.ceiling for seed in seeds if seed.ceiling]
    if all("lpips" in scores.summaries for scores in scored):
        return {}
    for scores in scored:
        for values in (scores.summaries, scores.curves, scores.by_step):
            values.pop("lpips", None)
    return {"lpips": missing_weights()}
