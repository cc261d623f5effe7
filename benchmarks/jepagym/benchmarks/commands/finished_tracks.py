"""Which tracks of a suite need not be scored again, so that a suite that was stopped goes on from where it was."""

from pathlib import Path

from jepagym.benchmarks.store.run_folder import RESULTS, short_key
from jepagym.benchmarks.task import Task
from jepagym.core import cache, files

STAMP = ".scored"


def code_key(task: Task) -> str | None:
    """Of all code behind a track's results. None if some is out of our sight, as a ready model's files are."""
    config = task.config
    if config.model or config.agent or config.metric or config.planner or config.has_live_objects:
        return None
    stages = [stage for model in task.models for seed in model.seeds for stage in model.stages(seed)]
    parts = [(stage.origin.code, stage.origin.arguments, stage.initial) for stage in stages]
    return short_key([cache.CODE, parts, str(config.lpips_weights)])


def is_finished(folder: Path, key: str | None) -> bool:
    if key is None or not (folder / STAMP).is_file() or not (folder / RESULTS).is_file():
        return False
    return (folder / STAMP).read_bytes() == _stamp(folder, key).encode()


def mark_finished(folder: Path, key: str | None) -> None:
    if key is not None:
        files.write(folder / STAMP, _stamp(folder, key))


def _stamp(folder: Path, key: str) -> str:
    """Another run may have replaced the results since."""
    return short_key([key, (folder / RESULTS).read_bytes().hex()])
