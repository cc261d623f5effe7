"""A sequence track is a world and its presets."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jepagym.benchmarks.presets import Settings
from jepagym.benchmarks.request import Request
from jepagym.benchmarks.run_folder import Run
from jepagym.benchmarks.scoring.exam import OFFICIAL_EPISODES, Exam
from jepagym.benchmarks.tracks.base import Recomputed, load_track
from jepagym.core.errors import InputError, unknown
from jepagym.envs import PROTOCOL
from jepagym.envs.splits import check_split
from jepagym.envs.world import World
from jepagym.leaderboards.schema import Conditions
from jepagym.leaderboards.submission import Submission

SMOKE_EPISODES, SMOKE_HORIZON = 16, 50


@dataclass(frozen=True)
class SequenceTrack:
    name: str
    world: World
    presets: Mapping[str, Settings]
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # `world.*` settings off their defaults

    def run(self, request: Request) -> Run:
        from jepagym.benchmarks.tracks.sequences.runner import run  # here, so that export and verify need no torch

        return run(self, request)

    def recompute(self, submission: Submission, sources: Sequence[Path], lpips_weights: Path | None) -> Recomputed:
        from jepagym.benchmarks.tracks.sequences.verification import recompute

        return recompute(self, submission, sources, lpips_weights)

    def configured(self, settings: Settings) -> tuple["SequenceTrack", dict[str, Any]]:
        """The track with the `world.*` settings applied, and the settings that are left."""
        own = {key: value for key, value in settings.items() if key.startswith("world.")}
        return self.with_world_settings(own), {key: value for key, value in settings.items() if key not in own}

    def with_world_settings(self, settings: Settings) -> "SequenceTrack":
        if not settings:
            return self
        world: Any = self.world
        names = [field.name for field in dataclasses.fields(world)] if dataclasses.is_dataclass(world) else []
        current = {f"world.{name}": getattr(world, name) for name in names}
        for key in settings.keys() - current.keys():
            raise unknown("--set key", key, current)
        world = dataclasses.replace(world, **{key.removeprefix("world."): value for key, value in settings.items()})
        changes = {key: value for key, value in sorted(settings.items()) if value != current[key]}
        return dataclasses.replace(self, world=world, changes=changes)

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
            episodes=int(exam.count),
            horizon=int(exam.horizon),
            changes=dict(self.changes),
        )


def sequence_track(name: str) -> SequenceTrack:
    track = load_track(name)
    if not isinstance(track, SequenceTrack):
        raise InputError(f"{name} is not a sequence track, and has no episodes. See `jepagym list`.")
    return track
