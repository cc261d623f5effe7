"""A ranked model learns from frames and actions alone."""

import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from jepagym.benchmarks import run, submit
from jepagym.benchmarks.catalogue import TRACKS, track_named
from jepagym.benchmarks.config import RunConfig
from jepagym.benchmarks.models.training_record import stages_of
from jepagym.benchmarks.runner import open_task
from jepagym.benchmarks.store.results import read_submission
from jepagym.core.actions import on_batch
from jepagym.core.interfaces import Spec
from jepagym.envs import BlinkingBall
from jepagym.leaderboards.ranking import unfair
from jepagym.worldmodels import METHODS
from jepagym.worldmodels.pixel_decoder import ColourDecoder, DecoderConfig
from tests.benchmarks.tiny import SEQUENCES, section
from tests.conftest import STORED_ROWS

SECRETS = ("palette", "classify", "backdrop", "scored", "events", "read", "recognise", "draw", "factors")
FEW = {"data.episodes": 4, "data.statistics_sample": 4} | {
    f"{stage}.train.batch_size": 2 for stage in ("tokenizer", "world_model", "decoder", "method")
}


def learn_and_predict_blindfolded(monkeypatch, track, settings=FEW, **models):
    """Take a batch of every stage through its hooks and loss, and roll out, while the world gives only its frames."""
    task = open_task(RunConfig.of(track, preset="suite", device="cpu", settings=settings, **models))
    world = task.track.world
    built = [(model.stages(0), model) for model in task.models if model.kind != "reference"]

    def hide(name, member):
        def hidden(*arguments):
            caller = sys._getframe(1).f_globals["__name__"]
            assert caller.startswith("jepagym.envs"), f"{caller} reached the world's {name}"
            return member.__get__(arguments[0]) if isinstance(member, property) else member(*arguments)

        monkeypatch.setattr(type(world), name, property(hidden) if isinstance(member, property) else hidden)

    for name in SECRETS:
        if hasattr(type(world), name):
            hide(name, getattr(type(world), name))
    for stages, _ in built:
        whole = stages[-1].completes
        for stage in (stage for stage in stages if stage in stages_of(whole.parts)):
            with torch.no_grad():
                if hasattr(stage.model, "before_training"):
                    on_batch(stage.model.before_training, stage.batches.sample())
                if hasattr(stage.model, "loss"):
                    on_batch(stage.model.loss, next(stage.batches.stream(0)))
        whole.predict(world.clip(world.episodes("val", np.arange(1)), 0, world.context), 2)
        assert whole.help == []


@pytest.mark.parametrize(
    ("track", "models"),
    [
        ("blinking_ball_hard", {"method": list(METHODS)}),
        ("blinking_ball_clutter", {"tokenizer": "discrete_jepa", "world_model": ["i2i", "causal", "gru"]}),
        ("blinking_ball_hard", {"tokenizer": "patch_codes", "world_model": ["block_causal", "ssm"]}),
        ("dancing_sprites", {"tokenizer": "ijepa", "method": "lewm"}),
    ],
)
def test_no_family_reaches_the_worlds_palette_scene_readout_or_labels(monkeypatch, track, models):
    learn_and_predict_blindfolded(monkeypatch, track, **models)


@pytest.mark.parametrize(("track", "key"), [("blinking_ball", "decoder.scene"), ("dancing_sprites", "probe.decodes")])
def test_the_papers_decoders_do_and_so_have_no_rank(here, monkeypatch, tiny_official_test, track, key):
    monkeypatch.setattr("jepagym.envs.DancingSprites.horizon", 8)
    settings = SEQUENCES["settings"] | {key: True}
    done = run(track, tokenizer="random", world_model="i2i", settings=settings)
    assert done.results.entries[0].provenance.help == (
        ["palette", "scene"] if "ball" in track else ["labels", "renderer"]
    )
    assert submit(done, name="helped", out="helped.json").unranked.startswith("it had help")
    with pytest.raises(AssertionError, match="reached the world's"):
        learn_and_predict_blindfolded(monkeypatch, track, FEW | {key: True}, tokenizer="ijepa")


def test_only_the_preset_paper_has_help():
    for track in map(track_named, TRACKS):
        for name, preset in track.presets.items():
            has_help = preset.get("decoder.scene") or preset.get("probe.decodes")
            assert bool(has_help) == (name == "paper" and track.task == "forecast"), (track.name, name)


@pytest.mark.parametrize(
    ("file", "help"),
    [
        ("blinking_ball/discrete_jepa+gru", "palette and scene"),  # with no provenance
        ("dancing_sprites/discrete_jepa+gru", "labels"),
        ("dancing_sprites/ijepa_kmeans+i2i", "labels and renderer"),
        ("blinking_ball/simvp", None),
        ("switch_maze_forecast/discrete_jepa+conv", None),
    ],
)
def test_an_older_row_is_marked_if_it_had_help(file, help):
    submission = read_submission(STORED_ROWS / f"{file}.json")
    assert unfair(submission.entry, submission.track) == (help and f"it had help: the world's {help}")


@dataclass(frozen=True)
class Seen(BlinkingBall):
    """It is scored on its training patterns, which a model learns in seconds."""

    def episodes(self, split, numbers):
        return super().episodes("train", numbers)


@dataclass(frozen=True)
class Swapped(Seen):
    """A model sees red as green, which is not among the balls' colours. Its frames are swapped back to be read."""

    def frames(self, episodes, times):
        return np.ascontiguousarray(super().frames(episodes, times)[..., [2, 0, 1]])

    def read(self, episodes, frames):
        return super().read(episodes, np.ascontiguousarray(frames[..., [1, 2, 0]]))


def test_a_model_scores_the_same_with_its_colour_channels_swapped(here, monkeypatch):
    monkeypatch.setattr("jepagym.benchmarks.catalogue.users.check_world", lambda make: None)  # `draw` is not swapped
    monkeypatch.setattr(Swapped, "rules", lambda self: {})
    settings = (
        {"data.episodes": 256, "data.statistics_sample": 128, "scoring.watch": False, "scoring.lpips": "off"}
        | {"tokenizer.encoder.width": 16, "tokenizer.quantizer.codes": 64, "scoring.ssim": "off"}
        | section("world_model", width=32, depth=1, replace=0, **{"train.steps": 300, "train.lr": 0.01})
        | section("decoder", width=16, depth=1, patch=4, **{"train.steps": 200, "train.lr": 0.02})
    )
    size = {"balls": 3, "colours": 3, "radius": 2, "size": 16}
    figures = []
    for world in (Seen(**size), Swapped(**size)):
        done = run(world, tokenizer="random", settings=settings, episodes=16, horizon=6, workers=1)
        figures.append(done.results.entries[0].metrics["event_accuracy"].mean)
    assert min(figures) > 0.8 and figures[0] == pytest.approx(figures[1], abs=0.15)


@pytest.mark.parametrize(("colours", "found"), [(3, 3), (4, 0)])
def test_the_decoder_classifies_the_colours_that_it_finds_if_they_are_few(colours, found):
    palette = torch.tensor([[9, 200, 31], [0, 0, 1], [255, 7, 0], [1, 1, 1]], dtype=torch.uint8)
    classes = torch.tensor([0, 0, 0, 1, 1, 2, 0, colours - 1]).view(1, 2, 4)
    decoder = ColourDecoder(Spec("test", (2, 4, 3), slots=1, dim=2), DecoderConfig(colours=3, patch=2), "vectors")
    decoder.before_training((torch.zeros(1, 1, 2), palette[classes]))
    assert decoder.found == found
    if found:
        assert torch.equal(decoder.palette[decoder._nearest_colours(palette[classes]).long()], palette[classes])
