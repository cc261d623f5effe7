import math
from dataclasses import replace

import pytest
import torch
from gymnasium.spaces import Box, Discrete

from jepagym.core.interfaces import Clip, Spec
from jepagym.worldmodels.frame_convs import RunningStandardise
from jepagym.worldmodels.methods.convlstm import Cell, ConvLSTM, ConvLSTMConfig

QUIET = ConvLSTMConfig(grid=3, channels=4, width=4, depth=2, coarse_width=6, noise=0)


def model_and_clip(space=None, context=2, block=3, **changes):
    """Frames whose patches don't halve evenly. The first weights keep predictions inside [0, 1]."""
    torch.manual_seed(0)
    model = ConvLSTM(Spec("test", (6, 10, 3), context, block, action_space=space), replace(QUIET, **changes))
    length = model.clip_length
    actions = {type(None): None, Discrete: torch.randint(3, (2, length - 1)), Box: torch.rand(2, length - 1, 2)}
    clip = Clip(torch.rand(2, length, 3, 6, 10), actions[type(space)])
    model.before_training(Clip(torch.full_like(clip.frames, 0.5)))
    return model, clip


def rolled(model, frames, actions, horizon):
    return torch.cat(list(model.eval().rollout(Clip(frames, actions), horizon)), dim=1)


@torch.no_grad()
def test_the_gates_give_values_worked_out_by_hand():
    cell = Cell(inputs=1, width=1)
    cell.gates[1].weight.zero_()
    cell.gates[1].bias.copy_(torch.tensor([0, math.log(3), -math.log(3), math.atanh(0.5)]))  # 1/2, 3/4, 1/4 and 1/2
    hidden, state = cell(torch.rand(1, 1, 2, 2), (torch.rand(1, 1, 2, 2), torch.full((1, 1, 2, 2), 2.0)))
    assert state.numpy() == pytest.approx(3 / 4 * 2 + 1 / 2 * 1 / 2)
    assert hidden.numpy() == pytest.approx(math.tanh(1.75) / 4)


@torch.no_grad()
def test_the_gates_are_convolutions_so_a_shifted_input_shifts_the_state():
    torch.manual_seed(0)
    cell = Cell(inputs=2, width=3)
    inputs = torch.zeros(1, 2, 7, 7)
    zeros = torch.zeros(1, 3, 7, 7)
    inputs[..., 2, 2] = 1
    hidden, shifted = (cell(image, (zeros, zeros))[0] for image in (inputs, inputs.roll((1, 2), (2, 3))))
    torch.testing.assert_close(shifted, hidden.roll((1, 2), (2, 3)))
    assert not torch.allclose(shifted, hidden)


@pytest.mark.parametrize("space", [None, Discrete(3), Box(0, 1, (2,))], ids=str)
@pytest.mark.parametrize("context", [1, 3])
@torch.no_grad()
def test_a_rollout_is_what_the_loss_asks_for_with_one_memory_throughout(space, context):
    model, clip = model_and_clip(space, context)
    shown = clip.frames[:, :context]
    future = rolled(model, shown, clip.actions, model.clip_length - context)
    assert model.loss(Clip(torch.cat([shown, future], dim=1), clip.actions))["next_frame"] < 1e-12
    assert model.loss(clip)["next_frame"] > 0.01
    afresh = rolled(model, future[:, :context], None if space is None else clip.actions[:, context:], 1)
    assert not torch.allclose(afresh[:, 0], future[:, context], atol=1e-6)


@torch.no_grad()
def test_an_action_first_shows_in_the_frame_that_it_leads_to():
    model, clip = model_and_clip(Discrete(3))
    other = clip.actions.clone()
    other[:, 3] = (other[:, 3] + 1) % 3  # from frame 3 to frame 4, which is the third after the context
    first, second = (rolled(model, clip.frames[:, :2], actions, 4) for actions in (clip.actions, other))
    assert (first != second).flatten(2).any(dim=2).tolist() == [[False, False, True, True]] * 2


@torch.no_grad()
def test_scheduled_sampling_rises_until_the_loss_is_that_of_a_rollout():
    model, clip = model_and_clip(own_inputs=1.0)
    error = (rolled(model, clip.frames[:, :2], None, model.clip_length - 2) - clip.frames[:, 2:]).square().mean()
    assert abs(model.loss(clip)["next_frame"] - error) > 1e-5
    model.after_step(0.25)
    assert model.own_inputs == 0.25
    model.after_step(1.0)
    assert abs(model.loss(clip)["next_frame"] - error) < 1e-7


def test_running_statistics_remove_an_offset_and_stand_still_in_eval_mode():
    torch.manual_seed(0)
    standardise = RunningStandardise(2)
    for _ in range(600):
        standardise(5 + 0.1 * torch.randn(8, 2))
    vectors = 5 + 0.1 * torch.randn(1000, 2)
    first = standardise.eval()(vectors)
    assert first.mean().abs() < 0.15 and abs(first.std() - 1) < 0.15 and standardise(vectors).equal(first)
