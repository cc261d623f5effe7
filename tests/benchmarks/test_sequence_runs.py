import csv
import json
import os
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from jepagym.benchmarks import compare, load_run, run
from jepagym.benchmarks.catalogue import TRACKS
from jepagym.benchmarks.store.run_folder import open_run
from jepagym.core.errors import InputError
from jepagym.core.interfaces import Tokens
from jepagym.core.plugins import resolve_all
from jepagym.envs import BlinkingBall
from tests.conftest import EXAMPLES, TINY, TINY_FLAGS, flags_of, plots_shown

SMALL = {"preset": "smoke", "episodes": 4, "horizon": 14}
ONE_STEP = {f"{stage}.train.steps": 1 for stage in ("tokenizer", "world_model", "decoder", "probe")}
FLAGS = "run --track blinking_ball --preset smoke --episodes 4 --horizon 14"
SEQUENCE_TRACKS = [name for name in TRACKS if name.startswith(("blinking_ball", "dancing_sprites"))]


def metrics(folder):
    return {entry.name: entry.metrics for entry in open_run(folder).results.entries}


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return run("blinking_ball", **SMALL, out=tmp_path_factory.mktemp("trained") / "my run é")


def test_the_default_run_writes_what_the_docs_promise(trained):
    results = json.loads((trained.folder / "results.json").read_text(), parse_constant=pytest.fail)
    names = [
        "discrete_jepa+i2i",
        "ijepa+r2r_concat",
        "ijepa+r2r_plain",
        "oracle",
        "loop_last_4",
        "copy_last",
        "repeat_context",
        "loop_shortest",
        "all_white",
    ]
    assert [entry["name"] for entry in results["entries"]] == names
    discrete, continuous = results["entries"][:2]
    assert discrete["training_steps"] == continuous["training_steps"] == 30
    assert discrete["metrics"]["lpips"] is None and "--lpips-weights" in discrete["unavailable"]["lpips"]
    assert set(discrete["metrics"]["mse"]["at"]["14"]) == {"mean", "ci95", "per_seed"}
    assert {"ceiling", "token_health"} <= set(discrete["diagnostics"])
    assert "tokenizer.semantic.batch_norm=true" in discrete["departures"]
    curve = [
        float(row["mse"]) for row in csv.DictReader((trained.folder / "curves.csv").open()) if row["entry"] == names[0]
    ]
    assert len(curve) == 14 and np.mean(curve) == pytest.approx(discrete["metrics"]["mse"]["mean"])


def test_the_report_shows_every_picture_in_a_browser(trained, page):
    page.goto((trained.folder / "report.html").as_uri())
    assert plots_shown(page) == 3  # by horizon, during training, and named losses
    assert page.locator(".sample").count() == 2 * 3
    assert "Token health" in page.inner_text("body")


def test_a_killed_run_ends_with_the_metrics_of_one_left_alone(here, cli):
    flags = "run --track dancing_sprites --preset smoke --episodes 4 --tokenizer discrete_jepa"
    flags += " " + flags_of(TINY | {"tokenizer.train.steps": 60}, but="decoder")
    code = "import jepagym.core.history as t; t.CHECKPOINT_SECONDS = 0.1; import jepagym.benchmarks.cli as c; c.main()"
    with subprocess.Popen([sys.executable, "-c", code, *flags.split(), "--out", "killed"]) as process:
        while not list(here.glob("killed/stages/tokenizer-*/checkpoint.safetensors")):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert "resuming at step" in cli(flags, "--out", "killed")
    cli(flags, "--out", "alone")
    assert metrics("killed") == metrics("alone")
    weights = [
        torch.cat([parameter.flatten() for parameter in load_run(name).world_model.model.parameters()])
        for name in ("killed", "alone")
    ]
    assert torch.equal(*weights)


def test_a_used_folder_is_reused_or_refused_but_never_mixed(trained, cli, here):
    shutil.copytree(trained.folder, "used")
    assert cli(FLAGS, "--out", "used").count("already trained") == 7
    assert metrics("used") == metrics(trained.folder)
    before = snapshot("used")
    assert "lr is 'not set' there and 0.1 here" in cli(
        FLAGS, "--out", "used", "--set", "tokenizer.train.lr=0.1", status=2
    )
    assert "holds other files" in cli(FLAGS, "--out", "used/stages", status=2)
    assert snapshot("used") == before
    damaged = next(here.glob("used/stages/world_model-*/weights.safetensors"))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert f"{damaged.parent.name}/weights.safetensors is corrupt" in cli(FLAGS, "--out", "used", status=2)


def test_a_faulty_model_stops_the_run_before_training_and_leaves_the_folder_free(cli):
    Path("bad.py").write_text("class Short:\n    def predict(self, context, horizon): return context\n")
    assert "bad:Short returned 6 steps of the 14" in cli(
        f"{FLAGS} --model bad:Short --tokenizer ijepa --out out", status=2
    )
    assert not Path("out/stages").exists()
    cli(f"{FLAGS} --model forecaster:Looper --out out")


def test_a_changed_model_is_scored_afresh_and_the_old_figures_are_kept(here, cli):
    for period in (4, 1):
        Path("mine.py").write_text(f"from forecaster import Looper\nmake = lambda: Looper({period})\n")
        sys.modules.pop("mine", None)
        cli(FLAGS, "--model", "mine:make", "--out", "out")
    found = metrics("out")
    assert found["mine:make"] == found["copy_last"] and not Path("out/stages").exists()
    assert metrics(next(here.glob("out/superseded/*")))["mine:make"] == found["loop_last_4"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--track blinking_bal", "Did you mean 'blinking_ball'"),
        ("--tokenizer vae", "Unknown tokenizer 'vae'"),
        ("--world-model i2j", "Unknown world model 'i2j'"),
        ("--model nothing", "Unknown model 'nothing'"),
        ("--model nowhere:make", "No module named 'nowhere'"),
        ("--model forecaster:Nope", "no attribute 'Nope'"),
        ("--model forecaster:Looper --arg colour=1", "unexpected keyword argument 'colour'"),
        ("--agent forecaster:Looper", "has no 'reset'"),
        ("--arg period=1", "reaches no module:factory"),
        ("--set tokenizer.train.step=5", "Did you mean 'tokenizer.train.steps'"),
        ("--set tokenizer.train.steps=-5", "tokenizer.train.steps"),
        ("--set tokenizer.encoder.patch=7", "don't divide"),
        ("--set decoder.heads=3", "multiple of heads"),
        ("--set r2i.width=8", "has no effect"),
        ("--set world.balls=30", "Too many balls"),
        ("--set world.ball=3", "Did you mean 'world.balls'"),
        ("--tokenizer ijepa --world-model i2i", "ijepa is not discrete"),
        ("--horizon 0", "--horizon must be"),
        ("--episodes 0", "--episodes must be"),
        ("--seeds 1 1", "repeated"),
        ("--split train", "--split can't be 'train'"),
        ("--lpips-weights absent.pth", "absent.pth can't be read"),
    ],
)
def test_bad_input_stops_before_anything_is_written(cli, here, flags, message):
    assert message in cli(f"{FLAGS} {flags}", status=2)
    assert not list(here.iterdir())


@pytest.mark.parametrize("track", SEQUENCE_TRACKS[:3])
def test_each_track_trains_each_tokenizer_once_for_every_pair_that_applies(track, cli, here):
    printed = cli(
        f"run --track {track} --preset smoke --episodes 2 --horizon 8 --out out {TINY_FLAGS}",
        *["--tokenizer", "discrete_jepa", "ijepa", "lifs_jepa", "--world-model", "all"],
    )
    entries = [entry for entry in open_run("out").results.entries if entry.kind == "pipeline"]
    assert len(entries) == 25 and printed.count("Skipping") == 8
    assert len(list(here.glob("out/stages/tokenizer-*"))) == 3
    assert "gate_entropy" in entries[-1].diagnostics["operator"]
    assert not entries[0].uses_labels and ("pool" in entries[0].diagnostics) == (track == "dancing_sprites")


@pytest.mark.parametrize("track", ["blinking_ball", "dancing_sprites"])
def test_the_paper_preset_has_the_published_sizes_and_no_departures_but_those_that_were_set(track, here):
    tiny = {
        f"{stage}.train.{key}": 2
        for stage in ("tokenizer", "world_model", "decoder", "probe")
        for key in ("steps", "batch_size")
    }
    tiny |= {
        "tokenizer.encoder.depth": 1,
        "tokenizer.predictor.depth": 1,
        "data.episodes": 2,
        "data.statistics_sample": 2,
        "tokenizer.encoder.mlp_ratio": 1.0,
        "tokenizer.predictor.width": 48,
    }
    done = run(track, preset="paper", tokenizer="discrete_jepa", episodes=1, horizon=2, settings=tiny)
    spec = load_run(done).spec
    assert (spec.slots, spec.dim, spec.vocabulary) == (32 if track == "blinking_ball" else 8, 96, 1024)
    unused = "decoder" if track == "dancing_sprites" else "probe"
    changed = {f"{key}={value}" for key, value in tiny.items() if not key.startswith(unused)}
    assert set(done.results.entries[0].departures) == changed


def test_a_trained_run_scores_the_same_as_a_model_and_runs_on_another_track(trained, here):
    again = run("blinking_ball", **SMALL, model=trained)
    assert metrics(again) == metrics(trained)
    forecaster = load_run(trained, "ijepa+r2r_concat")
    live = run("blinking_ball", **SMALL, model=forecaster).results.entries[0]
    assert live.metrics == metrics(trained)["ijepa+r2r_concat"]
    context = BlinkingBall().clip(BlinkingBall().episodes("val", np.arange(2)), 0, 6)
    assert np.array_equal(forecaster.predict(context, 125)[:, :7], forecaster.predict(context, 7))
    elsewhere = run("blinking_ball_hard", episodes=2, horizon=30, model=str(trained.folder)).results
    assert "Trained on blinking_ball." in elsewhere.entries[0].notes and elsewhere.preset == "smoke"
    with pytest.raises(InputError, match="trained on contexts of 6 frames"):
        run("dancing_sprites", model=trained)
    with pytest.raises(InputError, match="3 pipelines"):
        load_run(trained)


def test_compare_pairs_episodes(here, monkeypatch):
    looper = resolve_all("model", ["forecaster:Looper"], {}, {})[0].factory
    first, second, same = (
        run("blinking_ball", model=looper(period), episodes=40, horizon=60, out=name)
        for name, period in [("a", 4), ("b", 1), ("c", 4)]
    )
    fewer = run("blinking_ball", model="oracle", episodes=2, horizon=60)
    monkeypatch.undo()  # so that plots are drawn from here on
    monkeypatch.chdir(here)
    found = [
        difference for difference in compare(first, second, same, out="cmp").differences if difference.step is None
    ]
    position, *_ = (difference for difference in found if difference.metric == "position_accuracy")
    assert (position.mean, position.low, position.high) == pytest.approx((-0.75,) * 3)
    assert {
        (difference.mean, difference.low, difference.high) for difference in found if "(c)" in difference.model
    } == {(0, 0, 0)}
    assert Path("cmp/comparison.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="episodes is 40 and 2"):
        compare(first, fewer)


def test_the_example_agent_scores_as_the_oracle_does(cli):
    cli("run --track blinking_ball --agent agent:Counter --episodes 40 --horizon 120 --out out")
    assert metrics("out")["agent:Counter"] == metrics("out")["oracle"]


class FrameAgent:
    action = "frame"

    def reset(self, batch_size):
        self.lit = []

    def act(self, observations):
        self.lit.append(observations.any())
        self.last = observations if observations.any() else self.last
        return self.last


def test_an_agent_sees_only_the_context_and_bad_actions_are_named(here):
    agent = FrameAgent()
    entries = run("dancing_sprites", agent=agent, episodes=3, horizon=9, settings={"scoring.blame": 0}).results.entries
    assert agent.lit == [True] * 4 + [False] * 8
    assert entries[0].metrics == next(entry for entry in entries if entry.name == "copy_last").metrics
    agent.action = "factors"
    with pytest.raises(InputError, match=r"FrameAgent: .* outside the action space"):
        run("dancing_sprites", agent=agent, episodes=3, horizon=9)


def test_example_plugins_pair_with_ours_and_are_reused_and_loaded_only_when_asked(cli):
    flags = f"{FLAGS} --tokenizer tokenizer:CellColours discrete_jepa --world-model world_model:MLP i2i"
    flags += f" --arg world_model.hidden=8 --out out {TINY_FLAGS}"
    cli(flags)
    first = metrics("out")
    assert len(first) == 4 + 6
    assert cli(flags).count("already trained") == 8
    assert "Name it again: --tokenizer tokenizer:CellColours" in cli(f"{FLAGS} --model out", status=2)
    cli(f"{FLAGS} --model out --tokenizer tokenizer:CellColours --world-model world_model:MLP --out again")
    assert metrics("again") == first


class Pixels:
    slots = 1
    dim = 3 * 64 * 64

    def encode(self, frames):
        return Tokens(frames.flatten(1)[:, None])

    def decode(self, tokens):
        return tokens.vectors.view(-1, 3, 64, 64)


class Repeater:
    predicts = "vectors"

    def __init__(self, gain=1.0, steps=6):
        self.gain = gain
        self.steps = steps

    def predict(self, context):
        return self.gain * context.vectors[:, : self.steps]


def test_a_frozen_pipeline_with_its_own_decoder_has_known_scores(here):
    results = run("blinking_ball", **SMALL, tokenizer=Pixels(), world_model=[Repeater(), Repeater(1e30)]).results
    steady, exploding = results.entries[:2]
    assert steady.metrics == results.entry("repeat_context").metrics
    assert steady.diagnostics["ceiling"]["mse"]["mean"] == 0
    assert "4 rollouts diverged, the first at step 7" in exploding.notes[0]


def test_plugins_of_the_wrong_shape_are_named_before_training(here):
    with pytest.raises(InputError, match=r"Repeater: the vectors of predict have the shape \(2, 5,"):
        run("blinking_ball", **SMALL, world_model=Repeater(steps=5))
    wrong = Pixels()
    wrong.slots = 2
    with pytest.raises(InputError, match=r"Pixels: the vectors of encode have the shape"):
        run("blinking_ball", **SMALL, tokenizer=wrong)
    assert not list(here.iterdir())


def test_a_constant_tokenizer_is_flagged_in_the_table(cli):
    Path("flat.py").write_text(
        "from tokenizer import CellColours\n"
        "class Flat(CellColours):\n"
        "    def encode(self, frames): return super().encode(0 * frames)\n"
    )
    assert "has collapsed (1 of 20 frames told apart" in cli(f"{FLAGS} --tokenizer flat:Flat {TINY_FLAGS}")


def test_ppo_takes_real_steps():
    model = runpy.run_path(str(EXAMPLES / "ppo.py"))["train"](128)
    assert model.num_timesteps == 128 and model.policy.optimizer.state


def test_the_ablation_starts_from_the_published_method(here):
    example = runpy.run_path(str(EXAMPLES / "ablation.py"))
    entry = example["row"](
        0, budget={"data.episodes": 4} | dict.fromkeys(ONE_STEP, 2), preset="smoke", episodes=1, horizon=2
    )
    keys = {departure.partition("=")[0] for departure in entry.departures}
    switched_off = {key for group in example["PUBLISHED"].values() for key in group}
    assert keys & switched_off == {"tokenizer.quantizer.kind"}  # the other reading of the paper


def test_a_reader_that_has_had_enough_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        command = [sys.executable, "-m", "jepagym", "list"]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr) == (141, "")
