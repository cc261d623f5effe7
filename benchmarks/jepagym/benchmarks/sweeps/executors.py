"""Running jobs through submitit, on this machine or on SLURM."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from jepagym.benchmarks.sweeps.jobs import Job
from jepagym.benchmarks.sweeps.slurm import Requeued, Watch, minutes
from jepagym.core import files
from jepagym.core.console import note, progress
from jepagym.core.errors import InputError, require, require_whole, unknown

SLURM_DEFAULTS = {"time": 24 * 60, "cpus_per_task": 4}  # minutes. submitit's own default is five
LOCAL_MINUTES = 365 * 24 * 60  # and for local jobs, two
POLL_SECONDS = 2.0
STOP_SECONDS = 10.0


class Executor:
    def __init__(self, kind: str, at_once: int | None, slurm: Mapping[str, Any]) -> None:
        if kind not in ("local", "slurm"):
            raise unknown("executor", kind, ["local", "slurm"])
        try:
            import submitit
        except ImportError:
            raise InputError("sweep needs submitit. Install it: pip install 'jepagym[slurm]'.") from None
        self.submitit, self.is_local, self.slurm = submitit, kind == "local", SLURM_DEFAULTS | dict(slurm)
        self.slurm["time"] = minutes(self.slurm["time"])
        self.at_once = (1 if self.is_local else 256) if at_once is None else at_once
        require_whole("--jobs", self.at_once, 1, 10_000)
        require(not (slurm and self.is_local), "--slurm needs --executor slurm. Add it, or leave --slurm out.")
        require(
            self.is_local or shutil.which("sbatch"), "sbatch is not on PATH. Use a login node, or --executor local."
        )

    def run(self, jobs: Sequence[Job], logs: Path) -> None:
        """Return when each job has ended, well or not."""
        for job in jobs:
            files.write(job.failure, f"It was stopped or killed before it finished. Its output is under {logs}.")
        waiting, watch = list(jobs), Watch()
        running: list[Any] = []
        with _signals() as received:
            try:
                if jobs and not self.is_local:
                    waiting, running = [], self._submit_array(jobs, logs)
                with progress("jobs", len(jobs)) as advance:
                    while (waiting or running) and not received:
                        while waiting and len(running) < self.at_once:
                            running.append(self._submit_local(waiting.pop(0), logs))
                        time.sleep(0.1 if self.is_local else POLL_SECONDS)
                        for ended in [each for each in running if watch.has_ended(each)]:
                            running.remove(ended)
                            advance(1)
            finally:
                self._stop(running)
        if received:
            raise SystemExit(128 + received[0])

    def _stop(self, running: Sequence[Any]) -> None:
        for each in running:
            each.cancel(check=False)
        deadline = time.monotonic() + STOP_SECONDS  # until it has gone, a local job holds its folder
        while self.is_local and not all(each.done() for each in running) and time.monotonic() < deadline:
            time.sleep(0.05)

    def _submit_local(self, job: Job, logs: Path) -> Any:
        executor = self.submitit.LocalExecutor(logs / job.key)
        executor.update_parameters(timeout_min=LOCAL_MINUTES)
        threads = max(1, torch.get_num_threads() // self.at_once)
        return executor.submit(partial(_locally, job, threads, os.environ.get("CUDA_VISIBLE_DEVICES")))

    def _submit_array(self, jobs: Sequence[Job], logs: Path) -> list[Any]:
        try:
            executor = self.submitit.SlurmExecutor(logs)
            executor.update_parameters(**{"job_name": "jepagym", "array_parallelism": self.at_once} | self.slurm)
            submitted = executor.submit_array([Requeued(job) for job in jobs])
        except (ValueError, RuntimeError) as error:
            raise InputError(f"SLURM refused the jobs: {str(error).strip()[:1000]}\nCheck --slurm.") from None
        note(f"Submitted as {submitted[0].job_id}. Stopping this command cancels them.")
        return submitted


@contextmanager
def _signals() -> Iterator[list[int]]:
    """Collect the signals that would end this process at once, and leave its jobs running."""
    received: list[int] = []
    with ExitStack() as afterwards:

        def handle(number: int, replaced: signal.Handlers, handler: Any) -> None:
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) == replaced:
                afterwards.callback(signal.signal, number, signal.signal(number, handler))

        for number in (signal.SIGTERM, signal.SIGHUP):  # under nohup, SIGHUP stays ignored
            handle(number, signal.SIG_DFL, lambda number, frame: received.append(number))
        # Jobs are stopped with SIGINT. A command in the background ignores it, and they must not inherit that.
        handle(signal.SIGINT, signal.SIG_IGN, lambda number, frame: None)
        yield received


def _locally(job: Job, threads: int, visible_gpus: str | None) -> None:
    del os.environ["CUDA_VISIBLE_DEVICES"]  # submitit hides every GPU from a local job
    if visible_gpus is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible_gpus
    torch.set_num_threads(threads)
    job()
