"""A run's folder. It belongs to one configuration, and to one process at a time."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jepagym.core import files
from jepagym.core.config import flatten
from jepagym.core.console import note
from jepagym.core.errors import InputError, require
from jepagym.core.files import is_litter
from jepagym.leaderboards.schema import Results, read_results
from jepagym.leaderboards.strict_json import read_json
from jepagym.leaderboards.tables import Table

FORMAT_VERSION = 1
CONFIG, RESULTS, READOUTS, CURVES, REPORT = "config.json", "results.json", "readouts.npz", "curves.csv", "report.html"

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever the path of a run's folder is wanted."""

    folder: Path
    results: Results
    tables: Sequence[Table] = field(default=(), repr=False)

    def __fspath__(self) -> str:
        return str(self.folder)


def short_key(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:10]


def require_empty(folder: Path, remedy: str = "Choose another --out.") -> None:
    require(not folder.is_file(), f"{folder} is a file, not a folder. {remedy}")
    require(not folder.is_dir() or all(map(is_litter, folder.iterdir())), f"{folder} holds other files. {remedy}")


@contextmanager
def claim(out: Path | None, configuration: Mapping[str, Any]) -> Iterator[Path]:
    """Yield the folder for this configuration: `out`, or by default `runs/<track>/<preset>-<short key>`."""
    wanted = json.loads(json.dumps({"format_version": FORMAT_VERSION, **configuration}, default=repr))
    folder = out or Path("runs", wanted["track"].replace(":", "."), f"{wanted['preset']}-{short_key(wanted)}")
    if not (folder / CONFIG).exists():
        require_empty(folder)
    with locked(folder):
        # A folder with nothing but its config is from a run that failed at once, and has nothing to lose.
        if any(path.name != CONFIG and not is_litter(path) for path in folder.iterdir()):
            _require_same(flatten(read_config(folder)), flatten(wanted), folder)
        else:
            files.write(folder / CONFIG, json.dumps(wanted, indent=2))
        yield folder


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is using {folder}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"{folder} can't be written: {error.strerror}. Choose another --out.") from None
    try:
        yield
    finally:
        lock.release()


def read_config(folder: Path) -> dict[str, Any]:
    return read_json(folder / CONFIG, "format_version", FORMAT_VERSION)


def open_run(path: AnyPath) -> Run:
    folder = Path(path)
    require((folder / RESULTS).is_file(), f"{folder} has no {RESULTS}. Name the folder of a run that has finished.")
    return Run(folder, read_results(folder / RESULTS))


def require_same_conditions(runs: Sequence[Run]) -> None:
    first, *others = runs
    for other in others:
        for key, value in first.results.conditions():
            require(
                getattr(other.results, key) == value,
                f"{first.folder} and {other.folder} were not scored on the same test: {key} is {value!r} and "
                f"{getattr(other.results, key)!r}. Score them with the same flags.",
            )


@contextmanager
def publishing(folder: Path, results: Results) -> Iterator[None]:
    """Write the other outputs inside this block. `results.json` comes last, so it never describes stale ones."""
    earlier = folder / RESULTS
    if earlier.exists():
        if not _has_same_figures(earlier, results):
            kept = folder / "superseded" / short_key(earlier.read_bytes().hex())
            kept.mkdir(parents=True, exist_ok=True)
            for path in filter(Path.is_file, (folder / name for name in (CONFIG, RESULTS, READOUTS, CURVES, REPORT))):
                shutil.copy2(path, kept)
            note(f"The figures have changed. The earlier ones are kept in {kept}")
        earlier.unlink()
    yield
    files.write(earlier, results.model_dump_json(indent=1))


def _has_same_figures(path: Path, results: Results) -> bool:
    try:
        earlier = read_results(path)
    except InputError:
        return False
    return [entry.metrics for entry in earlier.entries] == [entry.metrics for entry in results.entries]


def _require_same(found: dict[str, Any], wanted: dict[str, Any], folder: Path) -> None:
    for key in found | wanted:
        require(
            found.get(key) == wanted.get(key),
            f"{folder} holds a run with another configuration: {key} is {found.get(key)!r} there and "
            f"{wanted.get(key)!r} here. Nothing was changed. Choose another --out.",
        )
