"""`jepagym sweep`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jepagym.benchmarks.config import RunConfig
from jepagym.benchmarks.runner import open_task
from jepagym.benchmarks.store.run_folder import SUPERSEDED, AnyPath, locked, open_run, require_empty, short_key
from jepagym.benchmarks.store.sweep_folder import is_sweep
from jepagym.benchmarks.sweeps import summary
from jepagym.benchmarks.sweeps.jobs import Grid, Job, make_jobs
from jepagym.benchmarks.sweeps.local import Local
from jepagym.benchmarks.sweeps.manifest import read_earlier_jobs, with_earlier_name, write_manifest
from jepagym.benchmarks.sweeps.slurm import Slurm
from jepagym.benchmarks.sweeps.summary import Point
from jepagym.core import files, recipes
from jepagym.core.console import note
from jepagym.core.csv_text import csv_text
from jepagym.core.errors import require_whole, unknown
from jepagym.core.plugins import name_of
from jepagym.leaderboards.tables import Table, marked_if_smoke

EXECUTORS: dict[str, type[Local | Slurm]] = {"local": Local, "slurm": Slurm}
TABLE = "sweep.md"
FIGURES = "sweep.csv"
PLOTS = ("sweep.png", "sweep.pdf")


@dataclass(frozen=True)
class Sweep:
    folder: Path
    points: list[Point]
    table: Table

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_markdown_(self) -> str:
        return self.table.markdown()

    @property
    def failed(self) -> list[Point]:
        return [point for point in self.points if point.run is None]


def sweep(
    track: Any,
    grid: Grid,
    out: AnyPath,
    *,
    split: str = "val",
    executor: str = "local",
    jobs: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    **options: Any,
) -> Sweep:
    """`run` with `options` at each point of `grid`, which maps `--set` keys (or `arg.NAME`) to lists of values.

    A job that fails is reported in `failed`, and the others go on. Called again, each job trains only what `run` would.
    Local jobs run in this process. With `jobs`, that many run at once, each in a process of its own, and the calling
    script needs `if __name__ == "__main__":`.
    """
    if executor not in EXECUTORS:
        raise unknown("executor", executor, EXECUTORS)
    if jobs is not None:
        require_whole("--jobs", jobs, 1, 10_000)
    runner = EXECUTORS[executor](jobs, slurm or {})
    folder = Path(out)
    name = name_of(track)
    planned = list(make_jobs(RunConfig.of(track, split=split, **options), grid, folder.resolve()))
    for job in planned:  # a value that no model takes is refused here; one that a network can't use fails its job
        open_task(job.config).uses()
    recipes.require_read(planned[0].config.settings, open_task(planned[0].config).uses())
    if not is_sweep(folder):
        require_empty(folder)

    with locked(folder):
        earlier_jobs = read_earlier_jobs(folder)
        planned = [with_earlier_name(job, earlier_jobs) for job in planned]
        write_manifest(folder, name, planned, earlier_jobs)
        logs = folder / "logs"
        for job in planned:
            files.write(job.failure, f"It was stopped or killed before it finished. Its output is under {logs}.")
        runner.run(planned, logs)
        write_manifest(folder, name, planned, earlier_jobs)  # a job may have found its earlier folder unfit

        points = [_outcome(job) for job in planned]
        table = summary.table(grid, points, marked_if_smoke(f"{name} on {split}", options.get("preset")))
        outputs = {TABLE: table.markdown().encode(), FIGURES: csv_text(summary.csv_rows(grid, points)).encode()}
        if any(point.run for point in points) and (plot := summary.plot(grid, points)) is not None:
            outputs |= zip(PLOTS, (plot.png, plot.pdf), strict=True)
        _publish(folder, outputs)
    return Sweep(folder, points, table)


def _publish(folder: Path, outputs: Mapping[str, bytes]) -> None:
    """An earlier table with other figures is kept."""
    earlier = {name: (folder / name).read_bytes() for name in (TABLE, FIGURES, *PLOTS) if (folder / name).exists()}
    if FIGURES in earlier and earlier[FIGURES] != outputs[FIGURES]:
        kept = folder / SUPERSEDED / f"table-{short_key(earlier[FIGURES].hex())}"
        for name, content in earlier.items():
            files.write(kept / name, content)
        note(f"The scores have changed. The earlier table is kept in {kept}")
    for name, content in outputs.items():
        files.write(folder / name, content)
    for name in set(PLOTS) - outputs.keys():
        (folder / name).unlink(missing_ok=True)


def _outcome(job: Job) -> Point:
    if job.failure.exists():
        return Point(job.values, None, job.failure.read_text(encoding="utf-8"))
    return Point(job.values, open_run(job.folder))
