import math

import pytest
import torch
from gymnasium.spaces import Discrete
from torch import nn

from jepagym.core.interfaces import Clip, Spec, Tokens
from jepagym.worldmodels.conv import Conv, ConvConfig
from jepagym.worldmodels.methods.lewm import MEMORY, LeWM, LeWMConfig, Memory, sigreg
from jepagym.worldmodels.time_distance import TimeDistance, slowest_feature


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def minimise(model, loss, steps, lr=1e-2):
    optimizer = torch.optim.Adam(model.parameters(), lr)
    for _ in range(steps):
        optimizer.zero_grad()
        sum(loss().values()).backward()
        optimizer.step()


@pytest.mark.parametrize("discrete", [True, False])
@pytest.mark.parametrize("context", [1, 2])
def test_conv_learns_what_each_action_does(discrete, context):
    """Action 1 turns every token over, and action 0 does nothing."""

    def clips(length):
        actions = torch.randint(2, (16, length - 1))
        indices = (torch.randint(2, (16, 1, 6)) + nn.functional.pad(actions.cumsum(1), (1, 0))[..., None]) % 2
        return Tokens(nn.functional.one_hot(indices, 2).float(), indices if discrete else None), actions

    sizes = {"slots": 6, "dim": 2, "vocabulary": 2 if discrete else None}
    spec = Spec("test", (8, 8, 3), context, context, **sizes, action_space=Discrete(2))
    model = Conv(spec, ConvConfig(width=16, depth=1, mlp_ratio=1))
    minimise(model, lambda: model.loss(*clips(model.clip_length)), 80)
    tokens, actions = clips(2 * context)
    assert model.predict(tokens[:, :context], actions).round().equal(tokens[:, context:].as_form(model.predicts))


def test_conv_draws_a_rare_change_by_its_inverse_root():
    model = Conv(Spec("test", (8, 8, 3), slots=1, dim=1), ConvConfig(width=4, depth=1, oversample=True))
    vectors = (torch.arange(11.0) > 3).float().expand(4000, -1)[..., None, None]  # one change in ten transitions
    assert (model._draw_transitions(vectors)[1] == 3).float().mean() == pytest.approx(1 / (1 + 9 / 3), abs=0.03)


def test_sigreg_has_its_closed_forms():
    # For a normal sample the expected gap is (1 - exp(-t^2)) / n; for a collapsed one it is (1 - exp(-t^2 / 2))^2.
    expected = math.sqrt(2 * math.pi) * (1 - 3**-0.5)
    collapsed = 64 * math.sqrt(2 * math.pi) * (1 - 2 * 2**-0.5 + 3**-0.5)
    assert float(sigreg(torch.randn(50, 64, 16))) == pytest.approx(expected, rel=0.08)
    assert float(sigreg(torch.zeros(64, 16))) == pytest.approx(collapsed, rel=0.03)


def test_lewm_has_the_papers_loss_and_its_remedies_spare_the_encoder():
    spec = Spec("test", (9, 21, 3), 2, action_space=Discrete(3))
    clip = Clip(torch.rand(4, 6, 3, 9, 21), torch.ones(4, 5).long())
    assert LeWM(spec, LeWMConfig()).loss(clip).keys() == {"prediction", "sigreg"}
    model = LeWM(spec, LeWMConfig(replay=16, learned_cost=True))
    terms = model.loss(clip)
    (terms["replay"] + terms["steps"] + terms["spread"]).backward()
    assert all(weight.grad is None for weight in model.encoder.parameters())
    state = model.eval().encode(Clip(clip.frames[:, :2]))
    assert model.step(state, clip.actions[:, 0])[:, :2].equal(state[:, 1:]) and not model.cost(state, state).any()


@pytest.mark.parametrize("context", [1, 3, 5])
@torch.no_grad()
def test_lewms_loss_is_the_error_of_its_steps_from_earlier_frames_alone(context):
    model = LeWM(Spec("test", (8, 8, 3), context, action_space=Discrete(3)), LeWMConfig(noise=0)).eval()
    clip = Clip(torch.rand(4, model.clip_length, 3, 8, 8), torch.randint(3, (4, model.clip_length - 1)))
    errors = []
    for time in range(context, model.clip_length):
        stepped = model.step(model.encode(Clip(clip.frames[:, :time])), clip.actions[:, time - 1])
        errors.append((stepped[:, -1] - model.embed(clip.frames)[:, time]).square().mean())
    torch.testing.assert_close(model.loss(clip)["prediction"], torch.stack(errors).mean())


@torch.no_grad()
def test_lewms_predictor_is_causal_and_hears_the_action():
    block = LeWM(Spec("test", (8, 8, 3), 4, action_space=Discrete(2)), LeWMConfig()).blocks[0]
    frames = torch.randn(1, 4, block.project_out.out_features)
    left, right = torch.eye(2)[:, None]
    changed = block(frames.index_fill(1, torch.tensor(2), 0), left) != block(frames, left)
    assert changed[0].any(dim=1).tolist() == [False, False, True, True]
    assert not torch.allclose(block(frames, left), block(frames, right))


def test_lewms_noise_is_of_every_size(monkeypatch):
    model = LeWM(Spec("test", (8, 8, 3), 3), LeWMConfig(noise=2.0))
    seen = []
    monkeypatch.setattr(model, "following", lambda state, action: (seen.append(state), state[:, -1])[1])
    model.error(torch.zeros(128, 3, 32), torch.zeros(128, 0), torch.zeros(128, 32))
    sizes = seen[0].std(dim=(1, 2))
    assert sizes.min() < 0.1 and 1.8 < sizes.max() < 2.6


def test_the_memory_holds_the_latest_rows_and_no_others():
    memory = Memory(1)
    memory.add(torch.ones(3, 1))
    assert memory.draw(50).unique().tolist() == [1]
    for value in (2, 3):
        memory.add(torch.full((MEMORY // 2, 1), value))
    assert memory.draw(50).unique().tolist() == [2, 3]


def test_the_slowest_feature_is_the_one_that_steps_leave_alone():
    before = torch.randn(500, 4)
    mix = torch.randn(4, 4)
    after = before + 0.3 * torch.randn(500, 4) * torch.tensor([1, 1, 0, 1])
    assert torch.stack([slowest_feature(before @ mix, after @ mix), before[:, 2]]).corrcoef()[0, 1].abs() > 0.95


def test_time_distance_goes_the_long_way_round():
    """Along a horseshoe of 10 steps, in each of many layouts. Its ends are closer than its middle is to them."""

    def embed(steps, layout):
        return torch.stack([2 * (steps / 2).cos(), 2 * (steps / 2).sin(), layout], dim=1)

    def loss():
        steps = 9 * torch.rand(128)
        layout = torch.randn(128)
        return distance.loss(embed(steps, layout), embed(steps + 1, layout))

    distance = TimeDistance(nn.Sequential(nn.Linear(3, 32), nn.SiLU(), nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, 4)))
    minimise(distance, loss, 300)
    start, middle, end = embed(torch.tensor([0.0, 5, 10]), torch.zeros(3))
    assert (start - end).norm() < (start - middle).norm()
    assert distance(start, end) > 1.5 * distance(start, middle)
