"""Notes and progress bars, on standard error so that standard output holds only results."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# Under torchrun, the other processes would only repeat the first.
IS_ECHO = os.environ.get("WORLD_SIZE", "1") != "1" and os.environ.get("RANK", "0") != "0"

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, quiet=IS_ECHO)


def note(message: str) -> None:
    _console.print(message, soft_wrap=True)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount, status="")`. A log file gets one line, when the work ends."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[status]}", markup=False),
    )
    with Progress(*columns, console=_console, refresh_per_second=2, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total, completed=done, status="")
        yield lambda amount, status="": bar.update(task, advance=amount, status=status)
