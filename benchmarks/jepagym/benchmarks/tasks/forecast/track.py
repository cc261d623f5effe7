"""A forecast track: a world, its presets, and the episodes on which it is scored."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import xxhash

from jepagym.benchmarks.models.world_track import WorldTrack, world_keywords
from jepagym.benchmarks.tasks.forecast.eval_set import OFFICIAL_EPISODES, ForecastEvalSet
from jepagym.benchmarks.tasks.forecast.event_metrics import EventMetric, SameEvent
from jepagym.benchmarks.tasks.forecast.long_work import episode_batches
from jepagym.benchmarks.tasks.forecast.mean_frame import MeanFrame
from jepagym.benchmarks.track import EvalSet, Values
from jepagym.core.errors import InputError, require
from jepagym.core.presets import Settings, without_world
from jepagym.envs.splits import check_split
from jepagym.envs.world import FactorWorld, Rule, span
from jepagym.leaderboards.schema import Conditions
from jepagym.leaderboards.submission import Submission

SMOKE_EPISODES = 16
SMOKE_HORIZON = 50


@dataclass(frozen=True, kw_only=True)
class ForecastTrack(WorldTrack):
    task = "forecast"
    heading = "Prediction"
    implementation = "jepagym.benchmarks.tasks.forecast.task:ForecastTask"
    axis = "step"

    event_metric: EventMetric = dataclasses.field(default_factory=SameEvent)
    explainer: str = "jepagym.benchmarks.tasks.forecast.explainer:Explainer"  # named, since it needs Matplotlib

    def conditions(self, eval_set: EvalSet, split: str, **others: Any) -> Conditions:
        conditions = super().conditions(eval_set, split, **others)
        return conditions.model_copy(update={"axis": "lag"}) if self.event_metric.lags else conditions

    def with_world(self, settings: Settings) -> Self:
        """Its world is a dataclass, whose fields are the settings."""
        world: Any = self.world
        keywords, changes = world_keywords(settings, dataclasses.asdict(world))
        if not keywords:
            return self
        return dataclasses.replace(self, world=dataclasses.replace(world, **keywords), changes=changes)

    def rules(self) -> Mapping[str, Rule]:
        """The reference rows: the world's, and the mean frame where models are scored by their pixels alone."""
        if isinstance(self.world, FactorWorld):
            return self.world.rules()
        return {"mean_frame": MeanFrame(self.world), **self.world.rules()}

    def eval_set(
        self, split: str, episodes: int | None = None, horizon: int | None = None, smoke: bool = False
    ) -> ForecastEvalSet:
        extent = self.world.extent(check_split(split))
        count, steps = extent or (OFFICIAL_EPISODES, self.world.horizon)
        if episodes is None:
            episodes = min(SMOKE_EPISODES, count) if smoke else count
        if horizon is None:
            horizon = min(SMOKE_HORIZON, steps) if smoke else steps
        eval_set = ForecastEvalSet(
            self.world, check_split(split), episodes, horizon, self.event_metric, merges_equal=self.is_users
        )
        if extent:
            require(episodes <= count, f"{split} has only {count} episodes. Lower --episodes.")
            require(horizon <= steps, f"{split} is too short: an episode ends at step {steps}. Lower --horizon.")
        return dataclasses.replace(eval_set, horizon=eval_set.horizon_of(range(eval_set.count)))

    def eval_set_of(self, submission: Submission) -> ForecastEvalSet:
        if submission.episodes is None or submission.horizon is None:
            raise InputError("episodes and horizon must both be given on a forecast track. Submit the run again.")
        for key in without_world(submission.changes):
            raise InputError(f"changes has {key}, and only world.* settings can be there. Submit the run again.")
        return self.with_world(submission.changes).eval_set(submission.split, submission.episodes, submission.horizon)

    def is_official(self, conditions: Conditions) -> bool:
        size = (conditions.episodes, conditions.horizon)
        return conditions.split == "test" and not conditions.changes and size == (OFFICIAL_EPISODES, self.world.horizon)

    def why_unofficial(self, submission: Submission) -> str | None:
        track = self.with_world(submission.changes)
        episodes = submission.episodes or 0
        horizon = submission.horizon or 0
        if track.changes:
            return super().why_unofficial(submission)
        if (episodes, horizon) == (OFFICIAL_EPISODES, self.world.horizon):
            return None
        why = "incomplete" if episodes < OFFICIAL_EPISODES or horizon < self.world.horizon else "a changed protocol"
        return f"{why}: {episodes} episodes to step {horizon}, not {OFFICIAL_EPISODES} to step {self.world.horizon}"

    def rescore(
        self, submission: Submission, eval_set: Any, predictions: Sequence[Path], lpips_weights: Path | None
    ) -> list[Values]:
        from jepagym.benchmarks.tasks.forecast.predictions import rescore  # here, since only this needs torch

        return list(rescore(submission, eval_set, predictions, lpips_weights))


def digest_of(eval_set: ForecastEvalSet) -> str:
    """Of every frame and event that is scored. A fingerprint sees only the first, and a user's world may be edited."""
    world = eval_set.world
    digest = xxhash.xxh3_128(world.clusters(eval_set.episodes).tobytes())
    end = world.context + eval_set.horizon
    for batch in episode_batches("taking the checksum of the episodes", world, eval_set.count, eval_set.horizon):
        episode = eval_set.episodes[batch]
        for start in range(0, end, 100):
            times = span(1, start, min(start + 100, end))
            frames = world.frames(episode, times)
            parts = [frames, world.scored(frames), world.actions(episode, times)]
            if isinstance(world, FactorWorld):
                parts.append(world.events(episode, times))
            for part in parts:
                digest.update(b"" if part is None else part.tobytes())
    return f"1:{digest.hexdigest()}"
