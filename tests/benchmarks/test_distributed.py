import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from jepagym.benchmarks import run
from jepagym.benchmarks.run_folder import open_run
from jepagym.core import checkpoint
from jepagym.core.errors import InputError
from tests.benchmarks import two_ranks
from tests.benchmarks.test_pretraining import tinted
from tests.benchmarks.test_sequence_runs import metrics


def start(folder, *arguments):
    """Two ranks, told what torchrun would tell them, but without its agent, so that a kill reaches them at once."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, two_ranks.__file__, *arguments]
    return [subprocess.Popen(command, cwd=folder, env=os.environ | group | {"RANK": rank}) for rank in "01"]


def torchrun(folder, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launcher, "--nproc-per-node=2", two_ranks.__file__, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def shared_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun(folder, "out", tinted(folder / "data"))
    return folder


def weights(folder):
    return {path.name: checkpoint.checksum(checkpoint.load(path).tensors) for path in folder.glob("*.[01]")}


def test_both_ranks_end_every_stage_with_the_same_weights_codes_and_statistics(shared_run):
    found = weights(shared_run)
    assert len(found) == 2 * 5 and all(found[name[:-1] + "0"] == found[name[:-1] + "1"] for name in found)
    assert [open_run(shared_run / name).results.world_size for name in ("out", "images")] == [2, 2]


def test_two_ranks_with_half_a_batch_each_learn_what_one_process_does(shared_run, tmp_path):
    shared = checkpoint.load(shared_run / "statistical.1").tensors
    torch.testing.assert_close(shared, dict(two_ranks.fit_statistical(tmp_path)), atol=1e-4, rtol=1e-4)


def test_one_process_scores_those_weights_the_same(shared_run, here):
    alone = run("blinking_ball_hard", **two_ranks.EXAM, model=shared_run / "out", settings={"scoring.lpips": "off"})
    assert metrics(alone) == metrics(shared_run / "out")


def test_two_ranks_resume_after_a_kill(shared_run, here):
    ranks = start(here, "out")
    try:
        while not list(here.glob("out/stages/tokenizer-*/checkpoint.safetensors")):
            assert all(rank.poll() is None for rank in ranks)
            time.sleep(0.01)
    finally:
        for rank in ranks:
            rank.send_signal(signal.SIGKILL)
            rank.wait()
    assert torchrun(here, "out").count("resuming at step") == 1
    assert len(weights(here)) == 2 * 3 and weights(here).items() <= weights(shared_run).items()
    assert metrics("out") == metrics(shared_run / "out")


def test_a_batch_that_can_not_be_shared_is_refused_before_training(here, monkeypatch):
    monkeypatch.setattr("jepagym.core.distributed.size", lambda: 3)
    with pytest.raises(InputError, match="batch of 32 can't be shared evenly by 3"):
        run("blinking_ball", preset="smoke")
    assert not list(here.iterdir())


def test_tensorboard_gets_the_rows_of_the_log(cli, monkeypatch):
    flags = "run --track blinking_ball --preset smoke --episodes 2 --horizon 2 --tokenizer ijepa --tensorboard"
    cli(flags, "--out", "out")
    stage = next(Path("out/stages").glob("tokenizer-*"))
    events = EventAccumulator(str(stage / "tensorboard")).Reload().Scalars("loss")
    rows = checkpoint.load(stage / "weights.safetensors").record["log"]
    assert [(each.step, each.value) for each in events] == [(row["step"], pytest.approx(row["loss"])) for row in rows]
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    assert "jepagym[tensorboard]" in cli(flags, status=2)
