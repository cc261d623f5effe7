"""'Why did it fail?' on a forecast: planted faults are named, and a right model is blamed for nothing."""

import json
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from jepagym.benchmarks import run
from jepagym.benchmarks.catalogue import track_named
from jepagym.benchmarks.tasks.forecast import blame, report
from jepagym.benchmarks.tasks.forecast.eval_set import ForecastEvalSet
from jepagym.benchmarks.tasks.forecast.evaluator import forecast
from jepagym.benchmarks.tasks.forecast.forecasters import RuleForecaster
from jepagym.benchmarks.tasks.forecast.scorer import Scorer
from jepagym.core.interfaces import Tokens
from jepagym.envs import BlinkingBall
from tests.benchmarks.test_findings import QUICK, RECORDED, Lamp, Obeys, Ramps, findings, grey, record
from tests.benchmarks.tiny import SPLITS


class Brightens(nn.Module):
    """Knows that recordings brighten by a level a step. A state is the level, and the steps taken from a true frame."""

    def __init__(self, sees=1.0, rate=1, right_for=np.inf):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(()))
        self.sees, self.rate, self.right_for = sees, rate, right_for

    def loss(self, clip):
        return {"first": (self.unused - 1).square(), "second": (self.unused + 1).square()}

    def encode(self, clip):
        level = clip.frames[:, -1, 0, 0, 0]
        return torch.stack([level, 0 * level], dim=1)

    def step(self, state, action):
        level, steps = state.T
        return torch.stack([level + self.rate * (steps < self.right_for) / 255, steps + 1], dim=1)

    def decode(self, state):
        return self.sees * state[:, 0, None, None, None].expand(-1, 3, 8, 8)


def blind_decoder():
    return Brightens(sees=0)


def wrong_step():
    """Always 30 levels off, so that its error doesn't grow."""
    network = Brightens()
    step = network.step
    network.step = lambda state, action: step(state, action) + (state[:, 1:] == 0) * torch.tensor([30 / 255, 0])
    return network


def slow_drift():
    return Brightens(right_for=10)


def cells(done):
    table = next(table for table in done.tables if table.title == "Why did it fail?")
    return {row[0].text: dict(zip(table.columns, (cell.text for cell in row), strict=True)) for row in table.rows}


def test_planted_faults_are_named_on_recordings_and_each_named_loss_is_plotted(here, monkeypatch):
    plotted = {}
    line_panels = report.line_panels
    monkeypatch.setattr(
        report, "line_panels", lambda lines, *a, **k: plotted.update(lines) or line_panels(lines, *a, **k)
    )
    for offset, split in enumerate(SPLITS):
        record(split, [grey(100 + offset + 3 * number + np.arange(32)) for number in range(8)])
    settings = RECORDED | {"method.train.steps": 5, "method.train.batch_size": 2, "data.episodes": 4}
    done = run("sequences", data="data", method=[blind_decoder, wrong_step, slow_drift], settings=settings)
    blind, wrong, slow = (entry.diagnostics["blame"] for entry in done.results.entries[:3])
    assert blind["parts"]["drawing"] == pytest.approx(blind["errors"]["rollout"]["mean"])
    assert wrong["parts"] == pytest.approx({"drawing": 0, "step": (30 / 255) ** 2, "drift": 0}, abs=1e-7)
    assert slow["parts"] == {"drawing": 0, "step": 0, "drift": slow["errors"]["rollout"]["mean"]}
    assert [row["cause"] for row in cells(done).values()] == ["drawing", "step", "drift"]
    for text, cause in zip(findings(done)[1:], ["drift", "the step", "drawing"], strict=True):
        assert f"The largest cause of its error is {cause}:" in text
    terms = plotted[f"{done.results.entries[0].name}\nthe method"]
    assert [(line.name, line.y[0]) for line in terms] == [("first", 1), ("second", 1)]
    assert (done.folder / "pictures/named_losses.pdf").exists()


class Levels:
    """Its decoder halves the brightness."""

    slots = dim = 1

    def encode(self, frames):
        return Tokens(frames[:, :1, 0, :1])

    def decode(self, tokens):
        return tokens.vectors[..., None].expand(-1, 3, 8, 8) / 2


class Extrapolates:
    predicts = "vectors"

    def predict(self, context):
        before, last = context.vectors.unbind(dim=1)
        return torch.stack([2 * last - before, 3 * last - 2 * before], dim=1)


def test_a_pipelines_decoder_is_named_and_asking_changes_no_score(here):
    options = {"tokenizer": Levels, "world_model": Extrapolates, "episodes": 8}
    entry = run(Ramps, **options, settings=QUICK | {"data.episodes": 4}).results.entries[0]
    assert entry.diagnostics["blame"]["cause"] == "drawing"
    plain = run(Ramps, **options, settings=QUICK | {"data.episodes": 4, "scoring.blame": 0}).results.entries[0]
    assert plain.metrics == entry.metrics and "blame" not in plain.diagnostics


def split_of(eval_set, rule, counted=lambda *shape: np.ones(shape, bool)):
    forecaster = RuleForecaster(rule, batch_size=16)
    sample = blame.choose_sample(eval_set, counted, 64)
    ways = {"rollout": blame.rollout_errors(eval_set, sample, forecast(Scorer(eval_set), forecaster, "rule"))}
    ways["one_step"] = blame.errors_of(blame.ways_of(forecaster, "rule")["one_step"], eval_set, sample, 16, "rule")
    return blame.split(eval_set, [blame.Errors(sample, ways)])


@pytest.mark.parametrize(
    ("name", "rule", "cause"),
    [
        ("blinking_ball_chance", "oracle", None),  # which samples, and so as a rule misses the future that happened
        ("blinking_ball_chance", "copy_last", "step"),
        ("billiards", "oracle", None),  # which can't know a velocity just after a contact
        ("gallery", "oracle", None),
        ("gallery", "remembers_16", "step"),  # though its rollout then copies its own wrong guesses
    ],
)
def test_only_what_the_true_frames_decide_is_held_against_a_step(name, rule, cause):
    track = track_named(name)
    eval_set = track.eval_set("val", episodes=16, horizon=64)
    found = split_of(eval_set, track.rules()[rule], pkgutil.resolve_name(track.explainer)(eval_set).counted)
    assert found["cause"] == cause
    assert found["errors"]["one_step"] == found["errors"]["rollout"]


def test_a_drift_is_named_in_a_world_with_events():
    world = BlinkingBall()
    eval_set = ForecastEvalSet(world, "val", 16, 100)
    found = split_of(eval_set, lambda context, times: world.rules()["oracle"](context, np.minimum(times, 45)))
    assert (found["cause"], found["is_clear"], found["parts"]["step"]) == ("drift", True, 0)
    assert found["parts"]["drift"] == pytest.approx(0.55, abs=0.15)


def test_parts_are_never_negative_and_a_near_tie_is_not_clear():
    eval_set = ForecastEvalSet(Ramps(), "val", 8, 4)
    sample = blame.Sample(np.arange(8), np.zeros(8, int))
    ways = {"redrawn": np.ones(8), "one_step": np.arange(8) % 2 * 0.5, "rollout": np.full(8, 0.55)}
    found = blame.split(eval_set, [blame.Errors(sample, ways)])
    assert found["parts"] == pytest.approx({"drawing": 0.25, "step": 0, "drift": 0.3})
    assert (found["cause"], found["is_clear"]) == ("drift", False)


class HasAnotherEncode(Obeys):
    def encode(self, image, scale): ...
    def step(self): ...
    def decode(self): ...


def test_animations_show_the_context_and_the_actions_and_a_model_may_refuse_to_redraw(here):
    done = run(Lamp, model=HasAnotherEncode(), episodes=8, settings=QUICK)
    (row,) = cells(done).values()
    assert (row["cause"], row["uses actions"]) == ("none", "yes")
    assert list(done.results.entries[0].diagnostics["blame"]["errors"]) == ["one_step", "rollout"]
    page = Path(done.folder, "report.html").read_text().replace("&#34;", '"')
    steps, actions = (json.loads(re.search(rf'data-{key}="(\[.*?\])"', page)[1]) for key in ("steps", "actions"))
    episode = Lamp().episodes("test", np.array([int(re.search(r"The worst, episode (\d+)", page)[1])]))
    levels = Lamp().frames(episode, np.arange(1, 6)[None])[0, :, 0, 0, 0]  # each is the action that led to it
    assert steps == [-1, 0, 1, 2, 3, 4] and actions == ["", *(f"action {level}" for level in levels)]
    with Image.open(done.folder / "pictures/rollout.gif") as animation:
        assert animation.n_frames == 6
