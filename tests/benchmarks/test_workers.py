"""`--workers`. One pool of processes takes seconds to start, so these tests are few."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest
import torch

from jepagym.benchmarks import run, suite, workers
from jepagym.benchmarks.config import RunConfig
from jepagym.benchmarks.runner import open_task
from jepagym.benchmarks.schedule import Step, across_tracks
from jepagym.core.console import note
from jepagym.core.errors import InputError
from tests.conftest import TINY

WAIT = 120  # seconds, far longer than workers take to start


def test_parallel_map_gives_the_weights_and_figures_of_one_after_another(here, capsys):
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


def test_a_suites_pool_gives_the_figures_of_one_track_after_another(here, capsys):
    options = {
        "tracks": ["blinking_ball_hard", "blinking_ball_periods"],
        "tokenizer": "discrete_jepa",
        "world_model": "i2i",
    }
    options |= {"preset": "smoke", "episodes": 2, "horizon": 8, "settings": TINY}
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        together = suite(**options, workers=2, out="together").runs
        printed = capsys.readouterr().err
        alone = suite(**options, out="alone").runs
    finally:
        torch.set_num_threads(threads)
    assert (
        printed.count("blinking_ball_periods: world model i2i, seed 0: 2 of 2") == 1
        and "whole suite: 8 of 8" in printed
    )
    for track in options["tracks"]:
        ours, theirs = (
            [(row.metrics, row.provenance) for row in runs[track].results.entries] for runs in (together, alone)
        )
        assert ours == theirs


def test_across_tracks_the_longest_first_stage_leads_and_the_reference_rows_come_last():
    def models(steps):
        settings = {"tokenizer.train.steps": steps}
        return open_task(RunConfig.of("blinking_ball", preset="smoke", tokenizer="ijepa", settings=settings)).models

    tracks = {"short": models(2), "long": models(20)}
    needs = across_tracks(tracks)
    jobs = [(track, step.stage) for track, step in needs if tracks[track][step.model].kind != "reference"]
    assert jobs == [("long", 0), ("short", 0), *((track, stage) for track in tracks for stage in (1, 2, None))]
    assert all(tracks[track][step.model].kind == "reference" for track, step in list(needs)[len(jobs) :])
    assert needs["long", Step(0, 0, 1)] == ("long", Step(0, 0, 0))


class Odd(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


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
    if task == "fails oddly":
        raise Odd(1, 2)
    raise InputError("bad input") if task == "refuses" else KeyError(task)


@pytest.mark.parametrize(
    ("task", "error", "message"),
    [
        ("interrupts", KeyboardInterrupt, None),
        ("refuses", InputError, "^bad input$"),
        ("fails", KeyError, "fails"),
        ("fails oddly", RuntimeError, "Odd: 1 and 2"),
        ("is killed", InputError, "fewer --workers"),
    ],
)
def test_whatever_ends_one_worker_stops_them_all(task, error, message, request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts deaf to it
    request.addfinalizer(partial(signal.signal, signal.SIGINT, earlier))
    workers.preload(RunConfig(track="blinking_ball", workers=2))
    started = time.monotonic()
    with pytest.raises(error, match=message) as raised:
        list(workers.parallel_map(partial(partial, perform, os.getpid()), {"waits": None, task: None}, 2))
    assert not multiprocessing.active_children()
    assert task != "fails" or "in perform" in str(raised.value.__cause__)
    assert time.monotonic() - started < WAIT  # they were stopped, not waited for


HANGS_IN_A_WORKER = """
import os, pathlib, time
class Stayer:
    def predict(self, context, horizon):
        if os.getppid() != {test}:
            pathlib.Path("hanging").touch()
            time.sleep(600)
        return context[:, [-1] * horizon]
"""


@pytest.mark.parametrize(
    "command",
    [
        "suite --tracks rules generalisation --workers 2",
        "sweep --track blinking_ball --grid world.balls=3 --jobs 1",
    ],
)
def test_workers_end_when_their_parent_is_killed(here, command):
    (here / "mine.py").write_text(HANGS_IN_A_WORKER.format(test=os.getpid()))
    flags = f"{command} --model mine:Stayer --preset smoke --episodes 2 --horizon 8 --set scoring.lpips=off --out out"
    parent = subprocess.Popen([sys.executable, "-m", "jepagym", *flags.split()])
    children = []
    try:
        deadline = time.monotonic() + WAIT
        while not (here / "hanging").exists():
            assert parent.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
        deadline = time.monotonic() + 20
        while any(map(is_alive, children)) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert children and not any(map(is_alive, children))
    finally:
        for process in (parent, *children):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        parent.wait()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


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
    assert (
        workers.worker_count(RunConfig.of("blinking_ball", **{"workers": "auto"} | options), torch.device("cpu"))
        == count
    )
    assert RunConfig.of("blinking_ball").workers == 1
