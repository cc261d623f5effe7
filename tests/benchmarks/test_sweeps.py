import csv
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import submitit
from filelock import FileLock
from submitit.core.submission import process_job

from jepagym.benchmarks import run, sweep
from jepagym.benchmarks.request import Request
from jepagym.benchmarks.sweeps import executors
from jepagym.benchmarks.sweeps.jobs import make_jobs
from tests.benchmarks.test_sequence_runs import metrics, snapshot
from tests.benchmarks.tiny import TINY
from tests.conftest import EXAMPLES, ROOT
from tests.release.commands import SWEEP

FLAGS = "sweep --track blinking_ball --preset smoke --episodes 2 --horizon 8 --set scoring.lpips=off"
RULE = {"model": "copy_last", "episodes": 2, "horizon": 8, "settings": {"scoring.lpips": "off"}}


def between_polls(monkeypatch, step):
    monkeypatch.setattr(executors, "time", SimpleNamespace(sleep=lambda seconds: step(), monotonic=time.monotonic))


@pytest.fixture
def in_process(monkeypatch):
    """Local jobs run as they are submitted, which saves seconds of imports for each."""

    def submit(executor, job):
        with monkeypatch.context() as patch, suppress(Exception):
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
            patch.setattr("torch.set_num_threads", lambda threads: None)
            job()
        return SimpleNamespace(done=lambda: True, state="FINISHED", job_id="1")

    monkeypatch.setattr(submitit.LocalExecutor, "submit", submit)
    between_polls(monkeypatch, lambda: None)


@pytest.fixture
def handlers():
    before = {number: signal.getsignal(number) for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}}
    yield
    for number, handler in before.items():
        if signal.getsignal(number) != handler:
            signal.signal(number, handler)


@pytest.fixture
def cluster(here, monkeypatch, handlers):
    """Stand-ins for SLURM's commands. Yields what happens at each poll: a new state, a signal, or a task's run."""
    commands = {
        "sbatch": 'cp "$1" script.txt; echo Submitted batch job 7',
        "srun": "",
        "sacct": 'echo "JobID|State|NodeList"; echo "7_[0-1]|$(cat state)|here"',
        "scontrol": 'echo "$@" >> requests.txt',
        "scancel": 'echo cancel "$@" >> requests.txt',
    }
    for name, text in commands.items():
        (here / name).write_text(f"#!/bin/bash\n{text}\n")
        (here / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{here}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(submitit.SlurmJob, "watcher", type(submitit.SlurmJob.watcher)(delay_s=0))
    monkeypatch.setattr("jepagym.benchmarks.sweeps.slurm.RECHECK_SECONDS", 0)
    Path("state").write_text("PENDING")
    events = []

    def step():
        event = events.pop(0)
        if isinstance(event, str):
            Path("state").write_text(event)
        elif isinstance(event, signal.Signals):
            signal.raise_signal(event)
        else:
            task = {"JOB_ID": 7, "ARRAY_JOB_ID": 7, "ARRAY_TASK_ID": event}
            with monkeypatch.context() as patch, suppress(SystemExit):
                for name, value in task.items():
                    patch.setenv(f"SLURM_{name}", str(value))
                patch.setenv("SUBMITIT_EXECUTOR", "slurm")
                patch.setenv("SUBMITIT_FOLDER", "")
                process_job(here / "grid/logs")

    between_polls(monkeypatch, step)
    return events


def on_slurm(**options):
    return sweep("blinking_ball", {"world.balls": [3, 4]}, "grid", executor="slurm", **RULE | options)


@pytest.mark.real_plots
def test_a_failed_job_spares_the_others_and_is_the_only_one_run_again(cli, here, in_process):
    flags = f"{FLAGS} {TINY} --tokenizer discrete_jepa --grid world_model.train.lr=0.001,1e30,0.01 --jobs 2 --out grid"
    printed = cli(flags, status=1)
    assert "Running 3 of 3" in printed and "diverged" in printed and printed.count("FAILED") == 1
    rows = [
        row
        for row in csv.DictReader(Path("grid/sweep.csv").read_text().splitlines())
        if row["metric"] == "mse" and not row["step"]
    ]
    rows = [row for row in rows if row["model"] == "discrete_jepa+i2i"]
    assert [row["world_model.train.lr"] for row in rows] == ["0.001", "0.01"]
    assert Path("grid/sweep.png").read_bytes().startswith(b"\x89PNG")
    assert len(list(here.glob("grid/jobs/*/stages/tokenizer-*/log.csv"))) == 1  # trained once, and copied twice

    kept = [Path("grid/jobs", row["job"]) for row in rows]
    before = [(snapshot(folder), (folder / "results.json").stat().st_mtime_ns) for folder in kept]
    assert "Running 1 of 3" in cli(flags, status=1)
    assert [(snapshot(folder), (folder / "results.json").stat().st_mtime_ns) for folder in kept] == before
    again = run("blinking_ball", preset="smoke", split="val", **RULE | {"model": kept[1]})
    assert metrics(again)["discrete_jepa+i2i"]["mse"].mean == float(rows[1]["mean"])


def test_slurm_gets_one_array_with_the_users_parameters(cluster):
    cluster += [0, 1]
    Path("mine.py").write_text((EXAMPLES / "forecaster.py").read_text())
    options = {"model": "mine:Looper", "episodes": 2, "horizon": 8, "settings": {"scoring.lpips": "off"}}
    done = sweep(
        "blinking_ball", {"arg.period": [1, 4]}, "grid", executor="slurm", slurm={"partition": "gpu"}, **options
    )
    script = Path("script.txt").read_text()
    assert "--partition=gpu" in script and "--array=0-1" in script and not done.failed
    for point, rule in zip(done.points, ["copy_last", "loop_last_4"], strict=True):
        assert point.run.results.split == "val" and metrics(point.run)["mine:Looper"] == metrics(point.run)[rule]


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [(90, 90), ("90", 90), ("10:30", 11), ("02:00:00", 120), ("1-2", 1560), ("1-00:30", 1470), ("1-00:00:01", 1441)],
)
def test_slurms_forms_of_time_are_read(cluster, limit, minutes):
    cluster.append("FAILED")
    assert len(on_slurm(slurm={"time": limit}).failed) == 2
    assert f"--time={minutes}\n" in Path("script.txt").read_text()


def signalled_once():
    """SLURM's warning reaches the first job that builds this model."""
    if "SLURM_JOB_ID" in os.environ and not Path("signalled").exists():
        Path("signalled").touch()
        signal.raise_signal(signal.SIGUSR2)
    return SimpleNamespace(predict=lambda context, horizon: context[:, [-1] * horizon])


@pytest.mark.parametrize("limit", ["02:00:00", 5], ids=["pre-empted", "out of time"])
def test_a_job_that_slurm_evicts_is_requeued_and_waited_for(cluster, limit):
    cluster += [0, "PREEMPTED", "REQUEUED", 1, 0]
    assert not on_slurm(model=signalled_once, slurm={"time": limit}).failed
    assert Path("requests.txt").read_text() == "requeue 7_0\n"


@pytest.mark.parametrize("state", ["SUSPENDED", "CONFIGURING", "REQUEUE_HOLD", "NODE_FAIL"])
def test_a_job_that_is_only_paused_is_waited_for(cluster, state):
    cluster += [state, state, 0, "RUNNING", "FAILED"]
    assert len(on_slurm().failed) == 1 and not cluster


@pytest.mark.parametrize("states", [["SUSPENDED", "CANCELLED by 0", "CANCELLED by 0"], ["PREEMPTED"] * 3])
def test_a_job_that_never_comes_back_fails(cluster, monkeypatch, states):
    monkeypatch.setattr("jepagym.benchmarks.sweeps.slurm.EVICTED_SECONDS", 0)
    cluster += states
    assert len(on_slurm().failed) == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_slurms_jobs(cluster, number):
    signal.signal(number, signal.SIG_DFL)
    cluster.append(number)
    with pytest.raises(SystemExit, match=str(128 + number)):
        on_slurm()
    assert Path("requests.txt").read_text() == "cancel 7_0\ncancel 7_1\n"
    assert signal.getsignal(number) == signal.SIG_DFL


HANGS_IN_THE_SECOND_JOB = """
import os, pathlib, time, filelock
from world import BouncingSquare
if "SUBMITIT_EXECUTOR" in os.environ and list(pathlib.Path().glob("grid/jobs/*/results.json")):
    with filelock.FileLock("alive"):
        pathlib.Path("hanging").touch()
        time.sleep(60)
"""


def test_a_signal_stops_real_local_jobs_even_in_the_background(here, monkeypatch, handlers):
    def step():
        time.sleep(0.05)
        if Path("hanging").exists():
            signal.raise_signal(signal.SIGTERM)

    shutil.copy(EXAMPLES / "world.py", here)
    Path("mine.py").write_text(HANGS_IN_THE_SECOND_JOB)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # as a shell leaves it for `command &`
    between_polls(monkeypatch, step)
    with pytest.raises(SystemExit):
        sweep("mine:BouncingSquare", {"world.size": [32, 40]}, "grid", **RULE)
    with FileLock("alive", timeout=5):
        assert len(list(here.glob("grid/failures/*"))) == 1


@pytest.mark.parametrize("reuse_plugins", [False, True])
def test_after_its_world_is_edited_a_sweep_runs_again_and_loses_no_table(here, in_process, reuse_plugins):
    def figures(speed):
        frames = f"def frames(self, episodes, times): return super().frames(episodes, {speed} * times)"
        Path("mine.py").write_text(f"from tests.benchmarks.tiny import Fade\nclass Mine(Fade):\n    {frames}\n")
        sys.modules.pop("mine", None)
        done = sweep(
            "mine:Mine", {"scoring.lpips": ["off"]}, "grid", reuse_plugins=reuse_plugins, **RULE | {"settings": {}}
        )
        assert not done.failed
        return metrics(done.points[0].run)["copy_last"]["mse"].mean, Path("grid/sweep.csv").read_text()

    (before, table), (after, _) = figures(1), figures(2)
    assert after == pytest.approx(before * 4)
    assert [path.read_text() for path in here.glob("grid/superseded/*/sweep.csv")] == [table]
    assert len(list(here.glob("grid/superseded/*/results.json"))) == 1


def test_the_first_releases_sweep_is_still_found_finished(here, monkeypatch):
    shutil.copytree(ROOT / "tests/release/stored/sweep", "grid")
    monkeypatch.setattr(submitit, "LocalExecutor", None)  # no job may start
    assert {point.run.folder.name for point in sweep(**SWEEP, out="grid").points} == {"7390f2a94f", "8ef9225ed2"}


def test_a_field_added_to_the_request_renames_a_job_only_where_it_is_given():
    @dataclass(frozen=True)
    class Later(Request):
        novelty: tuple = ()

    def key(request):
        return next(make_jobs("blinking_ball", request, {"world.balls": [3]}, Path())).key

    assert key(Request()) == key(Later()) == key(Later(novelty=[], workers=8)) != key(Later(novelty=["a"]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid tokenizer.train.step=1,2", "Did you mean 'tokenizer.train.steps'"),
        ("--grid world.balls=3,30", "Too many balls"),
        ("--grid tokenizer.train.betas=[0.9,0.9],[0.9,2]", "tokenizer.train.betas"),
        ("--grid tokenizer.quantizer.kind=vq,hard", "not 'hard'"),
        ("--grid world.balls=3,3", "repeats a value"),
        ("--grid world.balls=", "no list of values"),
        ("--grid scoring.lpips=off,windows", "both fixed and in the grid"),
        ("--grid arg.depth=1,2", "reaches no module:factory"),
        ("--grid world.balls=3 --executor slurm", "sbatch is not on PATH"),
        ("--grid world.balls=3 --executor slurm --slurm time=2h", "not a time limit"),
        ("--grid world.balls=3 --slurm time=5", "needs --executor slurm"),
    ],
)
def test_a_bad_grid_is_refused_before_any_job(cli, here, flags, message):
    assert message in cli(f"{FLAGS} {flags} --out grid", status=2)
    assert not list(here.iterdir())
