"""A run's folder. It belongs to one configuration, and to one process at a time."""

import hashlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import MISSING, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jepagym.benchmarks import migrations
from jepagym.benchmarks.store.results import read_results
from jepagym.core import files
from jepagym.core.config import flatten
from jepagym.core.console import note
from jepagym.core.errors import InputError, require
from jepagym.core.files import is_litter
from jepagym.leaderboards.schema import Conditions, Results
from jepagym.leaderboards.strict_json import read_json
from jepagym.leaderboards.tables import Table

FORMAT_VERSION = 2
KEY_LENGTH = 10
CONFIG = "config.json"
RESULTS = "results.json"
READOUTS = "readouts.npz"
CURVES = "curves.csv"
REPORT = "report.html"

RECIPE = "recipe.toml"
MANIFEST = "pipelines.json"
PLAY = "play.npz"
SUPERSEDED = "superseded"
OUTPUTS = (RESULTS, MANIFEST, PLAY, READOUTS, CURVES, REPORT, "features.csv", "references.bib", "pictures")
AnyPath = str | os.PathLike[str]


class OtherConfiguration(InputError):
    """A folder holds a run that was configured otherwise."""


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever the path of a run's folder is wanted."""

    folder: Path
    results: Results
    tables: Sequence[Table] = field(default=(), repr=False)

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_markdown_(self) -> str | None:
        """For a notebook."""
        return self.tables[0].markdown() if self.tables else None


def short_key(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:KEY_LENGTH]


def require_empty(folder: Path, remedy: str = "Choose another --out.") -> None:
    require(not folder.is_file(), f"{folder} is a file, not a folder. {remedy}")
    require(not folder.is_dir() or all(map(is_litter, folder.iterdir())), f"{folder} holds other files. {remedy}")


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
    with migrations.reading(folder / CONFIG):
        return migrations.upgrade_config(read_stored_config(folder))


def read_stored_config(folder: Path) -> dict[str, Any]:
    """As its release wrote it."""
    return read_json(folder / CONFIG, "format_version", FORMAT_VERSION)


@contextmanager
def claim(out: Path | None, configuration: Mapping[str, Any], afresh: bool = False) -> Iterator[Path]:
    """Yield the folder for this configuration: `out`, or else its default. `afresh` passes over a finished default."""
    wanted = _as_written(configuration)
    folder = out or default_folder(configuration)
    if out is None and afresh:
        numbered = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2))
        folder = next(
            candidate for candidate in itertools.chain([folder], numbered) if not (candidate / RESULTS).exists()
        )
    if not (folder / CONFIG).exists():
        require_empty(folder)
    with locked(folder):
        # A folder with nothing but its config is from a run that failed at once, and has nothing to lose.
        if any(path.name not in (CONFIG, RECIPE) and not is_litter(path) for path in folder.iterdir()):
            stored = read_config(folder)
            if difference := _difference(stored, wanted):
                raise OtherConfiguration(
                    f"{folder} holds a run with another configuration: {difference}. Nothing was changed. "
                    "Choose another --out."
                )
            if "unrecorded" in stored and not (folder / RESULTS).exists():
                note(f"Training starts again in {folder}, since an earlier release did not record its code.")
        if not (folder / RESULTS).exists():  # finished results keep their config until they are superseded
            files.write(folder / CONFIG, json.dumps(wanted, indent=2))
        yield folder


def default_folder(configuration: Mapping[str, Any]) -> Path:
    """`runs/<track>/<preset>-<key>`, unless a folder beside that has the same configuration under another key."""
    wanted = _as_written(configuration)
    parent = Path("runs", re.sub(r"[^\w.-]", "_", wanted["track"].replace(":", ".")))
    named = parent / f"{wanted['preset']}-{short_key(wanted)}"
    if not named.exists():
        for path in sorted(parent.glob(f"{wanted['preset']}-{'?' * KEY_LENGTH}/{CONFIG}")):
            with suppress(InputError):  # whatever else lies there is no concern of this run
                stored = read_config(path.parent)
                if "settings" in stored and not _difference(stored, wanted):
                    return path.parent
    return named


def open_run(run: AnyPath) -> Run:
    """A `Run` stands for the figures that it came with, even after a later run has used its folder."""
    folder = Path(run)
    if not isinstance(run, Run):
        require((folder / RESULTS).is_file(), f"{folder} has no {RESULTS}. Name the folder of a run that has finished.")
        return Run(folder, read_results(folder / RESULTS))
    for candidate in [folder, *sorted(folder.glob(f"{SUPERSEDED}/*"))]:
        if _has_same_figures(candidate / RESULTS, run.results):
            return Run(candidate, read_results(candidate / RESULTS))
    raise InputError(f"{folder} no longer holds the scores of this Run. Run it again, with an `out` of its own.")


def require_same_test(labelled: Sequence[tuple[str, Conditions]]) -> None:
    for (first, ours), (other, theirs) in itertools.combinations(labelled, 2):
        if key := ours.difference(theirs):
            raise InputError(
                f"{first} and {other} were not scored on the same test: {key} is "
                f"{getattr(ours, key)!r} and {getattr(theirs, key)!r}. Score them with the same flags."
            )


@contextmanager
def publishing(folder: Path, results: Results, configuration: Mapping[str, Any]) -> Iterator[None]:
    """Write the other outputs inside this block. `results.json` comes last, so it never describes stale ones.

    Earlier outputs are moved aside first, which needs no room on the disk, and are put back if a write fails.
    """
    content = results.model_dump_json(indent=1)
    if not (folder / RESULTS).exists():
        yield
        files.write(folder / RESULTS, content)
        return
    kept = folder / SUPERSEDED / short_key((folder / RESULTS).read_bytes().hex())
    kept.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(folder / CONFIG, kept / CONFIG)
    try:
        _move(OUTPUTS, folder, kept)
        yield
        files.write(folder / RESULTS, content)
    except BaseException:
        _move(OUTPUTS[::-1], kept, folder)
        _remove(kept)
        raise
    files.write(folder / CONFIG, json.dumps(_as_written(configuration), indent=2))
    if _has_same_figures(kept / RESULTS, results):
        _remove(kept)
    else:
        note(f"The scores, or the models behind them, have changed. The earlier ones are kept in {kept}")


def _move(names: Sequence[str], source: Path, target: Path) -> None:
    for name in names:
        if (source / name).exists():
            shutil.rmtree(target / name, ignore_errors=True)  # a folder can't be moved over another
            (source / name).replace(target / name)


def _remove(kept: Path) -> None:
    shutil.rmtree(kept)
    if not any(kept.parent.iterdir()):
        kept.parent.rmdir()


def _has_same_figures(path: Path, results: Results) -> bool:
    try:
        stored = read_results(path)
    except InputError:
        return False
    ours, theirs = ([(entry.metrics, entry.provenance) for entry in side.entries] for side in (results, stored))
    return ours == theirs


def _as_written(configuration: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps({"format_version": FORMAT_VERSION, **configuration}, default=repr)))


def _difference(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """The first, among the keys that the stored one recorded."""
    ignored = {"unrecorded", *stored.get("unrecorded", ())}
    there = flatten({key: value for key, value in stored.items() if key not in ignored})
    here = flatten({key: value for key, value in wanted.items() if key not in ignored})
    for key in there | here:
        if there.get(key, MISSING) != here.get(key, MISSING):
            return f"{key} is {there.get(key, 'not set')!r} there and {here.get(key, 'not set')!r} here"
    return None
