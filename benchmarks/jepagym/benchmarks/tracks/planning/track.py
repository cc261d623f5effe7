"""A planning track: a control world, its presets, and the exam that is set on it."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from jepagym.benchmarks.contenders.ground import Ground, world_keywords
from jepagym.benchmarks.tracks.planning.exam import OFFICIAL_EPISODES, Exam
from jepagym.core.presets import Settings
from jepagym.envs import ControlWorld, random_play
from jepagym.envs.splits import check_split
from jepagym.leaderboards.schema import Conditions

SMOKE_EPISODES = 2


@dataclass(frozen=True, kw_only=True)
class PlanningTrack(Ground):
    """Its `world` is the random play from which models learn."""

    control: ControlWorld
    default_methods: Sequence[str] = ()  # if there are any, they are the default run
    planning: Settings = field(default_factory=dict)  # changes to the planners' settings

    def changed(self, settings: Settings) -> "PlanningTrack":
        """With the `world.*` settings applied. A user's world has been made with them already."""
        if self.is_users:
            return self
        make = type(self.control)
        defaults = {name: each.default for name, each in inspect.signature(make).parameters.items()}
        keywords, changes = world_keywords(settings, defaults)
        if not keywords:
            return self
        control = make(**keywords)
        return replace(self, control=control, world=random_play(control), changes=changes)

    def exam(self, split: str, episodes: int | None = None, smoke: bool = False) -> Exam:
        if episodes is None:
            episodes = SMOKE_EPISODES if smoke else OFFICIAL_EPISODES
        return Exam(self.control, check_split(split), episodes)

    def conditions(self, exam: Exam) -> Conditions:
        assert exam.split != "train"
        return Conditions(
            track=self.name,
            protocol=self.protocol,
            split=exam.split,
            fingerprint=exam.fingerprint,
            episodes=int(exam.count),
            changes=dict(self.changes),
        )
