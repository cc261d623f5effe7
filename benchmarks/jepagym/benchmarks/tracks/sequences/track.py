"""A sequence track is a world and its presets."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jepagym.benchmarks.request import Request
from jepagym.benchmarks.run_folder import Run
from jepagym.benchmarks.scoring.exam import OFFICIAL_EPISODES, Exam
from jepagym.benchmarks.tracks.base import Recomputed, load_track
from jepagym.core.errors import InputError, require, unknown
from jepagym.core.presets import Settings
from jepagym.envs import PROTOCOL
from jepagym.envs.splits import check_split
from jepagym.envs.world import World
from jepagym.leaderboards.schema import Conditions
from jepagym.leaderboards.submission import Submission

SMOKE_EPISODES, SMOKE_HORIZON = 16, 50


class TrackSource(ABC):
    """What `--track` names. It makes a `SequenceTrack` once the world's settings, and any data, are known."""

    name: str

    @abstractmethod
    def open(self, settings: Settings, data: Path | None = None, split: str = "test") -> "SequenceTrack":
        """Only the `world.*` settings are read."""

    def adapted(self, request: Request) -> Request:
        return request

    def check(self, request: Request) -> None:
        from jepagym.benchmarks.tracks.sequences.plan import make_plan  # here, so that export and verify need no torch

        make_plan(self, request)

    def run(self, request: Request) -> Run | None:
        from jepagym.benchmarks.tracks.sequences.runner import run

        return run(self, request)

    def recompute(self, submission: Submission, sources: Sequence[Path], lpips_weights: Path | None) -> Recomputed:
        raise InputError(f"{self.name} is your own data, which has no leaderboard. Use `jepagym compare`.")

    def refuse_data(self, data: Path | None) -> None:
        require(data is None, f"--data doesn't apply to the track {self.name}. Leave it out, or use --track sequences.")


@dataclass(frozen=True)
class SequenceTrack(TrackSource):
    name: str
    world: World
    presets: Mapping[str, Settings]
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # `world.*` settings off their defaults
    is_plugin: bool = False

    def open(self, settings: Settings, data: Path | None = None, split: str = "test") -> "SequenceTrack":
        self.refuse_data(data)
        world: Any = self.world
        keywords, changes = world_keywords(settings, dataclasses.asdict(world))
        return (
            dataclasses.replace(self, world=dataclasses.replace(world, **keywords), changes=changes)
            if keywords
            else self
        )

    def recompute(self, submission: Submission, sources: Sequence[Path], lpips_weights: Path | None) -> Recomputed:
        from jepagym.benchmarks.tracks.sequences.verification import recompute

        return recompute(self, submission, sources, lpips_weights)

    def exam(self, split: str, episodes: int | None = None, horizon: int | None = None, smoke: bool = False) -> Exam:
        extent = self.world.extent(check_split(split))
        count, steps = extent or (OFFICIAL_EPISODES, self.world.horizon)
        if episodes is None:
            episodes = min(SMOKE_EPISODES, count) if smoke else count
        if horizon is None:
            horizon = min(SMOKE_HORIZON, steps) if smoke else steps
        exam = Exam(self.world, check_split(split), episodes, horizon)
        if extent:
            require(episodes <= count, f"{split} has only {count} episodes. Lower --episodes.")
            require(horizon <= steps, f"{split} is too short: an episode ends at step {steps}. Lower --horizon.")
        return exam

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


def world_keywords(settings: Settings, defaults: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `world.*` settings as keywords for the world, and those of them that are off their defaults."""
    keywords = {
        key.removeprefix("world."): value for key, value in sorted(settings.items()) if key.startswith("world.")
    }
    for name in keywords.keys() - defaults.keys():
        raise unknown("--set key", f"world.{name}", (f"world.{known}" for known in defaults))
    changes = {name: _as_json(value) for name, value in keywords.items()}
    return keywords, {f"world.{name}": value for name, value in changes.items() if value != _as_json(defaults[name])}


def without_world(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not key.startswith("world.")}


def open_track(given: Any, settings: Settings, data: Path | None = None, split: str = "test") -> SequenceTrack:
    """For a command that takes no settings but the world's."""
    source = load_track(given)
    if not isinstance(source, TrackSource):
        raise InputError(f"{given} is not a sequence track, and has no episodes. See `jepagym list`.")
    for key in without_world(settings):
        raise InputError(f"--set {key} doesn't apply here, where only world.* settings do. Leave it out.")
    return source.open(settings, data, split)


def _as_json(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
