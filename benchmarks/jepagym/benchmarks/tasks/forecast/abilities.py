"""The profile's abilities: from a model's readouts on a track, its values and a sentence on what it does there.

Both follow from the evidence alone, so a submission gives the same ones as its run.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median_low

import numpy as np

from jepagym.benchmarks.metrics import lags
from jepagym.benchmarks.metrics.bootstrap import Floats
from jepagym.benchmarks.tasks.forecast.eval_set import ForecastEvalSet, Scores
from jepagym.benchmarks.tasks.forecast.event_metrics import weighted_means
from jepagym.benchmarks.track import Readouts
from jepagym.envs.periods import TEST_PERIODS, VAL_PERIOD
from jepagym.envs.world import ChanceWorld, Flags
from jepagym.leaderboards.ranking import Items
from jepagym.leaderboards.suites import Ability

UNSEEN_PERIOD = {"test": max(TEST_PERIODS), "val": VAL_PERIOD}

# The thresholds of the sentences.
NEARLY_ALL = 0.9
MOST = 0.5
HARDLY_ANY = 0.1
ALWAYS = 0.95
ODDS_TOLERANCE = 0.1
FOLLOWS_FLIGHT = 0.8
FIRST_STEPS = 10  # in which a model that can draw at all does so


@dataclass(frozen=True)
class AbilityEvidence:
    """Of all seeds of one model."""

    ability: Ability
    eval_set: ForecastEvalSet
    readouts: Readouts  # [seeds, episodes, steps, columns]

    @cached_property
    def items(self) -> Items:
        metric = self.ability.metric
        if metric in ("weighted_accuracy", "unseen_period_accuracy"):
            steps = np.broadcast_to(self._counted[:, None], self._right.shape[1:])
            values = np.stack([weighted_means(right, steps) for right in self._right])[..., None]
        else:
            values = self._values(metric)
        return Items({metric: values}, self.eval_set.clusters)

    def sentence(self, score: float, passes: bool) -> str:
        """`score` is on the ability's scale."""
        fails_outright = score < HARDLY_ANY and not passes
        if fails_outright and (self.readouts[:, :, :FIRST_STEPS] < 0).any(axis=-1).mean() > MOST:
            return "Draws frames that mostly can't be read, even in its first steps."
        match self.ability.name:
            case "Rules":
                return self._keeps("Keeps the rule")
            case "Generalisation":
                return self._keeps(f"Continues a cycle of the unseen length {UNSEEN_PERIOD[self.eval_set.split]}")
            case "Chance":
                return self._chance(score)
            case "Actions" if fails_outright:
                return "Ignores its actions, or misreads them: it does little or no better than a still frame."
            case "Actions":
                return self._keeps("Follows its actions")
            case "Memory":
                return self._memory()
        return self._physics(score)

    def _keeps(self, verb: str) -> str:
        horizon = self.eval_set.horizon
        lasted = self._values("survival")[:, self._counted, 0].ravel()
        to_the_end = float(np.mean(lasted == horizon))
        if to_the_end == 1:
            return f"{verb} for all {horizon:,} steps."
        others = _about(median_low(lasted[lasted < horizon]))
        if to_the_end < HARDLY_ANY:
            return f"{verb} {others}."
        return f"{verb} for all {horizon:,} steps in {_percent(to_the_end)} of episodes, and in the others {others}."

    def _chance(self, score: float) -> str:
        assert isinstance(self.eval_set.world, ChanceWorld)
        likelier, odds = next(iter(self.eval_set.world.odds.items()))
        legal = self._mean("legal_moves")
        share = self._mean(f"{likelier}_moves") / legal if legal else 0.0
        if legal >= MOST and share >= ALWAYS:
            return f"Always takes the likelier move, or nearly: {_percent(share)} of moves, not {_percent(odds)}."
        if legal < NEARLY_ALL:
            return f"{self._keeps('Makes legal moves')} In all, {_percent(1 - legal)} of its moves break the law."
        if abs(share - odds) > ODDS_TOLERANCE:
            return (
                f"Has the odds wrong: it takes the likelier move {_percent(share)} of the time, not {_percent(odds)}."
            )
        if score < NEARLY_ALL:
            return "Has the odds of one move about right, but not those of a run of moves."
        return "Draws its moves about as often as the law does."

    def _memory(self) -> str:
        recall_by_lag = lags.recall(self._values("recall").sum(axis=(0, 1)))[1:]
        has_place = "place_accuracy" in self._scores[0].summaries
        return memory_sentence(recall_by_lag, self._mean("place_accuracy") if has_place else None)

    def _physics(self, score: float) -> str:
        in_flight = self._mean("free_flight")
        other_speeds = [f"free_flight_{part}" for part in ("between", "faster")]
        unseen = [self._mean(name) for name in other_speeds if name in self._scores[0].summaries]  # val has none
        if in_flight < FOLLOWS_FLIGHT:
            text = f"Loses the pucks even before they collide: {_percent(in_flight)} are on course in free flight."
        elif score < NEARLY_ALL:
            lasted = float(np.nanmedian(self._values("survival")[..., 0]))
            text = f"Follows the pucks in free flight. In a typical episode they stay on course {_about(lasted)}."
        else:
            text = "Follows the pucks through bounces and collisions."
        if unseen and in_flight >= MOST and fmean(unseen) < in_flight / 2:
            return f"{text} It learnt the speeds that it saw: at others, {_percent(fmean(unseen))} are on course."
        return text

    @cached_property
    def _counted(self) -> Flags:
        """The episodes that the ability is measured on."""
        if self.ability.metric != "unseen_period_accuracy":
            return np.ones(self.eval_set.count, bool)
        return np.asarray(self.eval_set.episodes[:, 0] == UNSEEN_PERIOD[self.eval_set.split])

    @cached_property
    def _right(self) -> Flags:
        """`[seeds, episodes, steps]`"""
        return np.array(
            [[self.eval_set.right_steps(*episode) for episode in enumerate(seed)] for seed in self.readouts]
        )

    @cached_property
    def _scores(self) -> list[Scores]:
        return [self.eval_set.values(seed) for seed in self.readouts]

    def _values(self, metric: str) -> Floats:
        return np.stack([scores.summaries[metric] for scores in self._scores])

    def _mean(self, metric: str) -> float:
        return float(np.nanmean(self._values(metric)[..., 0]))


def memory_sentence(recall_by_lag: Floats, place_accuracy: float | None) -> str:
    """The verdict on memory, for the profile and for the gallery's own report. Its figures are of all seeds."""
    span = int(lags.span_of(recall_by_lag))
    if span >= lags.LAGS[-1]:
        return f"Recalls most rooms at every lag, even after {lags.LAGS[-1]} steps."
    # A model that is lost draws the wrong exhibits even if it forgets nothing.
    if place_accuracy is not None and place_accuracy < MOST:
        return f"Loses its way, so it can't show what it remembers: {_percent(place_accuracy)} of its rooms are right."
    if span == 0:
        return "Recalls little, even of a room that it saw 2 steps ago."
    return f"Forgets after about {span + 1} steps."


def _about(steps: float) -> str:
    if steps < 2:
        return "for one step" if steps else "for less than one step"
    return f"for about {float(f'{steps:.2g}'):,.0f} steps"


def _percent(share: float) -> str:
    """Never a 0 or a 100 that was not reached."""
    return f"{round(100 * share) if share in (0, 1) else min(max(round(100 * share), 1), 99)}%"
