"""A sequence track is a world and its presets."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jepagym.benchmarks.presets import Settings
from jepagym.benchmarks.scoring.exam import OFFICIAL_EPISODES, Exam
from jepagym.core.errors import unknown
from jepagym.envs import PROTOCOL
from jepagym.envs.splits import check_split
from jepagym.envs.world import World
from jepagym.leaderboards.schema import Conditions

SMOKE_EPISODES, SMOKE_HORIZON = 16, 50


@dataclass(frozen=True)
class SequenceTrack:
    name: str
    world: World
    presets: Mapping[str, Settings]
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # `world.*` settings off their defaults
    runner: str = "jepagym.benchmarks.tracks.sequences.runner:run"

    def configured(self, settings: Settings) -> tuple["SequenceTrack", dict[str, Any]]:
        """The track with the `world.*` settings applied, and the settings that are left."""
        world: Any = self.world
        current = dataclasses.asdict(world) if dataclasses.is_dataclass(world) else {}
        wanted = {key.removeprefix("world."): value for key, value in settings.items() if key.startswith("world.")}
        for key in wanted.keys() - current.keys():
            raise unknown("--set key", f"world.{key}", (f"world.{known}" for known in current))
        changes = {f"world.{key}": value for key, value in sorted(wanted.items()) if value != current[key]}
        track = dataclasses.replace(self, world=dataclasses.replace(world, **wanted), changes=changes) if wanted else self
        return track, {key: value for key, value in settings.items() if not key.startswith("world.")}

    def exam(self, split: str, episodes: int | None = None, horizon: int | None = None, smoke: bool = False) -> Exam:
        if episodes is None:
            episodes = SMOKE_EPISODES if smoke else OFFICIAL_EPISODES
        if horizon is None:
            horizon = min(SMOKE_HORIZON, self.world.horizon) if smoke else self.world.horizon
        return Exam(self.world, check_split(split), episodes, horizon)

    def conditions(self, exam: Exam) -> Conditions:
        assert exam.split != "train"
        return Conditions(
            track=self.name,
            protocol=PROTOCOL,
            split=exam.split,
            fingerprint=exam.fingerprint,
            episodes=exam.count,
            horizon=exam.horizon,
            changes=dict(self.changes),
        )
