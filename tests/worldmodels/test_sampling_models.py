"""The defining property of each model that samples."""

import math
from dataclasses import replace

import pytest
import torch
from gymnasium.spaces import Box, Discrete

from jepagym.benchmarks.models.clips import cut
from jepagym.core.interfaces import Clip, Spec, Tokens
from jepagym.worldmodels.causal import Causal, CausalConfig
from jepagym.worldmodels.methods.flow import Flow, FlowConfig, noise_levels, preconditioning
from jepagym.worldmodels.methods.rssm import RSSM, RSSMConfig, divergence, kl_terms
from jepagym.worldmodels.r2r import R2RConcat, R2RConfig, R2RSnap
from jepagym.worldmodels.sampling import sample, sample_coupled

SPACES = [None, Discrete(3), Box(0, 1, (2,))]
CODES = torch.randn(7, 3, generator=torch.Generator().manual_seed(0))
CAUSAL = CausalConfig(width=8, depth=2, heads=2, temperature=0)
SMALL_RSSM = RSSMConfig(grid=3, channels=4, width=8, cell_width=8, latents=3, frame_latents=3, classes=4, transitions=3)
SMALL_FLOW = FlowConfig(grid=3, channels=4, width=4, depth=1, condition_width=8, targets=2, noise=0)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def actions_in(space, count):
    return {type(None): None, Discrete: torch.randint(3, (2, count)), Box: torch.rand(2, count, 2)}[type(space)]


def tokens(indices):
    return Tokens(CODES[indices], indices)


@pytest.mark.parametrize(
    ("temperature", "cutoff", "wanted"),
    [(1, 0, [0.7, 0.25, 0.05]), (1, 0.15, [14 / 19, 5 / 19, 0]), (0.5, 0, [0.883, 0.113, 0.004]), (0, 0, [1, 0, 0])],
)
def test_classes_are_drawn_as_often_as_temperature_and_cutoff_say(temperature, cutoff, wanted):
    drawn = sample(torch.tensor([0.7, 0.25, 0.05]).log().expand(20_000, 3) + 50, temperature, cutoff)
    shares = drawn.bincount(minlength=3) / len(drawn)
    assert shares.tolist() == pytest.approx(wanted, abs=0.01) and (shares == 0).tolist() == [x == 0 for x in wanted]


def test_coupled_tokens_keep_their_own_probabilities_and_agree():
    logits = torch.tensor([[0.75, 0.25, 0], [0.25, 0, 0.75]]).log().expand(20_000, 2, 3)
    frames, counts = sample_coupled(logits, 1, 0).unique(dim=0, return_counts=True)
    assert frames.tolist() == [[0, 2], [1, 0]] and (counts / 20_000).tolist() == pytest.approx([0.75, 0.25], abs=0.01)


def causal(space=None, context=3, block=3, **changes):
    spec = Spec("test", (8, 8, 3), context, block, slots=4, dim=3, vocabulary=7, action_space=space)
    model = Causal(spec, replace(CAUSAL, **changes))
    model.before_training(tokens(torch.randint(7, (8, 6, 4))))
    return model


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize(("context", "changes"), [(1, {}), (3, {}), (3, {"fixed_mean": True}), (3, {"window": 5})])
@torch.no_grad()
def test_a_cached_rollout_is_what_one_pass_over_it_predicts_far_past_the_window(space, context, changes, monkeypatch):
    model = causal(space, context, **changes)
    shown = torch.randint(7, (2, context, 4))
    actions = actions_in(space, context + 11)
    cached = []
    whole = []
    monkeypatch.setattr(
        "jepagym.worldmodels.causal.sample", lambda x, *_: (cached.append(x), torch.randint(7, (2,)))[1]
    )
    future = torch.cat(list(model.rollout(tokens(shown), 12, actions)), dim=1)
    monkeypatch.setattr("torch.nn.functional.cross_entropy", lambda logits, true: whole.append(logits))
    monkeypatch.setattr(model, "slots_to_train", lambda clip: torch.arange(4).expand(2, -1))
    model.loss(tokens(torch.cat([shown, future], dim=1)), actions)
    torch.testing.assert_close(torch.stack(cached, dim=1).flatten(0, 1), whole[0])


@torch.no_grad()
def test_a_token_is_predicted_from_earlier_frames_and_earlier_slots_alone(monkeypatch):
    model = causal()
    clip = torch.randint(7, (1, 6, 4))
    seen = []
    monkeypatch.setattr("torch.nn.functional.cross_entropy", lambda logits, true: seen.append(logits))
    monkeypatch.setattr(model, "slots_to_train", lambda clip: torch.arange(4)[None])
    other = clip.clone()
    other[0, 4, 1] = (other[0, 4, 1] + 1) % 7  # the second slot of the second predicted frame
    model.loss(tokens(clip)), model.loss(tokens(other))
    assert ((seen[0] - seen[1]).abs().amax(dim=1) > 1e-6).tolist() == [False] * 6 + [True] * 6


def test_causal_learns_a_token_that_moves_to_the_slot_before_it():
    spec = Spec("test", (8, 8, 3), 1, 1, slots=7, dim=3, vocabulary=7)  # seven slots lie in one row
    model = Causal(spec, replace(CAUSAL, temperature=0.0))

    def clips(count):
        first = torch.randint(2, (count, 1, 7))
        return torch.cat([first, torch.nn.functional.pad(first, (-1, 1))], dim=1)

    model.before_training(tokens(clips(8)))
    optimizer = torch.optim.Adam(model.parameters(), 2e-2)
    for _ in range(60):
        optimizer.zero_grad()
        model.loss(tokens(clips(32)))["next_token"].backward()
        optimizer.step()
    true = clips(100)
    with torch.no_grad():
        assert (next(model.rollout(tokens(true[:, :1]), 1)) == true[:, 1:]).float().mean() > 0.99


def test_causal_draws_a_frames_tokens_together():
    """Each frame is all 0 or all 1, by a fair coin. Drawing slots apart would mix them in seven frames of eight."""
    model = causal(context=1, block=1, temperature=1.0, cutoff=0.15)
    optimizer = torch.optim.Adam(model.parameters(), 2e-2)
    for _ in range(150):
        optimizer.zero_grad()
        model.loss(tokens(torch.randint(2, (32, 2, 1)).expand(-1, -1, 4)))["next_token"].backward()
        optimizer.step()
    with torch.no_grad():
        frames = next(model.rollout(tokens(torch.zeros(400, 1, 4, dtype=torch.long)), 1))[:, 0]
    assert (frames == frames[:, :1]).all(dim=1).float().mean() > 0.95 and 0.35 < frames.float().mean() < 0.65


@torch.no_grad()
def test_snapping_is_r2r_with_each_vector_moved_to_its_nearest_code():
    spec = Spec("test", (8, 8, 3), 3, 3, slots=4, dim=3, vocabulary=7)
    clip = tokens(torch.randint(7, (8, 6, 4)))
    settings = R2RConfig(width=8, depth=2, heads=2)
    plain = R2RConcat(spec, settings)
    snapped = R2RSnap(spec, settings)
    plain.before_training(clip)
    snapped.load_state_dict(plain.state_dict())
    nearest = torch.cdist(plain.predict(clip[:, :3]), CODES).argmin(dim=-1)
    torch.testing.assert_close(snapped.predict(clip[:, :3]), CODES[nearest])


def method_and_clip(kind, settings, space=None, context=2):
    """Frames that don't divide into patches."""
    model = kind(Spec("test", (7, 11, 3), context, 3, action_space=space), settings)
    clip = Clip(torch.rand(2, model.clip_length, 3, 7, 11), actions_in(space, model.clip_length - 1))
    model.before_training(clip)
    return model, clip


def reached(model, term):
    model.zero_grad()
    term.backward(retain_graph=True)
    return {
        name.split(".")[0] for name, weight in model.named_parameters() if weight.grad is not None and weight.grad.any()
    }


def test_the_rssm_balances_its_kl_terms_and_its_latents_pass_gradients_straight_through():
    model, clip = method_and_clip(RSSM, replace(SMALL_RSSM, free_nats=0))
    terms = model.loss(clip)
    assert terms["dynamics"].item() == pytest.approx(10 * terms["representation"].item())
    assert "prior" in reached(model, terms["dynamics"]) and "prior" not in reached(model, terms["representation"])
    assert "frame_prior" in reached(model, terms["dynamics"]) - reached(model, terms["representation"])
    assert {"encoder", "posterior", "frame_posterior"} <= reached(model, terms["reconstruction"])
    for latents in model.encode(clip)[1::2]:
        assert latents.unique().tolist() == [0, 1] and latents.sum(dim=-1).unique().tolist() == [3]


@torch.no_grad()
def test_the_rssms_reconstruction_term_is_the_squared_error_of_its_patches():
    model, clip = method_and_clip(RSSM, SMALL_RSSM)
    model.eval()
    states = (model.encode(cut(clip, 0, stop)) for stop in range(1, model.clip_length + 1))
    drawn = torch.stack([model.key(state) for state in states], dim=1)
    plain = (drawn - model.patches(clip.frames)).square().sum(dim=(2, 3, 4)).mean()
    torch.testing.assert_close(model.loss(clip)["reconstruction"], plain)


def test_a_kl_below_the_free_nats_has_no_gradient_and_no_class_is_impossible():
    model, clip = method_and_clip(RSSM, replace(SMALL_RSSM, free_nats=50))
    assert reached(model, model.loss(clip)["dynamics"]) == set()
    sure = model.probabilities(torch.tensor([99.0, 0, 0, 0]))
    assert sure[0].tolist() == pytest.approx([0.9925, 0.0025, 0.0025, 0.0025])
    wanted = math.log(4) + 0.9925 * math.log(0.9925) + 0.0075 * math.log(0.0025)
    assert divergence(sure, torch.full((1, 4), 0.25)).item() == pytest.approx(wanted)


def test_dreamers_kl_terms_and_their_gradients_equal_a_hand_calculation():
    """Two steps of two latents. The first step is above one free nat, and the second below."""
    posterior = torch.tensor([[[0.9, 0.1], [0.5, 0.5]], [[0.5, 0.5], [0.6, 0.4]]], requires_grad=True)
    prior = torch.tensor([[[0.1, 0.9], [0.2, 0.8]], [[0.5, 0.5], [0.5, 0.5]]], requires_grad=True)
    terms = kl_terms(posterior, prior, free_nats=1)
    mean = (0.8 * math.log(9) + math.log(1.25) + 1) / 2
    assert [terms["dynamics"].item(), terms["representation"].item()] == pytest.approx([mean, 0.1 * mean])
    sum(terms.values()).backward()
    assert prior.grad[0, 0].tolist() == pytest.approx([-9 / 2, -1 / 9 / 2])
    assert posterior.grad[0, 0].tolist() == pytest.approx([0.05 * (1 + math.log(9)), 0.05 * (1 - math.log(9))])
    assert not prior.grad[1].any() and not posterior.grad[1].any()


@pytest.mark.parametrize("space", SPACES, ids=str)
@torch.no_grad()
def test_an_rssm_that_carries_its_state_sees_two_clips_as_one(space):
    model, clip = method_and_clip(RSSM, replace(SMALL_RSSM, free_nats=0, imagined=0), space)
    whole, last = model.eval().carried_loss(clip, None)
    first, state = model.carried_loss(cut(clip, 0, 3), None)
    second, state = model.carried_loss(cut(clip, 2, 5), state)
    torch.testing.assert_close(state, last)
    torch.testing.assert_close({name: (3 * first[name] + 2 * second[name]) / 5 for name in whole}, whole)


@torch.no_grad()
def test_no_state_of_an_rssm_depends_on_a_later_frame():
    model, clip = method_and_clip(RSSM, SMALL_RSSM)
    other = clip.frames.index_fill(1, torch.tensor(2), 0)
    first, second = (model.eval().observe(model.patches(frames), None) for frames in (clip.frames, other))
    pairs = zip((*first[0], first[1]), (*second[0], second[1]), strict=True)
    whole, *others, posterior = ((a != b).transpose(0, 1).flatten(1).any(dim=1) for a, b in pairs)
    assert not whole[:3].any() and not any(part[:2].any() for part in others)
    assert posterior[:3].tolist() == [False, False, True]


@torch.no_grad()
def test_flow_denoises_a_frame_from_the_frames_before_it_alone(monkeypatch):
    model, clip = method_and_clip(Flow, replace(SMALL_FLOW, targets=4))
    pasts = []
    denoise = model.denoise
    monkeypatch.setattr(model, "denoise", lambda *given: (pasts.append(given[2][1]), denoise(*given))[1])
    model.loss(clip), model.loss(Clip(clip.frames.index_fill(1, torch.tensor(2), 0)))  # the first target
    assert (pasts[0] != pasts[1]).any(dim=1).tolist() == [False, True, True, False] * 2


@torch.no_grad()
def test_the_rssms_cost_is_the_squared_distance_of_its_frames():
    model = RSSM(Spec("test", (8, 8, 3), 1), SMALL_RSSM).eval()
    model.before_training(Clip(torch.full((2, 1, 3, 8, 8), 0.5)))  # so that no pixel is clamped
    first, second = (model.encode(Clip(torch.rand(2, 1, 3, 8, 8))) for _ in range(2))
    pixels = (model.decode(first) - model.decode(second)).square().sum(dim=(1, 2, 3))
    assert pixels.min() > 0
    torch.testing.assert_close(model.cost(first, second), pixels, atol=0, rtol=1e-3)


def test_edms_coefficients_and_noise_levels_equal_a_hand_calculation():
    """With sigma_data 1/4 and sigma 1/3, the total std is 5/12."""
    found = [float(value) for value in preconditioning(torch.tensor(1 / 3))]
    assert found == pytest.approx([9 / 25, 1 / 5, 12 / 5, -math.log(3) / 4])
    assert noise_levels(3.0**7, 1.0, 3) == pytest.approx([3**7, 2**7, 1, 0])


@torch.no_grad()
def test_flows_sampler_gives_the_law_whose_exact_denoiser_it_is_given(monkeypatch):
    """Each pixel is normal, with mean 0.3 and std 0.2."""
    model, _ = method_and_clip(Flow, replace(SMALL_FLOW, steps=200, sigmas=(40.0, 0.002)))
    monkeypatch.setattr(model, "denoise", lambda noisy, sigma, past: 0.3 + (noisy - 0.3) * 0.04 / (0.04 + sigma**2))
    pixels = model.sample(model.read(torch.zeros(50, 4, 6, 4, 2), None))
    assert [float(pixels.mean()), float(pixels.std())] == pytest.approx([0.3, 0.2], abs=0.01)


@torch.no_grad()
def test_flow_hardly_changes_a_frame_that_has_hardly_any_noise():
    model, _ = method_and_clip(Flow, SMALL_FLOW)
    model.gate.bias.fill_(-20)  # EDM's equation 7 alone
    past = model.read(torch.randn(2, 4, 6, 4, 2), None)
    noisy = torch.randn(2, 12, 4, 6)
    assert (model.denoise(noisy, torch.full((2, 1, 1, 1), 1e-4), past) - noisy).abs().max() < 1e-3
    assert (model.denoise(noisy, torch.full((2, 1, 1, 1), 10.0), past) - noisy).abs().max() > 1


@pytest.mark.parametrize(("kind", "settings"), [(RSSM, SMALL_RSSM), (Flow, SMALL_FLOW)])
@torch.no_grad()
def test_a_seed_repeats_a_rollout_and_an_action_first_shows_in_the_frame_that_it_leads_to(kind, settings):
    model, clip = method_and_clip(kind, settings, Discrete(3))

    def rolled(actions, seed=0):
        torch.manual_seed(seed)
        return torch.cat(list(model.eval().rollout(Clip(clip.frames[:, :2], actions), 4)), dim=1)

    actions = torch.randint(3, (2, 5))
    other = actions.clone()
    other[:, 3] = (other[:, 3] + 1) % 3  # from frame 3 to frame 4, which is the third after the context
    assert (rolled(actions) != rolled(other)).flatten(2).any(dim=2).tolist() == [[False, False, True, True]] * 2
    assert not torch.equal(rolled(actions), rolled(actions, seed=1))
