"""Notes and progress bars, on standard error so that standard output holds only results."""

import math
import os
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

# Under torchrun, the other processes would only repeat the first.
IS_ECHO = os.environ.get("WORLD_SIZE", "1") != "1" and os.environ.get("RANK", "0") != "0"

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, quiet=IS_ECHO)


UPDATE_SECONDS = 0.25


@dataclass(frozen=True)
class Bar:
    label: str
    total: int
    done: int
    status: str = ""
    ended: bool = False


Event = str | Bar
_listeners: list[Callable[[Event], None]] = []
_boards: list["Board"] = []


def note(message: str) -> None:
    if _listeners:
        _listeners[-1](message)
    else:
        _console.print(message, soft_wrap=True)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount, status="")`. A log file gets one line, when the work ends."""
    with nullcontext() if _listeners else board() as shown:
        show = _listeners[-1] if shown is None else lambda event: shown.show(label, event)
        bar = Bar(label, total, done)
        shown_at = time.monotonic()

        def advance(amount: int, status: str = "") -> None:
            nonlocal bar, shown_at
            bar = Bar(label, total, bar.done + amount, status)
            if time.monotonic() > shown_at + UPDATE_SECONDS:
                show(bar)
                shown_at = time.monotonic()

        show(bar)
        try:
            yield advance
        finally:
            show(replace(bar, ended=True))


@contextmanager
def redirected(listener: Callable[[Event], None]) -> Iterator[None]:
    """Notes and progress go to the listener, and not to the screen."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


@contextmanager
def labelled(prefix: str) -> Iterator[None]:
    """In a worker, whose lines stand among those of other work."""
    listener = _listeners[-1]

    def with_prefix(event: Event) -> None:
        listener(f"{prefix}: {event}" if isinstance(event, str) else replace(event, label=f"{prefix}: {event.label}"))

    with redirected(with_prefix):
        yield


@contextmanager
def board() -> Iterator["Board"]:
    """The one that is on the screen, or a new one."""
    with nullcontext(_boards[-1]) if _boards else Board() as shown:
        _boards.append(shown)
        try:
            yield shown
        finally:
            _boards.pop()


class Board:
    """A live line for each piece of work that is going on. When one ends, its line stays above the others."""

    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=_console,
            refresh_per_second=2,
            speed_estimate_period=math.inf,  # a whole run advances only when a stage ends
            redirect_stdout=False,
            transient=True,
        )
        self._tasks: dict[Hashable, TaskID] = {}

    def __enter__(self) -> Self:
        if _console.is_interactive:
            self._progress.start()
        return self

    def __exit__(self, *error: Any) -> None:
        if _console.is_interactive:
            self._progress.stop()

    def show(self, source: Hashable, event: Event) -> None:
        if isinstance(event, str):
            _console.print(event, soft_wrap=True)
            return
        key = (source, event.label)
        progress = self._progress
        if key not in self._tasks:
            self._tasks[key] = progress.add_task(event.label, total=event.total, completed=event.done, status="")
        progress.update(self._tasks[key], completed=event.done, status=event.status)
        if event.ended:
            ended = self._tasks.pop(key)
            seconds = next(task.elapsed for task in progress.tasks if task.id == ended)
            progress.remove_task(ended)
            line = f"{event.label}: {event.done:,} of {event.total:,} in {seconds:,.0f} s"
            if event.total:
                _console.print(f"{line}, {event.status}" if event.status else line, soft_wrap=True)
