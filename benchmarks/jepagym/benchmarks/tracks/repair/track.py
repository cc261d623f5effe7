"""The repair track."""

from collections.abc import Sequence
from pathlib import Path

from jepagym.benchmarks.request import Request
from jepagym.benchmarks.run_folder import Run
from jepagym.benchmarks.tracks.base import Recomputed
from jepagym.core.errors import require
from jepagym.core.recipes import Use
from jepagym.leaderboards.metrics import REPAIR_METRICS
from jepagym.leaderboards.submission import Submission


class RepairTrack:
    name, protocol = "repair", "v1"  # a change to the masks or the measures is a new version

    def check(self, request: Request) -> None:
        from jepagym.benchmarks.tracks.repair.runner import check  # here, so that verify needs no torch

        check(self.name, request)

    def uses(self, request: Request) -> list[Use]:
        from jepagym.benchmarks.tracks.repair.runner import uses

        return uses(self.name, request)

    def run(self, request: Request) -> Run | None:
        from jepagym.benchmarks.tracks.repair.runner import run

        return run(self.name, self.protocol, request)

    def recompute(self, submission: Submission, sources: Sequence[Path], lpips_weights: Path | None) -> Recomputed:
        """Nothing can be recomputed without the model. Nothing is ranked either: early repair is not better repair."""
        require(not sources and not submission.evidence, "The repair track has no evidence or predictions to check.")
        changes = ", ".join(f"{key}={value}" for key, value in submission.changes.items())
        return Recomputed({}, REPAIR_METRICS, f"a control ({changes})" if changes else None)


REPAIR = RepairTrack()
