"""Suites: one score for a model over several tracks. A change to a track list or a constant here is a new version."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from jepagym.core.errors import require, unknown
from jepagym.leaderboards.provenance import Text
from jepagym.leaderboards.ranking import unfair
from jepagym.leaderboards.schema import Entry, Estimate
from jepagym.leaderboards.strict_json import Strict
from jepagym.leaderboards.submission import Submission

MOST_FLOPS = 1e13  # of training, on each track
MOST_UNTRAINED = 0.25  # on an ability's scale. A network that starts above it has built-in knowledge
FEWEST_SEEDS = 3  # of a profile that is not provisional
DECIMALS = 4  # of a scale's values


class Scale(Strict):
    """The values of a track's reference rows, against which a model's is read."""

    rule: Text | None  # whose value is the floor, if any rule's is
    floor: float  # counts as 0
    oracle: float = 1.0  # counts as 1
    mark_rule: Text | None = None  # in a profile, the best simple rule
    mark: float = 0.0  # and its value, which a model must beat

    @model_validator(mode="after")
    def _rises(self) -> Self:
        require(0 <= self.floor < self.oracle <= 1, "the floor must be below the oracle, and both in [0, 1]")
        return self

    def score(self, value: float) -> float:
        return min(max((value - self.floor) / (self.oracle - self.floor), 0.0), 1.0)

    def is_passed_by(self, value: Estimate) -> bool:
        """By the mean, where there are too few episodes for an interval."""
        lowest = value.ci95[0] if value.ci95 else value.mean
        return round(lowest or 0.0, DECIMALS) > self.mark


@dataclass(frozen=True)
class Ability:
    name: str
    question: str
    metric: str


@dataclass(frozen=True)
class Suite:
    name: str
    version: str
    preset: str
    scales: Mapping[str, Scale]  # by track, on the official test
    abilities: Mapping[str, Ability] = field(default_factory=dict)  # by track, if the suite gives a profile

    def on(self, scales: Mapping[str, Scale] | None) -> Self:
        """With the scales of another test, if there are any."""
        return replace(self, scales={**self.scales, **(scales or {})})

    def model(self, entry: Entry) -> str:
        """An entry's name on every track. Each planning track has its own default planner."""
        if self.name != "planning" or entry.kind == "agent":
            return entry.name
        return entry.name.removesuffix("+search").removesuffix("+cem")

    def models(self, entries: Sequence[Entry]) -> dict[str, Entry]:
        """One track's entries by that name. A model with several planners there keeps their names."""
        names = [self.model(entry) for entry in entries]
        return {
            name if names.count(name) == 1 else entry.name: entry for name, entry in zip(names, entries, strict=True)
        }


PROFILE = Suite(
    "profile",
    "v2",
    "suite",
    {
        "blinking_ball_hard": Scale(rule="copy_last", floor=0.1270, mark_rule="loop_shortest", mark=0.6300),
        "blinking_ball_periods": Scale(rule="copy_last", floor=0.0525, mark_rule="commonest_colour", mark=0.4083),
        "blinking_ball_chance": Scale(rule=None, floor=0.0, oracle=0.9193, mark_rule="fair_coin", mark=0.5086),
        "switch_maze_forecast": Scale(rule="copy_last", floor=0.0994, mark_rule="copy_last", mark=0.0994),
        "gallery": Scale(rule="no_memory", floor=0.1240, mark_rule="remembers_16", mark=0.5128),
        "billiards": Scale(rule="copy_last", floor=0.0386, mark_rule="walls_only", mark=0.6814),
    },
    {
        "blinking_ball_hard": Ability("Rules", "Does it keep a rule going for 1,000 steps?", "weighted_accuracy"),
        "blinking_ball_periods": Ability(
            "Generalisation", "Does it continue a cycle of a length that it never saw?", "unseen_period_accuracy"
        ),
        "blinking_ball_chance": Ability("Chance", "Does it draw each future as often as it happens?", "law_overlap"),
        "switch_maze_forecast": Ability("Actions", "Does it know what each action does?", "weighted_accuracy"),
        "gallery": Ability("Memory", "Does it remember what it saw long ago?", "recall"),
        "billiards": Ability("Physics", "Does it follow pucks through bounces and collisions?", "on_course"),
    },
)
PLANNING = Suite(
    "planning",
    "v1",
    "quick",
    {
        "switch_maze_hard": Scale(rule="random_walk", floor=0.0268),
        "two_rooms": Scale(rule="random_walk", floor=0.0327),
        "switch_maze": Scale(rule="random_walk", floor=0.0268),
    },
)
# It can no longer be run, and has no board. Its folders still open, and its files still verify.
SEQUENCES = Suite(
    "sequences",
    "v1",
    "suite",
    {
        "blinking_ball_periods": Scale(rule="loop_or_commonest", floor=0.7154),
        "blinking_ball_clutter": Scale(rule="loop_shortest", floor=0.6783),
        "blinking_ball_hard": Scale(rule="loop_shortest", floor=0.6783),
        "blinking_ball_chance": Scale(rule="fair_coin", floor=0.5086, oracle=0.9193),
        "dancing_sprites": Scale(rule="loop_shortest", floor=0.7951),
    },
)
SUITES = {suite.name: suite for suite in (PROFILE, PLANNING)}
READABLE_SUITES = SUITES | {SEQUENCES.name: SEQUENCES}


def suite_named(name: str, version: str | None = None) -> Suite:
    if name not in READABLE_SUITES:
        raise unknown("suite", name, READABLE_SUITES)
    suite = READABLE_SUITES[name]
    require(version in (None, suite.version), f"The suite is {version!r}, not {suite.version!r}. Upgrade jepagym.")
    return suite


@dataclass(frozen=True)
class SuiteScore:
    total: Estimate | None  # None while a track is lacking
    tracks: Mapping[str, Estimate]  # each from its floor (0) to its oracle (1)
    values: Mapping[str, Estimate]  # the same before rescaling
    sentences: Mapping[str, str] = field(default_factory=dict)  # in a profile, what the model does on each track


class SuiteSubmission(Strict):
    """A jepagym submission to a suite: its score, and an ordinary submission for each of its tracks."""

    schema_version: Literal[1]
    suite: Text
    version: Text
    score: Estimate
    track_scores: dict[Text, Estimate] = {}  # the files of suite v1 have none
    scales: dict[Text, Scale] | None = None  # as reported, for a profile on another test than the official one
    command: Text | None = None  # that repeats every track, if one does
    tracks: Annotated[list[Submission], Field(min_length=1, max_length=16)]


def why_unranked(suite: Suite, entries: Mapping[str, Entry]) -> list[str]:
    """Every reason that lies in one model's entries, by track, and not in how they were tested."""
    lacking = ", ".join(track for track in suite.scales if track not in entries)
    reasons = [
        lacking and f"it lacks {lacking}",
        next(filter(None, (unfair(entry, track) for track, entry in entries.items())), None),
        mixed_code(entries),
        over_budget(entries),
        next(_built_in_knowledge(suite, entries), None),
    ]
    return [reason for reason in reasons if reason]


def _built_in_knowledge(suite: Suite, entries: Mapping[str, Entry]) -> Iterator[str]:
    """A model that came to us ready has no untrained form to score."""
    for track, ability in suite.abilities.items():
        entry = entries.get(track)
        if entry is None or entry.kind not in ("method", "pipeline"):
            continue
        if not entry.untrained:
            yield f"its untrained network was not scored on {track}"
        elif (score := suite.scales[track].score(fmean(entry.untrained))) > MOST_UNTRAINED:
            yield (
                f"it has built-in knowledge: before any training it scores {score:.2f} on {ability.name.lower()}, "
                f"over the limit of {MOST_UNTRAINED}"
            )


def tuned_setting(entries: Sequence[Entry]) -> str | None:
    """A setting that differs between the tracks, if the entries don't share one recipe.

    Batch sizes may differ, since the recipe sets them by the length of a world's clips.
    """
    seen: dict[tuple[str, str], object] = {}
    for record in (entry.provenance for entry in entries if entry.provenance):
        for kind in ("settings", "arguments", "code"):
            for key, value in getattr(record, kind).items():
                if seen.setdefault((kind, key), value) != value and not key.endswith("train.batch_size"):
                    return str(key)
    return None


def mixed_code(entries: Mapping[str, Entry]) -> str | None:
    """As when a model is edited, and only some of its tracks are run again."""
    seen: dict[tuple[str, str], str] = {}
    for entry in entries.values():
        for role, checksum in entry.provenance.code.items() if entry.provenance else ():
            planner = entry.name.rpartition("+")[2] if role == "planner" else ""  # each track has its own default
            if seen.setdefault((role, planner), checksum) != checksum:
                return f"the code of its {role.replace('_', ' ')} differs between the tracks"
    return None


def over_budget(entries: Mapping[str, Entry]) -> str | None:
    """Why a model can't be said to keep to the budget."""
    for track, entry in entries.items():
        if entry.flops is None or (entry.flops == 0 and entry.training_steps):
            return f"its training FLOPs on {track} are unknown (state them with `submit --declare flops=N`)"
        if entry.flops > MOST_FLOPS:
            return f"it trained for {entry.flops:.4g} FLOPs on {track}, over the budget of {MOST_FLOPS:.0e}"
    return None
