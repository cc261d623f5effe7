"""The tracks `gallery` and `billiards`: their metrics, surprise, and every command."""

import json
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from jepagym.benchmarks import compare, export, run, score, submit, table, verify
from jepagym.benchmarks.catalogue import track_named
from jepagym.benchmarks.metrics.lags import counts
from jepagym.benchmarks.metrics.pooling import pool
from jepagym.benchmarks.metrics.suite_score import suite_score
from jepagym.benchmarks.models.clips import Clips, TokenCache
from jepagym.benchmarks.tasks.forecast.abilities import AbilityEvidence
from jepagym.benchmarks.tasks.forecast.evaluator import forecast
from jepagym.benchmarks.tasks.forecast.forecasters import RuleForecaster
from jepagym.benchmarks.tasks.forecast.memory_report import MemoryExplainer
from jepagym.benchmarks.tasks.forecast.physics_metrics import first_errors
from jepagym.benchmarks.tasks.forecast.scorer import Scorer
from jepagym.benchmarks.tasks.forecast.surprise import outcomes, over_time, surprise_of
from jepagym.core.errors import InputError
from jepagym.core.interfaces import Spec, Tokens
from jepagym.core.layers import as_tensor
from jepagym.envs import Billiards, Gallery
from jepagym.envs.billiards import COLLISION, WALL, paint, simulate
from jepagym.envs.gallery import MOVES
from jepagym.envs.world import span
from jepagym.leaderboards.ranking import Items
from jepagym.leaderboards.suites import PROFILE, SEQUENCES, Scale
from jepagym.tokenizers.patch_codes import PatchCodes, PatchCodesConfig
from jepagym.worldmodels.conv import Conv, ConvConfig
from jepagym.worldmodels.tokens import encode

CPU = torch.device("cpu")
TABLE = Billiards()
TRACKS = ["gallery", "billiards"]


def figures_of(track, rule, episodes):
    eval_set = track_named(track).eval_set("test", episodes)
    rule = eval_set.world.rules().get(rule, rule)
    return eval_set.metrics([forecast(Scorer(eval_set), RuleForecaster(rule, 64), "rule")])


def test_the_gallerys_rules_have_their_known_curves():
    names = ("oracle", "lookup", "remembers_16", "no_memory")
    oracle, lookup, short, none = (figures_of("gallery", name, 128) for name in names)
    assert [metric.mean for metric in oracle.values()] == [1, 1, 255, 1] and oracle["recall"].ci95 == [1, 1]
    assert (lookup["recall"].mean, lookup["tracking"].mean) == pytest.approx((1, 1 / 3), abs=0.03)
    curve = [figure.mean for figure in short["recall"].at.values()]
    assert curve[:3] == [1, 1, 1] and curve[3:] == pytest.approx([0.2, 1 / 8, 1 / 8, 1 / 8], abs=0.05)
    assert (short["memory_span"].mean, none["memory_span"].mean, none["place_accuracy"].mean) == (15, 0, 1)
    assert none["recall"].mean == pytest.approx(1 / 8, abs=0.03)


@pytest.mark.parametrize(
    ("seeds", "verdict"),
    [
        (["oracle", "remembers_16", "remembers_16"], "orgets after about 16 steps."),
        (["oracle", "oracle", "no_memory"], "ecalls most rooms at every lag"),
        (["remembers_16", "no_memory", "no_memory"], "ecalls little"),
    ],
)
def test_the_report_and_the_profile_give_one_verdict_on_seeds_that_differ_in_memory(seeds, verdict):
    eval_set = track_named("gallery").eval_set("test", 32)
    scores = [forecast(Scorer(eval_set), RuleForecaster(eval_set.world.rules()[name], 64), name) for name in seeds]
    evidence = AbilityEvidence(PROFILE.abilities["gallery"], eval_set, np.stack([seed.readouts for seed in scores]))
    assert verdict in evidence.sentence(0.5, passes=False)
    assert verdict in MemoryExplainer(eval_set).describe(SimpleNamespace(metrics=eval_set.metrics(scores)), None)


def test_visits_are_pooled_before_they_are_divided_in_a_suite_too():
    right = np.array([[1, 0, 0, 1, 1], [1, 1, 0, 0, 0]] * 4, bool)
    values = counts(right, np.array([[2, 3, 3, 200, 0], [2, 8, 15, 8, 0]] * 4))[None]
    clusters = np.arange(8)[:, None]
    recall, tracking, reach = pool(
        dict.fromkeys(["recall", "tracking", "memory_span"], values), clusters, range(1, 8)
    ).values()
    assert [figure.mean for figure in recall.at.values()] == pytest.approx([1 / 2, None, 1 / 3, None, None, None, 1])
    assert (recall.mean, tracking.mean, reach.mean) == pytest.approx((11 / 18, 4 / 8, 0))
    suite = replace(SEQUENCES, scales={"gallery": Scale(rule="no_memory", floor=0.5)})
    assert suite_score(suite, {"gallery": Items({"recall": values}, clusters)}).total.mean == pytest.approx(2 / 9)


def training_speeds_only(context, times):
    """The whole law, with each speed rounded to one that training has."""
    tables = TABLE._last_tables(context)
    tables[..., 3:] = np.sign(tables[..., 3:]) * np.array([0, 1, 2, 2, 4, 4, 4])[abs(tables[..., 3:])]
    return paint(tables[..., 0], np.stack([simulate(table, times[-1] - 7).positions[times - 7] for table in tables]))


def test_a_rule_that_knows_only_the_training_speeds_loses_free_flight_and_walls_only_does_not():
    oracle, walls, rounded = (
        figures_of("billiards", rule, 24) for rule in ("oracle", "walls_only", training_speeds_only)
    )
    flights = [f"free_flight{part}" for part in ("", "_size", "_between", "_faster")]
    assert {metric.mean for name, metric in oracle.items() if name.startswith(("on_course", "free_flight"))} == {1}
    assert [walls[name].mean for name in flights] == [1] * 4 and walls["on_course"].mean < 0.9
    assert [rounded[name].mean for name in flights[:2]] == [1, 1]
    assert max(rounded[name].mean for name in flights[2:]) < 0.6


def test_on_course_by_hand():
    eval_set = track_named("billiards").eval_set("val", 1, 3)
    readouts = TABLE.events(eval_set.episodes, span(1, 8, 11))
    readouts[0, :2] += np.array([[1, 1, 0, 0], [2, 0, 0, 1]])
    readouts[0, 2, 2:] = -1
    metrics = eval_set.metrics([eval_set.values(readouts)])
    assert metrics["on_course"].mean == pytest.approx((1 + 0.5 / 2 + 0.5 / 3) / (1 + 1 / 2 + 1 / 3))
    assert metrics["survival"].mean == 1 and "on_course_faster" not in metrics


def test_a_rule_first_errs_at_what_it_ignores():
    episodes = TABLE.episodes("val", np.arange(32))
    events = np.moveaxis(TABLE.events(episodes, span(32, 8, 72)), -1, 0)
    for name, kinds in {"oracle": {-1}, "walls_only": {-1, COLLISION}, "straight": {WALL, COLLISION}}.items():
        frames = TABLE.rules()[name](TABLE.clip(episodes, 0, 8), np.arange(8, 72))
        assert set(first_errors(TABLE, episodes, np.moveaxis(TABLE.read(episodes, frames), -1, 0), events)) == kinds


class FrameDifferences:
    def surprise(self, frames):
        return np.square(np.diff(frames.astype(np.float32), axis=1)).mean(axis=(2, 3, 4))


class Momentum:
    """Draws nothing. Its state is each puck's position and velocity."""

    def encode(self, clip):
        frames = (255 * clip.frames[:, -2:]).byte().movedim(2, -1).numpy()
        before, now = torch.tensor(TABLE.recognise(frames)).unbind(dim=1)
        return now, now - before

    def step(self, state, action):
        return state[0] + state[1], state[1]


@pytest.mark.parametrize(
    ("model", "source", "turns"),
    [
        (FrameDifferences(), "its own", 0.5),
        (Momentum(), "states", 1),
        (RuleForecaster(TABLE.rules()["oracle"]), "pixels", 1),
        (RuleForecaster(TABLE.rules()["copy_last"]), "pixels", 0.5),
    ],
)
def test_frame_differences_tie_on_turns_and_knowing_the_velocity_wins(model, source, turns):
    eval_set = track_named("billiards").eval_set("val", 12)
    surprise = surprise_of(model, "mine", 8, 5, CPU)
    found = outcomes(surprise, eval_set)
    assert surprise.source == source and found["turns"].tolist() == [[turns]] * 12
    assert found["jumps"].mean() > 0.7
    possible, impossible = over_time(surprise, replace(eval_set, count=2))
    assert np.array_equal(possible[:4], impossible[:4]) and (impossible[4] > possible[4]) == (turns == 1)


def test_a_model_that_cannot_draw_has_its_surprise_scored(here):
    entry = run("billiards", model=Momentum(), episodes=2, horizon=2).results.entries[0]
    assert (entry.metrics["surprise_accuracy"].mean, entry.metrics["on_course"].mean) == (1, 0)
    assert "no `predict`" in entry.notes[0]


class Learner(nn.Module):
    """Its surprise is a weight times the change of velocity, and training takes that weight from 0 towards 1."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(()))

    def loss(self, clip):
        return (self.weight - 1).square()

    def rollout(self, context, horizon):
        return context.frames[:, [-1] * horizon]

    def surprise(self, clip):
        positions = torch.tensor(TABLE.recognise((255 * clip.frames).byte().movedim(2, -1).numpy()))
        return self.weight * positions.diff(n=2, dim=1, prepend=positions[:, :1]).abs().sum(dim=2)


def test_the_untrained_network_stands_beside_the_trained_one(here):
    done = run("billiards", method=Learner, preset="smoke", episodes=6, horizon=2)
    surprise = done.results.entries[0].diagnostics["surprise"]
    assert [surprise[key]["turns"]["mean"] for key in ("accuracy", "untrained")] == [1, 0.5]
    assert "so it has learnt that" in (done.folder / "report.html").read_text()


class Still:
    def predict(self, context, horizon):
        return context[:, [-1] * horizon]


MINE = """
import numpy as np
import torch

class Model:
    def predict(self, context, horizon):
        return {frames}

    def surprise(self, frames):
        return {surprise}

class Method(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def loss(self, clip):
        return self.weight.sum()

    def rollout(self, context, horizon):
        return context.frames[:, [-1] * horizon]

    def surprise(self, clip):
        return torch.zeros(clip.frames.shape[:2])

class Nothing:
    pass
"""
GOOD = {"frames": "context[:, [-1] * horizon]", "surprise": "np.zeros(frames.shape[:2])[:, 1:]"}


@pytest.mark.parametrize(
    ("flags", "fault", "message"),
    [
        *((f"{track} --model mine:Model", {"frames": "context[:, :horizon, 1:]"}, "the shape") for track in TRACKS),
        *((f"{track} --model mine:Model", {"frames": "context[:, :horizon] * np.nan"}, "NaN") for track in TRACKS),
        ("billiards --model mine:Model", {"surprise": "np.zeros(frames.shape[:2])"}, "surprise returned the shape"),
        ("billiards --model mine:Model", {"surprise": GOOD["surprise"] + " * np.nan"}, "surprise returned NaN"),
        ("billiards --model mine:Model", {"surprise": "None"}, "surprise returned the shape ()"),
        ("billiards --method mine:Method", {}, "surprise returned the shape"),
        *((f"{track} --model mine:Nothing", {}, "no 'predict'") for track in TRACKS),
    ],
)
def test_a_faulty_model_gets_status_2_and_the_cause(cli, here, flags, fault, message):
    Path("mine.py").write_text(MINE.format(**GOOD | fault))
    assert message in cli(f"run --episodes 2 --horizon 3 --workers 1 --track {flags}", status=2)
    assert "surprise" not in message or not list(here.glob("runs/*/*"))  # before any work


@pytest.mark.parametrize("track", TRACKS)
def test_a_users_model_and_its_files_get_the_same_figures_which_verify_recomputes(track, here):
    test = {"episodes": 7, "horizon": 12}
    done = run(track, model=Still(), out="called", **test)
    export(track, "test", "contexts", context_only=True, **test)
    Path("drawn").mkdir()
    shutil.copy("contexts/manifest.json", "drawn")
    for path in Path("contexts").glob("*.npz"):
        np.save(f"drawn/{path.stem}", Still().predict(np.load(path)["frames"][None], 12)[0])
    from_files = score(track, "drawn", "scored", settings={"lpips": "off", "ssim": "off"}, **test).results.entries[0]
    no_model = {"surprise_accuracy": None} if track == "billiards" else {}
    assert from_files.metrics == done.results.entries[0].metrics | no_model

    ranked = done.results.ranked
    assert ranked in submit("called", name="mine", out="called.json").recomputed
    submit("scored", name="mine", out="files.json")
    verify("files.json", predictions="drawn")
    assert {difference.mean for difference in compare("called", "files.json").differences} == {0}
    assert "lookup" in table("called", metrics=["recall@32"]) if track == "gallery" else "surprise" in table("called")
    data = json.loads(Path("called.json").read_text())
    data["entry"]["metrics"][ranked]["mean"] += 0.01
    Path("edited.json").write_text(json.dumps(data))
    with pytest.raises(InputError, match=f"{ranked}.mean"):
        verify("edited.json")


class Walker:
    """Adds up the moves, and remembers nothing."""

    def reset(self, batch_size):
        self.place = None

    def act(self, observations, actions):
        if self.place is None:
            self.place = Gallery().recognise(observations[:, None])[:, 0, 2:]
        self.place = (self.place + MOVES[actions]) % 6
        return np.c_[np.zeros_like(self.place), self.place]


def test_an_agent_is_told_the_moves(here):
    results = run("gallery", agent=Walker(), episodes=3, horizon=9).results
    assert results.entries[0].metrics == results.entry("no_memory").metrics


@pytest.mark.parametrize(
    ("track", "settings", "picture"),
    [("gallery", {"world.landmarks": False}, "the_rooms"), ("billiards", {"world.pucks": 3}, "tracks")],
)
def test_the_default_model_trains_and_is_reported_in_a_changed_world(here, track, settings, picture):
    done = run(track, preset="smoke", episodes=3, horizon=5, settings=settings)
    assert done.results.entries[0].training_steps < 10
    assert "--world-model" in submit(done, name="ours", out="ours.json").submission.command
    assert (done.folder / "pictures" / f"{picture}.png").exists()
    assert "place_accuracy" not in done.results.entries[0].metrics
    assert done.results.entry("oracle").metrics[done.results.ranked].mean == 1


def test_long_clips_cost_a_few_bytes_a_frame():
    clips = Clips(Gallery(), "train", 256, 320)
    tracemalloc.start()
    first, _ = clips.distinct
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(first) == 864 and peak < 40 * 256 * 320  # a frame has 768 bytes, and its digest alone 57


@pytest.mark.parametrize("shifted", [False, True])
def test_the_cache_keeps_only_indices_unless_a_vector_is_more_than_its_code(shifted):
    class Tokenizer(PatchCodes):
        def encode(self, frames):
            tokens = super().encode(frames)
            return Tokens(tokens.vectors + shifted, tokens.indices)

    clips = Clips(TABLE, "train", 4)
    places = np.arange(64).reshape(4, 16)
    frames = TABLE.clip(clips.episodes, 0, 16)
    tokenizer = Tokenizer(Spec("test", (32, 32, 3)), PatchCodesConfig(patch=2))
    tokenizer.before_training(as_tensor(frames, CPU).flatten(0, 1))
    cache = TokenCache(clips, tokenizer, CPU)
    torch.testing.assert_close(vars(cache.at(places)), vars(encode(tokenizer, frames, CPU)))
    assert isinstance(cache.table, Tokens) == shifted


def test_a_cell_of_conv_reads_and_predicts_its_own_square_of_tokens():
    model = Conv(Spec("test", (8, 8, 3), slots=64, dim=2), ConvConfig(width=8, depth=1, stride=2))
    model.blocks = nn.ModuleList()
    frames = torch.zeros(2, 1, 64, 2)
    frames[1, 0, 8 * 3 + 4] = 1
    same, other = model(frames, None)
    assert (same != other).any(dim=1).view(8, 8).nonzero().tolist() == [[2, 4], [2, 5], [3, 4], [3, 5]]


@pytest.mark.parametrize(("fault", "is_lost"), [("IgnoresActions", True), ("Forgets", False)])
def test_the_gallerys_report_tells_a_lost_model_from_one_that_forgets(here, fault, is_lost):
    done = run("gallery", model=f"tests.benchmarks.planted:{fault}", episodes=8, settings={"scoring.lpips": "off"})
    report = (done.folder / "report.html").read_text()
    assert ("It loses its way" in report) == is_lost and ("It forgets after about 16 steps." in report) != is_lost
