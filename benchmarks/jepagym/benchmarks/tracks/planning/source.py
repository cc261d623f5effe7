"""A planning track as the commands know it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from jepagym.benchmarks.request import Request
from jepagym.benchmarks.run_folder import Run
from jepagym.benchmarks.scoring.bootstrap import stacked
from jepagym.benchmarks.tracks.base import Recomputed
from jepagym.benchmarks.tracks.planning.exam import OFFICIAL_EPISODES, Exam
from jepagym.benchmarks.tracks.planning.track import PlanningTrack
from jepagym.core.errors import InputError, require
from jepagym.core.presets import Settings
from jepagym.core.recipes import Use
from jepagym.leaderboards.ranking import Items
from jepagym.leaderboards.submission import Submission

_shared_exam = lru_cache(maxsize=4)(Exam)  # a board's files all sat the same few, whose tasks are slow to find


@dataclass(frozen=True)
class PlanningSource:
    track: PlanningTrack

    @property
    def name(self) -> str:
        return self.track.name

    @property
    def protocol(self) -> str:
        return self.track.protocol

    def ground(self, changes: Settings) -> PlanningTrack:
        return self.track.changed(changes)

    def check(self, request: Request) -> None:
        from jepagym.benchmarks.tracks.planning import runner  # here, so that export and verify need no torch

        runner.prepare(self.track, request)

    def uses(self, request: Request) -> list[Use]:
        from jepagym.benchmarks.tracks.planning import runner

        return runner.uses(self.track, request)

    def rehearse(self, request: Request) -> None:
        from jepagym.benchmarks.tracks.planning import runner

        runner.rehearsed(self.track, request)

    def run(self, request: Request) -> Run | None:
        from jepagym.benchmarks.tracks.planning import runner

        return runner.run(self.track, request)

    def recompute(self, submission: Submission, sources: Sequence[Path], lpips_weights: Path | None) -> Recomputed:
        """By replaying its actions."""
        require(not sources, "--predictions doesn't apply to a planning track, whose evidence is all in the file.")
        if submission.evidence is None or submission.episodes is None:
            raise InputError("evidence and episodes must both be given on a planning track. Submit the run again.")
        require(submission.horizon is None, "horizon is given, and a planning track has none. Submit the run again.")
        track = self.track.changed(submission.changes)
        require(track.changes == submission.changes, "changes has more than the world's settings. Submit it again.")
        exam = _shared_exam(track.control, submission.split, submission.episodes)
        require(
            submission.evidence.shape == exam.evidence_shape,
            f"It is incomplete: evidence.shape is {submission.evidence.shape}, not {exam.evidence_shape}. "
            "Submit the whole run again.",
        )
        require(
            submission.fingerprint == exam.fingerprint,
            f"fingerprint is {submission.fingerprint}, but these episodes give {exam.fingerprint}. "
            "It was scored on other episodes: run it again with this jepagym.",
        )
        evidence = enumerate(submission.evidence.unpack())
        seeds = [exam.summaries(exam.replay(actions, f"evidence.per_seed.{place}")) for place, actions in evidence]
        items = Items(stacked(seeds), exam.clusters, exam.distances)
        return Recomputed(exam.metrics(seeds), ["model_calls"], _unranked(track, exam.count), items=items)


def _unranked(track: PlanningTrack, episodes: int) -> str | None:
    if track.changes:
        return f"a changed protocol ({', '.join(f'{key}={value}' for key, value in track.changes.items())})"
    if episodes != OFFICIAL_EPISODES:
        why = "incomplete" if episodes < OFFICIAL_EPISODES else "a changed protocol"
        return f"{why}: {episodes} episodes at each distance, not {OFFICIAL_EPISODES}"
    return None
