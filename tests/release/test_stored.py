"""What the first release stored must open in every later one, and give what it gave. Never write `stored/` again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from jepagym.benchmarks import compare, export, leaderboard, load_run, run, submit, verify
from jepagym.benchmarks.catalogue import track_named
from jepagym.benchmarks.store.run_folder import open_run
from jepagym.core import checkpoint
from jepagym.envs import BlinkingBall, BlinkingBallHard, DancingSprites
from jepagym.envs.formats import list_episodes
from jepagym.leaderboards.ranking import rank
from tests.conftest import STORED_ROWS
from tests.release.commands import EXAM, EXPORT, RUNS, STOPPED, write_tinted_images

STORED = Path(__file__).parent / "stored"
WORLDS = {"balls": BlinkingBall(), "sprites": DancingSprites(), "layouts": BlinkingBallHard()}


def assert_same_figures(found, stored, tolerance=0.02, leave_out=()):
    """Another processor rounds otherwise, which can turn a close call."""
    assert found.fingerprint == stored.fingerprint
    for entry in stored.entries:
        if entry.name.endswith(":untrained") or entry.name.startswith("random_init"):  # those controls were unfair
            continue
        for name, metric in entry.metrics.items():
            # The stored ablation was not on held-out images.
            if metric and metric.mean is not None and not name.startswith(("survival", "rescue_drop", *leave_out)):
                margin = {"rel": tolerance, "abs": 1e-9 if name == "mse" else tolerance}
                assert found.entry(entry.name).metrics[name].mean == pytest.approx(metric.mean, **margin), name


def weights(folder):
    return {path: path.read_bytes() for path in Path(folder).glob("stages/*/*.safetensors")}


@pytest.mark.parametrize("name", WORLDS)
def test_a_sequence_runs_models_give_the_frames_that_they_gave(name):
    world = WORLDS[name]
    context = world.clip(world.episodes("val", np.arange(2)), 0, world.context)
    for entry, frames in np.load(STORED / f"{name}_predictions.npz").items():
        assert (load_run(STORED / name, entry).predict(context, 8) == frames).mean() > 0.9995, entry


@pytest.mark.parametrize("name", ["balls", "smoke"])
def test_a_sequence_run_is_compared_submitted_and_scored_again(here, name):
    stored = open_run(STORED / name).results
    assert compare(STORED / name).differences
    verified = submit(STORED / name, entry="discrete_jepa+i2i", name="stored", out="stored.json")
    assert verified.unranked.startswith("a smoke run" if name == "smoke" else "incomplete")
    again = run(stored.track, model=STORED / name, episodes=stored.episodes, horizon=stored.horizon).results
    assert_same_figures(again, stored, 0.01 if name == "smoke" else 0.02)
    assert again.entries[0].provenance.trained_on.track == stored.track


@pytest.mark.parametrize("name", ["sprites", "images", "repair"])
def test_the_same_command_takes_up_its_folder_says_why_it_trains_again_and_loses_nothing(
    here, capsys, monkeypatch, name
):
    shutil.copytree(STORED / name, name)
    write_tinted_images(here / "tinted")
    before = weights(name)
    tolerance = 0.1 if name == "images" else 0.05  # which is five of its 48 test images
    if name == "sprites":  # which the world then drew, from a probe
        monkeypatch.setitem(track_named("dancing_sprites").presets["quick"], "probe.decodes", True)
    # After 40 steps a linear probe's score rests on rounding: the release that stored 0.54 gets 0.35 on another CPU.
    found = run(**RUNS[name], out=name).results
    assert_same_figures(found, open_run(STORED / name).results, tolerance, leave_out=["linear_top1"])
    assert before.items() <= weights(name).items()
    assert "an earlier release did not record the code" in capsys.readouterr().err


def test_a_half_finished_run_ends_in_its_default_folder_with_the_same_weights(here, capsys):
    shutil.copytree(STORED / "stopped", "runs")
    (folder,) = Path("runs/blinking_ball").iterdir()
    before = weights(folder)
    assert run(**STOPPED).folder == folder
    assert "an earlier release did not record the code" in capsys.readouterr().err
    assert before.items() <= weights(folder).items()
    found = load_run(folder, "discrete_jepa+i2i").world_model.model.state_dict()
    torch.testing.assert_close(
        found, checkpoint.load(STORED / "stopped_finished.safetensors").tensors, atol=0.02, rtol=0
    )


@pytest.mark.parametrize("format", ["npz", "png"])
def test_an_export_holds_the_episodes_that_one_made_today_does(here, format):
    stored = STORED / f"export_{format}"
    fresh = export(**EXPORT, out="fresh", format=format)
    np.testing.assert_array_equal(
        *([episode.read() for episode in list_episodes(folder)] for folder in (stored, fresh))
    )
    old, new = (json.loads((folder / "manifest.json").read_text()) for folder in (stored, fresh))
    assert old.items() <= new.items() and len(list_episodes(stored)) == 2


def test_a_submission_verifies():
    verified = verify(STORED / "submission.json")
    assert verified.score == open_run(STORED / "balls").results.entries[0].metrics["event_accuracy"].mean > 0.4
    assert verified.submission.episodes == EXAM["episodes"] and verified.submission.entry.provenance is None


def test_a_submission_without_provenance_keeps_its_rank_and_is_marked(board):
    images = next(of_track for of_track in board.boards if of_track.track == "cifar100")
    (group,) = images.groups()
    assert rank(group[0], group) == 1 and f"{group[0].submission.name} ‡" in images.tables()[0].markdown()
    (balls,) = leaderboard(STORED_ROWS / "blinking_ball/discrete_jepa+gru.json").boards
    assert "discrete_jepa+gru ‡ | it had help" in " ".join(balls.unranked_table().markdown().split())
