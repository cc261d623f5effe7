"""A job is one point of the grid. Its folder is named by all that decides its figures, so a sweep can resume."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from jepagym.benchmarks.request import Request
from jepagym.benchmarks.run_folder import RESULTS, SUPERSEDED, OtherConfiguration, short_key
from jepagym.benchmarks.stages import STAGES
from jepagym.benchmarks.tracks.launch import carry_out
from jepagym.core import KEY_VERSION, files
from jepagym.core.errors import InputError, require
from jepagym.core.files import is_litter
from jepagym.core.plugins import is_name_or_path

Grid = Mapping[str, Sequence[Any]]

MAX_JOBS = 1000
ARGUMENT = "arg."  # a grid key that starts with this varies an --arg

# A job's key always spells out these fields of its request, in this order. Stored sweeps rest on that.
KEYED = (
    *("preset", "tokenizer", "world_model", "model", "agent", "args", "study", "split", "seeds", "episodes", "horizon"),
    *("batch_size", "data", "lpips_weights", "device", "settings", "reuse_plugins", "tensorboard", "out"),
    "shared_stages",
)
WITHOUT_EFFECT = ("reuse_plugins", "tensorboard", "wandb", "device", "batch_size", "workers", "dry_run")  # on figures


@dataclass(frozen=True)
class Job:
    track: Any
    request: Request
    values: Mapping[str, Any]
    root: Path
    key: str

    @property
    def folder(self) -> Path:
        return self.root / "jobs" / self.key

    @property
    def failure(self) -> Path:
        """Says why the job has no results. It is written before the job starts, so a killed one leaves it too."""
        return self.root / "failures" / f"{self.key}.txt"

    @property
    def is_finished(self) -> bool:
        return (self.folder / RESULTS).exists() and not self.failure.exists()

    @property
    def can_be_kept(self) -> bool:
        """We can't see whether a user's code has changed. Their world is always scored again, which shows if it has."""
        trusted = self.request.reuse_plugins or all(map(is_name_or_path, self.request.models))
        return self.is_finished and trusted and is_name_or_path(self.track)

    def __call__(self) -> None:
        try:
            self._run()
        except Exception as error:
            files.write(
                self.failure, str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            )
            raise
        self.failure.unlink(missing_ok=True)

    def _run(self) -> None:
        request = replace(self.request, out=self.folder, shared_stages=self.root / STAGES)
        try:
            carry_out(self.track, request)
        except OtherConfiguration:
            # The request is the same, so what it names has changed, as when a world is edited.
            (self.root / SUPERSEDED).mkdir(exist_ok=True)
            self.folder.rename(self.root / SUPERSEDED / f"job-{self.key}-{time.time_ns()}")
            carry_out(self.track, request)


def make_jobs(track: Any, request: Request, grid: Grid, root: Path) -> Iterator[Job]:
    require(grid, "Give --grid key=a,b,c.")
    for key, choices in grid.items():
        require(isinstance(choices, list | tuple) and choices, f"--grid {key} has no list of values. Give {key}=a,b,c.")
        require(len(set(map(repr, choices))) == len(choices), f"--grid {key} repeats a value. Give each once.")
        fixed = key in request.settings or (key.startswith(ARGUMENT) and key.removeprefix(ARGUMENT) in request.args)
        require(not fixed, f"{key} is both fixed and in the grid. Drop one.")
    count = math.prod(map(len, grid.values()))
    require(count <= MAX_JOBS, f"The grid has {count:,} points, and the limit is {MAX_JOBS:,}. Split it.")

    stamps = [_stamp(Path(path)) for path in [request.data, *request.model] if path and is_name_or_path(path)]
    for point in itertools.product(*grid.values()):
        values = dict(zip(grid, point, strict=True))
        args = {key.removeprefix(ARGUMENT): value for key, value in values.items() if key.startswith(ARGUMENT)}
        settings = {key: value for key, value in values.items() if not key.startswith(ARGUMENT)}
        own = replace(
            request,
            args=dict(sorted({**request.args, **args}.items())),
            settings=dict(sorted({**request.settings, **settings}.items())),
        )
        yield Job(track, own, values, root, short_key([repr(track), _identity(own), stamps, KEY_VERSION]))


def _identity(request: Request) -> str:
    """Any field beyond `KEYED` counts only where it is given, so adding one to `Request` renames no job."""
    default = type(request)()
    values = {name: getattr(default if name in WITHOUT_EFFECT else request, name) for name in KEYED}
    for name in sorted({each.name for each in fields(request) if each.repr} - {*KEYED, *WITHOUT_EFFECT}):
        value = getattr(request, name)
        if value not in (getattr(default, name), [], ()):
            values[name] = (value, _stamp(value)) if isinstance(value, Path) else value
    return f"Request({', '.join(f'{name}={value!r}' for name, value in values.items())})"


def _stamp(path: Path) -> str:
    """Changes when a file there does."""
    found = sorted(each for each in [path, *path.rglob("*")] if each.is_file() and not is_litter(each))
    return short_key([(str(each), each.stat().st_size, each.stat().st_mtime_ns) for each in found])
