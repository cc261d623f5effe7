import socket
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from jepagym.benchmarks.network import reachable
from jepagym.benchmarks.scoring import bootstrap
from jepagym.benchmarks.scoring.exam import Exam
from jepagym.benchmarks.scoring.perceptual import Lpips, Unavailable
from jepagym.benchmarks.scoring.scorer import Scorer
from jepagym.benchmarks.tracks.sequences.forecasters import RuleForecaster
from jepagym.core.chunks import Chunk
from jepagym.core.errors import InputError
from jepagym.envs import BlinkingBall, BlinkingBallHard, DancingSprites
from jepagym.envs.ball_canvas import PALETTE
from tests.conftest import shared

BALLS, CPU = BlinkingBall(), torch.device("cpu")
DISC = 208 / 64**2  # a ball's share of the frame


def rule_scores(exam, name, **options):
    return Scorer(exam, **options).score(RuleForecaster(exam.world.rules()[name]), name)


def score(exam, predict, **options):
    return Scorer(exam, **options).score(SimpleNamespace(predict=predict), "mine")


def oracle(context, horizon):
    return BALLS.rules()["oracle"](context, 6 + np.arange(horizon))


@pytest.mark.parametrize("world", [BALLS, BlinkingBallHard(), DancingSprites()], ids=repr)
def test_the_oracle_is_perfect(world):
    exam = Exam(world, "test", 24, 130)
    metrics = exam.metrics([rule_scores(exam, "oracle")])
    perfect = {"mse": 0.0, "survival": 130.0}
    for name, metric in metrics.items():
        assert {metric.mean, *metric.ci95, *(figure.mean for figure in metric.at.values())} == {perfect.get(name, 1.0)}


# Over 60 steps, for k = 2, 3, 4, 5. A rule that shows time u at time t has the ball right if u = t mod 4, and the
# colour if u = t mod k. At step s = t - 5, t - u is s for copy_last, 4 ceil(s / 4) for loop_last_4, and 6 ceil(s / 6).
BY_HAND = {
    "copy_last": {
        "event": [1 / 4, 1 / 12, 1 / 4, 1 / 20],
        "position": [1 / 4] * 4,
        "colour": [1 / 2, 1 / 3, 1 / 4, 1 / 5],
    },
    "loop_last_4": {"event": [1, 1 / 3, 1, 1 / 5], "position": [1] * 4, "colour": [1, 1 / 3, 1, 1 / 5]},
    "repeat_context": {"event": [1 / 2, 1 / 2, 1 / 2, 1 / 10], "position": [1 / 2] * 4, "colour": [1, 1, 1 / 2, 1 / 5]},
    "all_white": {"event": [0] * 4, "position": [0] * 4, "colour": [0] * 4},
}


@pytest.mark.parametrize("rule", BY_HAND)
def test_reference_rows_equal_values_worked_out_by_hand(rule):
    exam = Exam(BALLS, "test", 40, 60)
    means, k = {name: values[:, 0] for name, values in rule_scores(exam, rule).summaries.items()}, exam.episodes[:, 0]
    for factor, by_k in BY_HAND[rule].items():
        assert means[f"{factor}_accuracy"] == pytest.approx(np.array(by_k)[k - 2])
    assert means["survival"] == pytest.approx(60 * (k % 2 == 0) * (rule == "loop_last_4"))
    # A wrong colour spoils one disc, and a wrong ball two.
    wrong_ball = 1 - means["position_accuracy"]
    spoiled = 1 if rule == "all_white" else 2 * wrong_ball + means["position_accuracy"] - means["event_accuracy"]
    assert means["pixel_accuracy"] == pytest.approx(1 - DISC * spoiled)
    if rule == "all_white":  # red and blue lack two of white's channels, and the others one
        lacking = [np.where(episode[5:][: episode[0]] < 2, 2, 1).mean() for episode in exam.episodes]
        assert means["mse"] == pytest.approx(DISC * np.array(lacking) / 3)


def test_sprite_reference_rows_by_hand():
    exam = Exam(DancingSprites(), "test", 40, 84)
    patterns = exam.world.patterns(exam.episodes)
    right = {"linear": 1 / 7, "repeat_2": 1, "zigzag_3": 1, "repeat_3": 1 / 3}
    summaries = rule_scores(exam, "repeat_context").summaries
    assert summaries["event_accuracy"][:, 0] == pytest.approx([right[pattern] for pattern in patterns])
    assert (summaries["shape_accuracy"] == 1).all() and (summaries["position_accuracy"] == 1).all()


def test_windows_end_at_their_step_and_survival_counts_steps_before_the_first_error():
    def wrong_at_41_and_55(context, horizon):
        frames = oracle(context, horizon)
        frames[:, [40, 54]] = 0
        return frames

    exam = Exam(BALLS, "val", 3, 55)
    metrics = exam.metrics([score(exam, wrong_at_41_and_55)])
    windows = {step: figure.mean for step, figure in metrics["event_accuracy"].at.items()}
    assert windows == pytest.approx({"10": 1, "20": 1, "50": 0.9, "55": 0.9})
    assert (metrics["survival"].mean, metrics["event_accuracy"].mean) == pytest.approx((40, 53 / 55))


def test_pixel_metrics_equal_their_plain_forms_on_noise():
    exam = Exam(BALLS, "val", 2, 5)
    frames, truth = (
        np.random.default_rng(0).integers(0, 256, (2, 5, 64, 64, 3), np.uint8),
        BALLS.clip(exam.episodes, 6, 11),
    )
    summaries = score(exam, lambda context, horizon: frames).summaries
    classes = [((each[..., None, :].astype(int) - PALETTE) ** 2).sum(-1).argmin(-1) for each in (frames, truth)]
    assert summaries["mse"][:, 0] == pytest.approx(((frames / 255 - truth / 255) ** 2).mean(axis=(1, 2, 3, 4)))
    assert summaries["pixel_accuracy"][:, 0] == pytest.approx((classes[0] == classes[1]).mean(axis=(1, 2, 3)))


@pytest.mark.parametrize(
    "form",
    [
        lambda frames: frames / 255,
        lambda frames: (frames / 255).astype(np.float16),
        lambda frames: torch.tensor(frames),
        lambda frames: torch.tensor(frames).float().div(255).requires_grad_(),
        lambda frames: iter(np.array_split(frames, [1, 8], axis=1)),
        lambda frames: np.asfortranarray(frames),
    ],
)
def test_every_form_of_a_prediction_scores_the_same(form):
    def blurred(context, horizon):
        return context[:, :1].repeat(horizon, axis=1) // 3 + oracle(context, horizon) // 2

    exam = Exam(BALLS, "val", 3, 12)
    other = score(exam, lambda *arguments: form(blurred(*arguments)), batch_size=2)
    np.testing.assert_equal(other.summaries, score(exam, blurred).summaries)


def with_nan(frames):
    frames = frames / 255
    frames[1, 6, 0, 0, 0] = np.nan
    return frames


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frames: frames.transpose(0, 1, 4, 2, 3), r"shape \(2, 8, 3, 64, 64\)"),
        (lambda frames: frames[:1], "shape"),
        (lambda frames: frames[0, 0, 0, 0], "shape"),
        (lambda frames: list(frames.swapaxes(0, 1)), "shape"),
        (lambda frames: frames[:, 1:], "7 steps of the 8"),
        (lambda frames: (frames for _ in range(10**9)), "more than the 8"),
        (lambda frames: (frames[:, :0] for _ in range(10**9)), "shape"),
        (lambda frames: frames / 127.5 - 1, "range from -1 to 1"),
        (lambda frames: frames.astype(float), "range from 0 to 255"),
        (lambda frames: frames.astype(np.int64), "type int64"),
        (with_nan, "episode 1: step 7 has NaN"),
        (lambda frames: None, "NoneType"),
    ],
)
def test_bad_predictions_are_refused(spoil, message):
    with pytest.raises(InputError, match=f"mine.*{message}"):
        score(Exam(BALLS, "val", 2, 8), lambda *arguments: spoil(oracle(*arguments)))


def test_a_diverged_rollout_counts_as_wrong_whatever_its_frames_show():
    diverged = np.arange(10) >= np.array([[4], [10]])
    scores = score(Exam(BALLS, "val", 2, 10), lambda *arguments: [Chunk(oracle(*arguments), diverged)])
    assert scores.summaries["event_accuracy"][:, 0].tolist() == [0.4, 1.0] and scores.diverged == {0: 5}


def test_memory_grows_with_neither_the_horizon_nor_the_episodes():
    def peak(episodes, horizon):
        tracemalloc.start()
        rule_scores(Exam(BALLS, "val", episodes, horizon), "copy_last")
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert max(peak(4, 3000), peak(40, 300)) < 1.2 * peak(4, 300)


def test_the_bootstrap_matches_the_normal_interval_and_respects_clusters_and_seeds():
    values, alone = np.random.default_rng(0).normal(size=(1, 400, 1)), np.arange(400)[:, None]
    figure = bootstrap.metric(values, alone)
    assert np.diff(figure.ci95)[0] == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.08)
    assert bootstrap.metric(values.repeat(4, axis=1), alone.repeat(4, axis=0)).ci95 == pytest.approx(figure.ci95)
    seeds = bootstrap.metric(np.stack([np.zeros((400, 1)), np.ones((400, 1))]), alone)
    assert (seeds.mean, seeds.ci95, seeds.per_seed) == (0.5, [0, 1], [0, 1])


@pytest.fixture(scope="module")
def lpips():
    return Lpips(shared("weights/alexnet_features.safetensors"), CPU)


def test_lpips_gives_its_authors_values_from_either_format_under_any_seed(lpips, tmp_path, monkeypatch):
    ref, p0, p1 = (
        np.asarray(Image.open(shared(f"data/lpips-examples/ex_{name}.png")).convert("RGB"))
        for name in ("ref", "p0", "p1")
    )
    pairs = np.stack([ref, ref]), np.stack([p0, p1])
    assert lpips(*pairs) == pytest.approx([0.722, 0.138], abs=1e-3)
    torch.save(load_file(shared("weights/alexnet_features.safetensors")), tmp_path / "alexnet.pth")
    monkeypatch.setenv("JEPAGYM_LPIPS_WEIGHTS", str(tmp_path / "alexnet.pth"))
    state = torch.manual_seed(5).get_state()
    assert np.array_equal(Lpips(None, CPU)(*pairs), lpips(*pairs)) and torch.equal(state, torch.get_rng_state())
    with pytest.raises(InputError, match="at least 31 px"):
        lpips(*np.zeros((2, 1, 16, 16, 3), np.uint8))


def test_lpips_is_on_the_windows_and_has_a_mean_only_on_request(lpips):
    exam = Exam(BALLS, "val", 2, 35)
    windows, whole = (
        exam.metrics([rule_scores(exam, "copy_last", lpips=lpips, every_step=flag)])["lpips"] for flag in (False, True)
    )
    truth, last = BALLS.clip(exam.episodes, 6, 41), BALLS.clip(exam.episodes, 5, 6).repeat(35, axis=1)
    plain = lpips(last.reshape(-1, 64, 64, 3), truth.reshape(-1, 64, 64, 3)).reshape(2, 35)
    assert windows.mean is None
    assert (windows.at["35"].mean, whole.mean) == pytest.approx((plain[:, 25:].mean(), plain.mean()), abs=1e-5)


def test_lpips_never_runs_on_a_random_backbone(tmp_path):
    with pytest.raises(Unavailable, match="--lpips-weights"):
        Lpips(None, CPU)
    torch.save({"features.0.weight": torch.zeros(64, 3, 11, 11)}, tmp_path / "part.pth")
    (tmp_path / "text.safetensors").write_text("no")
    for name in ("part.pth", "text.safetensors", "absent.pth"):
        with pytest.raises(InputError, match=name):
            Lpips(tmp_path / name, CPU)


def test_a_server_that_never_answers_is_given_up_on(monkeypatch):
    monkeypatch.setattr("jepagym.benchmarks.network.NETWORK_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert not reachable(f"http://127.0.0.1:{silent.getsockname()[1]}/")
