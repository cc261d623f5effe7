"""What the commands know of a track."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from jepagym.benchmarks.request import Request
from jepagym.benchmarks.run_folder import Run
from jepagym.benchmarks.tracks import TRACKS
from jepagym.core.errors import require, unknown
from jepagym.core.plugins import resolve
from jepagym.leaderboards.schema import Metric
from jepagym.leaderboards.submission import Submission


@dataclass(frozen=True)
class Recomputed:
    """What a track makes of a submission's evidence."""

    metrics: dict[str, Metric]  # the ranked one first
    reported: Sequence[str]  # the metrics that a submission may also have, and that can't be recomputed
    unranked: str | None = None  # why it is off the official protocol
    curve: Sequence[float] = field(default_factory=list)


class Track(Protocol):
    @property
    def name(self) -> str: ...

    def check(self, request: Request) -> None:
        """Refuse bad flags and settings, without building a model."""

    def run(self, request: Request) -> Run | None:
        """None in a process that only helps to train."""

    def recompute(self, submission: Submission, sources: Sequence[Path], lpips_weights: Path | None) -> Recomputed:
        """`sources` are the files, if given, from which further figures can be recomputed."""


def load_track(given: Any) -> Track:
    """A name, or a user's world: `module:factory`, a factory or a live object."""
    if isinstance(given, str) and ":" not in given:
        return builtin_track(given)
    from jepagym.benchmarks.tracks.sequences.outside import UserWorld  # which imports this module

    plugin = resolve("track", given, {}, {})
    return UserWorld(plugin.name, plugin)


def builtin_track(name: str) -> Track:
    """For a name read from a file, which must never cause an import."""
    require(":" not in name, f"The track {name} is your own, and has no leaderboard. Use `jepagym compare`.")
    if name not in TRACKS:
        raise unknown("track", name, TRACKS)
    track: Track = pkgutil.resolve_name(TRACKS[name])
    return track
