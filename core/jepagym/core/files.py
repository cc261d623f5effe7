"""Atomic writes: a reader, or a run that is started again, sees the old file or the new one and never a part."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

NOTES = (".txt", ".md", ".csv", ".tsv", ".json", ".yaml", ".yml", ".toml", ".xml", ".html", ".log", ".py", ".sh")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path` for a file or a folder, which takes its place if the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    remove(draft)  # in a container, a process that was killed had the same number
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        if error.errno and error.filename is None:  # as when the disk is full
            error.filename = str(path)
        raise
    finally:
        remove(draft)


def remove(path: Path) -> None:
    """A file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with atomic(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def is_litter(path: Path) -> bool:
    """Hidden files, and what file managers and archivers leave behind."""
    return path.name.startswith(".") or path.name.lower() in ("thumbs.db", "desktop.ini", "__macosx")


def passed_over(unread: Iterable[Path], remedy: str) -> list[str]:
    """A warning about the files that a reader did not take, unless they are all litter or notes."""
    paths = [
        str(path)
        for path in unread
        if not is_litter(path) and path.suffix.lower() not in NOTES and path.name not in ("README", "LICENSE")
    ]
    if not paths:
        return []
    more = f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
    return [f"Not read, and so left out: {', '.join(paths[:3])}{more}. {remedy}"]
