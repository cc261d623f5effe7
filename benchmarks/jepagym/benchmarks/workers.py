"""Tasks side by side in processes. The first process hands them out, and shows the progress of all."""

import multiprocessing
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Hashable, Mapping
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from jepagym.benchmarks.request import Request
from jepagym.core import console
from jepagym.core.errors import InputError

Task = TypeVar("Task", bound=Hashable)
Result = TypeVar("Result")

PRELOADED = ["jepagym.benchmarks.contenders.choice", "jepagym.benchmarks.scoring.scorer"]
WORKER_BYTES = 1_500_000_000  # what one may need for the laptop presets


def context() -> Any:
    """Never a plain fork, which hangs if torch has used its threads."""
    forks = "forkserver" in multiprocessing.get_all_start_methods()
    return multiprocessing.get_context("forkserver" if forks else "spawn")


def preload(request: Request) -> None:
    """Start to import what workers need, on another core, while this process does so too."""
    likely = request.gains_from_workers if request.workers == "auto" else request.workers != 1
    if likely and context().get_start_method() == "forkserver":
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload(PRELOADED)
        if "torch" not in sys.modules:
            forkserver.ensure_running()


def worker_count(request: Request, device: Any) -> int:
    """As many as were asked for, or for `auto` as the cores and the free memory allow."""
    import torch

    from jepagym.core import distributed
    from jepagym.core.memory import free_memory

    if request.workers == 1:
        return 1
    if request.has_live_objects or device.type != "cpu" or distributed.size() > 1:
        if request.workers != "auto":
            console.note("--workers has no effect with live objects, on a GPU or under torchrun.")
        return 1
    if isinstance(request.workers, int):
        return request.workers
    if not request.gains_from_workers:
        return 1
    return max(1, min(torch.get_num_threads(), free_memory() // WORKER_BYTES))


def side_by_side(
    make: Callable[[], Callable[[Task], Result]], needs: Mapping[Task, Task | None], workers: int
) -> dict[Task, Result]:
    """Each worker calls `make` once, and its result on every task. A free worker gets the first task that is ready.

    The workers share torch's threads evenly. Whatever ends this call early, an error or Ctrl-C, stops them all.
    """
    import torch

    from jepagym.core.runtime import release_freed_memory

    release_freed_memory()
    waiting, done, workers = list(needs), dict[Task, Result](), min(workers, len(needs))
    processes: dict[Connection, Any] = {}
    running: dict[Any, Task] = {}
    try:
        for _ in range(workers):
            ours, theirs = multiprocessing.Pipe()
            process = context().Process(target=_work, args=(theirs, make, max(1, torch.get_num_threads() // workers)))
            process.start()
            theirs.close()
            processes[ours] = process
        with console.Board() as board:
            idle = list(processes)
            while waiting or running:
                for task in [task for task in waiting if needs[task] is None or needs[task] in done][: len(idle)]:
                    waiting.remove(task)
                    running[worker := idle.pop()] = task  # the latest to finish, which has the task's inputs at hand
                    worker.send(task)
                ready: list[Any] = wait(list(running))
                for worker in ready:
                    kind, content = _receive(worker)
                    if kind == "progress":
                        board.show(worker, content)
                    else:
                        done[running.pop(worker)] = content
                        idle.append(worker)
    finally:
        for process in processes.values():
            process.kill()  # safe at any moment, since every write is atomic
        for connection, process in processes.items():
            process.join()
            connection.close()
    return done


def _receive(worker: Connection) -> tuple[str, Any]:
    try:
        kind, content = worker.recv()
    except (EOFError, ConnectionError):
        raise InputError("A worker was killed, perhaps for want of memory. Run again with fewer --workers.") from None
    if kind == "error":
        raise content
    return kind, content


def _work(parent: Connection, make: Callable[[], Callable[[Any], Any]], threads: int) -> None:
    import torch

    from jepagym.core.runtime import keep_freed_memory, release_freed_memory

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and the first one answers it
    torch.set_num_threads(threads)
    keep_freed_memory()
    try:
        with console.redirected(lambda event: None):  # the first process has said all this already
            perform = make()
        with console.redirected(lambda event: parent.send(("progress", event))):
            while True:
                parent.send(("done", perform(parent.recv())))
                release_freed_memory()
    except (EOFError, ConnectionError):  # the first process is gone
        return
    except Exception as error:
        parent.send(("error", _portable(error)))


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, in a form that the first process can unpickle."""
    where = "In a worker:\n" + "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:  # a user's exception may have any constructor
        error = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(error, InputError):
        error.add_note(where)
    return error
