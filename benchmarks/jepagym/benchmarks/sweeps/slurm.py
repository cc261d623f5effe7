"""What submitit leaves to its caller on SLURM: reading a time limit, requeueing, and jobs that are only paused."""

import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from jepagym.core.errors import InputError

# submitit takes a job in any of these states for ended, and stops asking after it.
PAUSED = (
    *("SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING", "SIGNALING", "STAGE_OUT"),
    *("REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"),
)
EVICTED = ("PREEMPTED", "NODE_FAIL")  # such a job comes back soon or never, as the cluster is set up
EVICTED_SECONDS = 600.0
RECHECK_SECONDS = 60.0


def minutes(limit: Any) -> int:
    """From any of sbatch's forms. submitit does sums with the limit when a job is signalled, so it must be a number."""
    if match := re.fullmatch(r"([0-9]+)-([0-9]+)(?::([0-9]+))?(?::([0-9]+))?", str(limit)):
        days, hours, whole, seconds = (int(part or 0) for part in match.groups())
    elif match := re.fullmatch(r"(?:([0-9]+):(?=.*:))?([0-9]+)(?::([0-9]+))?", str(limit)):
        days, (hours, whole, seconds) = 0, (int(part or 0) for part in match.groups())
    else:
        raise InputError(f"--slurm time={limit} is not a time limit. Give minutes, HH:MM:SS or D-HH:MM:SS.")
    return (24 * days + hours) * 60 + whole + math.ceil(seconds / 60)


@dataclass(frozen=True)
class Requeued:
    """A job that submitit queues again when it is pre-empted or out of time. It resumes from its own folder."""

    job: Callable[[], None]

    def __call__(self) -> None:
        self.job()

    def checkpoint(self) -> Any:
        from submitit.helpers import DelayedSubmission  # an extra

        return DelayedSubmission(self)


@dataclass
class Watch:
    """Tells whether a submitted job has ended for good."""

    evicted_since: dict[str, float] = field(default_factory=dict)
    rechecked: float = field(default_factory=time.monotonic)

    def has_ended(self, job: Any) -> bool:
        done, state, now = job.done(), job.state, time.monotonic()
        if state not in EVICTED:
            self.evicted_since.pop(job.job_id, None)
        if state not in PAUSED + EVICTED or job.paths.result_pickle.exists():
            return done
        if now - self.rechecked >= RECHECK_SECONDS:
            job.watcher.clear()
            self.rechecked = now
        return state in EVICTED and now - self.evicted_since.setdefault(job.job_id, now) > EVICTED_SECONDS
