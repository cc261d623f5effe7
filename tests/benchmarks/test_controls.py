from itertools import islice

import numpy as np
import pytest
import torch

from jepagym.benchmarks import load_run, run
from jepagym.envs import BlinkingBall
from jepagym.envs.world import span
from jepagym.worldmodels.rollout import rollout
from tests.benchmarks.test_sequence_runs import SEQUENCE_TRACKS, SMALL
from tests.conftest import TINY


@pytest.mark.parametrize("track", SEQUENCE_TRACKS)
def test_every_control_runs_on_every_track_and_true_factors_lose_nothing(track, here):
    settings = TINY | {"data.statistics_sample": 64, "scoring.ceiling_steps": 6}
    options = {"preset": "smoke", "episodes": 3, "horizon": 100 if "chance" in track else 8, "settings": settings}
    results = run(track, tokenizer=["vqvae", "random", "true_factors"], world_model="gru", **options).results
    vqvae, random, factors = results.entries[:3]
    ceiling = factors.diagnostics["ceiling"]
    perfect = {"legal_moves": 1} if "chance" in track else {"event_accuracy": 1, "mse": 0}
    assert {name: ceiling[name]["mean"] for name in perfect} == perfect and factors.uses_labels
    ranked = ceiling[results.ranked]["mean"]
    assert ranked == pytest.approx(results.entry("oracle").metrics[results.ranked].mean, abs=0.1)
    assert not factors.notes  # such as a collapse
    assert "clutter" not in track or vqvae.diagnostics["token_health"][0]["frames"] == 20  # apart from their clutter
    assert vqvae.bits_per_frame == random.bits_per_frame and vqvae.training_steps == random.training_steps + 2
    assert {name: results.entry("oracle").metrics[name].mean for name in perfect} == perfect
    agreement = [entry.diagnostics["token_health"][0].get("agreement") for entry in (random, factors)]
    assert agreement[0] < agreement[1] == 1 if "clutter" in track else agreement == [None, None]


def test_random_is_the_encoder_that_discrete_jepa_starts_from(here):
    done = run(
        "blinking_ball", **SMALL, tokenizer=["discrete_jepa", "random"], settings=TINY | {"tokenizer.train.steps": 0}
    )
    start, random = (load_run(done, f"{name}+i2i") for name in ("discrete_jepa", "random"))
    frames = BlinkingBall().clip(BlinkingBall().episodes("val", np.arange(4)), 0, 6)
    assert torch.equal(start.encode(frames).indices, random.encode(frames).indices)


@torch.no_grad()  # as a caller may have it; the run must still train
def test_right_for_ever_agrees_with_a_plain_rollout_to_step_10000(here):
    settings = {"world_model.train.steps": 380, "world_model.width": 32, "world_model.train.lr": 1e-2}
    settings |= {"scoring.watch": False}
    settings["data.episodes"] = 1024  # with that training, it gets about half the episodes right
    done = run("blinking_ball", preset="smoke", tokenizer="true_factors", episodes=40, horizon=300, settings=settings)
    world = BlinkingBall()
    pipeline = load_run(done)
    episodes = world.episodes("test", np.arange(40))
    blocks = rollout(pipeline.world_model.model, pipeline.encode(world.clip(episodes, 0, 6)), pipeline.lookup)
    plain = torch.cat(list(islice(blocks, 1667)), dim=1)[:, :10_000].numpy() - [0, 4]
    share = (plain == world.events(episodes, span(40, 6, 10_006))[..., :2]).all(axis=(1, 2)).mean()
    limit = done.results.entries[0].diagnostics["limit"]
    assert 0 < share < 1 and (limit["right_for_ever"]["mean"], limit["undecided"]["mean"]) == (share, 0)
    assert np.array_equal(
        world.read(episodes, pipeline.predict(world.clip(episodes, 0, 6), 300))[..., :2], plain[:, :300]
    )
