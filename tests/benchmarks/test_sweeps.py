import csv
import os
from pathlib import Path

import pytest

from jepagym.benchmarks import run, sweep
from tests.benchmarks.test_sequence_runs import metrics, snapshot
from tests.conftest import EXAMPLES

FLAGS = "sweep --track blinking_ball --preset smoke --episodes 2 --horizon 8 --set scoring.lpips=off"
SLURM = {
    "sbatch": """cp "$1" script.txt
        export SLURM_JOB_ID=7 SLURM_ARRAY_JOB_ID=7
        (for task in 0 1; do SLURM_ARRAY_TASK_ID=$task bash script.txt; done; touch ended) >output.txt 2>&1 &
        echo Submitted batch job 7""",
    "srun": 'while [[ $1 != *python* ]]; do shift; done; exec "$@"',
    "sacct": 'echo "JobID|State|NodeList"; [ ! -e ended ] || printf "7_%s|COMPLETED|here\\n" 0 1',
}


@pytest.mark.real_plots
def test_a_failed_job_spares_the_others_and_is_the_only_one_run_again(cli, here):
    flags = f"{FLAGS} --tokenizer discrete_jepa --grid world_model.train.lr=0.001,1e30,0.01 --jobs 2 --out grid"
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
    again = run("blinking_ball", preset="smoke", split="val", episodes=2, horizon=8, model=kept[1])
    assert metrics(again)["discrete_jepa+i2i"]["mse"].mean == float(rows[1]["mean"])


def test_slurm_gets_one_array_with_the_users_parameters(here, monkeypatch):
    for name, text in SLURM.items():
        (here / name).write_text(f"#!/bin/bash\n{text}\n")
        (here / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{here}{os.pathsep}{os.environ['PATH']}")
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
        ("--grid world.balls=3 --slurm time=5", "needs --executor slurm"),
    ],
)
def test_a_bad_grid_is_refused_before_any_job(cli, here, flags, message):
    assert message in cli(f"{FLAGS} {flags} --out grid", status=2)
    assert not list(here.iterdir())
