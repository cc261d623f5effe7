"""Whether a network had an ability before it was trained."""

from dataclasses import replace

from jepagym.benchmarks.evidence import ModelInfo
from jepagym.benchmarks.metrics.suite_score import counted_metric
from jepagym.benchmarks.models.untrained import untrained
from jepagym.benchmarks.tasks.forecast.abilities import AbilityEvidence
from jepagym.benchmarks.tasks.forecast.evaluator import forecast
from jepagym.benchmarks.tasks.forecast.scorer import Scorer
from jepagym.benchmarks.tasks.forecast.track import ForecastTrack
from jepagym.core.runtime import seeded
from jepagym.leaderboards.suites import PROFILE
from jepagym.worldmodels.forecaster import TrainedModel

FEWEST_EPISODES = 4
MOST_EPISODES = 16


def untrained_value(track: ForecastTrack, scorer: Scorer, info: ModelInfo, model: TrainedModel) -> float | None:
    """The metric of the track's ability, if it has one, on the first few episodes."""
    if track.name not in PROFILE.abilities or track.changes:
        return None
    count = scorer.eval_set.count
    eval_set = replace(scorer.eval_set, count=min(max(count // 4, FEWEST_EPISODES), MOST_EPISODES, count))
    label = f"{info.name}, seed {info.seed}, untrained"
    with seeded(info.seed, "untrained"):
        readouts = forecast(Scorer(eval_set, batch_size=scorer.batch_size), untrained(model), label).readouts
    assert readouts is not None
    return counted_metric(AbilityEvidence(PROFILE.abilities[track.name], eval_set, readouts[None]).items).mean
