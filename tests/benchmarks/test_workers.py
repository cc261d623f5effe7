"""`--workers`. One pool of processes takes seconds to start, so these tests are few."""

import multiprocessing
import os
import signal
import time
from functools import partial

import pytest
import torch

from jepagym.benchmarks import run, workers
from jepagym.benchmarks.request import Request
from jepagym.core.console import note
from jepagym.core.errors import InputError
from tests.conftest import TINY

WAIT = 120  # seconds, far longer than workers take to start


def test_side_by_side_gives_the_weights_and_figures_of_one_after_another(here, capsys):
    options = {"preset": "smoke", "episodes": 2, "horizon": 8, "seeds": [0, 1], "settings": TINY}
    options |= {"tokenizer": ["tokenizer:CellColours", "ijepa"], "world_model": ["r2r_concat", "r2r_plain"]}
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        together = run("blinking_ball", **options, workers=2, out="together").results
        printed = capsys.readouterr().err
        alone = run("blinking_ball", **options, out="alone").results
    finally:
        torch.set_num_threads(threads)
    assert printed.count("tokenizer ijepa, seed 1: 2 of 2") == 1 and "already trained" not in printed
    for ours, theirs in zip(together.entries, alone.entries, strict=True):
        assert (ours.metrics, ours.provenance, ours.diagnostics) == (
            theirs.metrics,
            theirs.provenance,
            theirs.diagnostics,
        )


def perform(parent, task):
    if task == "waits":
        time.sleep(WAIT)
    if task == "interrupts":  # as Ctrl-C in a terminal does, both itself and the first process
        for process in (os.getpid(), parent):
            os.kill(process, signal.SIGINT)
        note("still here")
        time.sleep(WAIT)
    if task == "is killed":
        os.kill(os.getpid(), signal.SIGKILL)
    raise InputError("bad input") if task == "refuses" else KeyError(task)


@pytest.mark.parametrize(
    ("task", "error", "message"),
    [
        ("interrupts", KeyboardInterrupt, None),
        ("refuses", InputError, "^bad input$"),
        ("fails", KeyError, "in perform"),
        ("is killed", InputError, "fewer --workers"),
    ],
)
def test_whatever_ends_one_worker_stops_them_all(task, error, message, request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts deaf to it
    request.addfinalizer(partial(signal.signal, signal.SIGINT, earlier))
    workers.preload(Request(workers=2))
    started = time.monotonic()
    with pytest.raises(error, match=message):
        workers.side_by_side(partial(partial, perform, os.getpid()), {"waits": None, task: None}, 2)
    assert not multiprocessing.active_children()
    assert time.monotonic() - started < WAIT  # they were stopped, not waited for


@pytest.mark.parametrize(
    ("options", "gigabytes", "count"),
    [
        ({}, 100, 8),
        ({}, 4, 2),
        ({"preset": "smoke"}, 100, 1),
        ({"method": [object()]}, 100, 1),
        ({"workers": 1}, 100, 1),
    ],
)
def test_auto_takes_as_many_as_cores_and_memory_allow(monkeypatch, options, gigabytes, count):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr("jepagym.core.memory.free_memory", lambda: gigabytes * 10**9)
    assert workers.worker_count(Request(**{"workers": "auto"} | options), torch.device("cpu")) == count
    assert Request().workers == 1
