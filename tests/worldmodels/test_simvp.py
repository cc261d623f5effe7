from dataclasses import replace

import pytest
import torch
from gymnasium.spaces import Box, Discrete

from jepagym.core.interfaces import Clip, Spec
from jepagym.worldmodels.methods.simvp import SimVP, SimVPConfig
from jepagym.worldmodels.patch_maps import PatchEmbedding, Patches

QUIET = SimVPConfig(grid=2, channels=3, width=4, translator_width=8, depth=1, noise=0)


def model_and_frames(context, block, space=None, settings=QUIET):
    """Sides that don't halve evenly, and weights that keep predictions inside [0, 1]."""
    torch.manual_seed(0)
    model = SimVP(Spec("test", (6, 12, 3), context, block, action_space=space), settings)
    frames = torch.rand(2, context, 3, 6, 12)
    model.patches.fit(torch.full_like(frames, 0.5))
    return model, frames


def rolled(model, frames, actions, horizon):
    return torch.cat(list(model.rollout(Clip(frames, actions), horizon)), dim=1)


@pytest.mark.parametrize("space", [None, Discrete(3), Box(0, 1, (2,))], ids=str)
@pytest.mark.parametrize(("context", "block"), [(2, 2), (3, 1), (1, 3)])
@torch.no_grad()
def test_each_block_follows_from_the_last_frames_alone_and_is_what_the_loss_asks_for(context, block, space):
    model, frames = model_and_frames(context, block, space)
    length = context + 3 * block
    actions = {type(None): None, Discrete: torch.randint(3, (2, length - 1)), Box: torch.rand(2, length - 1, 2)}
    actions = actions[type(space)]
    video = torch.cat([frames, rolled(model, frames, actions, 3 * block)], dim=1)
    for start in (0, block, 2 * block):
        stop = start + model.clip_length
        clip = Clip(video[:, start:stop], None if space is None else actions[:, start : stop - 1])
        assert model.loss(clip)["next_block"] < 1e-12
    clip.frames[:, context:] += 0.1
    assert model.loss(clip)["next_block"] == pytest.approx(0.01)


def test_every_predicted_frame_hears_from_every_frame_of_the_context():
    model, frames = model_and_frames(context=3, block=2)
    for predicted in model(frames.requires_grad_(), None).unbind(dim=1):
        (gradient,) = torch.autograd.grad(predicted[0].sum(), frames, retain_graph=True)
        assert gradient.flatten(2).any(dim=2).tolist() == [[True] * 3, [False] * 3]


@torch.no_grad()
def test_the_horizon_may_cut_a_block_and_an_action_first_shows_in_its_own_block():
    model, frames = model_and_frames(2, 2, Discrete(3))
    actions = torch.zeros(2, 4, dtype=torch.int64)
    other = actions.index_fill(1, torch.tensor(3), 1)  # from frame 3 to frame 4, the third after the context
    first, second = (rolled(model, frames, given, 3) for given in (actions, other))
    assert (first != second).flatten(2).any(dim=2).tolist() == [[False, False, True]] * 2


def test_the_skip_hands_the_decoder_the_last_frames_detail_where_it_was():
    model, frames = model_and_frames(context=3, block=2)
    torch.nn.init.zeros_(model.translator[-1].weight)
    for module in (model.encoder.activate, model.decoder.last):
        module[-2] = torch.nn.Identity()  # GroupNorm mixes the places
    (gradient,) = torch.autograd.grad(model(frames.requires_grad_(), None)[1, :, :, 2, 4].sum(), frames)
    wanted = torch.zeros(2, 3, 6, 12, dtype=torch.bool)
    wanted[1, 2, 4:6, 8:10] = True
    assert gradient.any(dim=2).equal(wanted)


@torch.no_grad()
def test_of_a_long_context_it_reads_its_window_and_the_actions_from_there_on():
    long, frames = model_and_frames(7, 7, Discrete(3), replace(QUIET, window=2))
    short, _ = model_and_frames(2, 2, Discrete(3))
    actions = torch.randint(3, (2, 11))
    assert long.clip_length == 4
    assert rolled(long, frames, actions, 5).equal(rolled(short, frames[:, 5:], actions[:, 5:], 5))


@pytest.mark.parametrize(
    ("size", "side", "grids"),
    [
        ((64, 64), 4, [(16, 16), (8, 8), (4, 4)]),
        ((16, 16), 2, [(8, 8), (4, 4)]),
        ((10, 10), 2, [(5, 5), (3, 3)]),
        ((7, 37), 3, [(3, 13), (2, 7), (1, 4)]),
        ((1, 2), 2, [(1, 1), (1, 1)]),
    ],
)
@torch.no_grad()
def test_sizes_follow_from_the_frames_which_come_back_whole(size, side, grids):
    frames = torch.rand(2, 1, 3, *size)
    patches = Patches((*size, 3), grid=4)
    patches.fit(frames)
    assert (patches.side, patches.grids) == (side, grids)
    untouched = frames.clone()
    torch.testing.assert_close(patches.undo(patches(frames)), untouched)
    assert torch.equal(frames, untouched)
    assert rolled(SimVP(Spec("test", (*size, 3)), replace(QUIET, grid=4)), frames, None, 1).shape == frames.shape


@torch.no_grad()
def test_the_embedding_whitens_colours_and_grey_frames_do_it_no_harm():
    torch.manual_seed(0)
    embed = PatchEmbedding(3, 3)
    embed.weight.copy_(torch.eye(3)[..., None, None])
    grey = torch.randn(8, 1, 1, 32, 32).expand(-1, -1, 3, -1, -1)
    frames = grey + 0.8 * torch.randn(8, 1, 3, 32, 32)
    embed.fit(frames)
    torch.testing.assert_close(embed(frames[:, 0]).movedim(1, 0).flatten(1).cov(), torch.eye(3), atol=0.06, rtol=0)
    embed.fit(grey)
    assert embed.whitening.abs().max() < 10
