"""What the commands know of a track."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from jepagym.benchmarks.request import Request
from jepagym.benchmarks.run_folder import Run
from jepagym.benchmarks.tracks import TRACKS
from jepagym.core.errors import unknown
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
    def run(self, request: Request) -> Run: ...

    def recompute(self, submission: Submission, sources: Sequence[Path], lpips_weights: Path | None) -> Recomputed:
        """`sources` are the files, if given, from which further figures can be recomputed."""


def load_track(name: str) -> Track:
    if name not in TRACKS:
        raise unknown("track", name, TRACKS)
    track: Track = pkgutil.resolve_name(TRACKS[name])
    return track
