"""Each fast form against the plain one, in its outputs and its gradients."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block as TimmBlock

from jepagym.core.flops import count_flops
from jepagym.core.kernels import argmax, attention, cross_entropy, softmax
from jepagym.core.layers import Block, as_tensor, take


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_same(fast, plain, fast_inputs, plain_inputs=None):
    torch.testing.assert_close(fast, plain)
    weights = torch.randn_like(plain)
    torch.testing.assert_close(
        torch.autograd.grad(fast, fast_inputs, weights),
        torch.autograd.grad(plain, plain_inputs or fast_inputs, weights),
    )


@pytest.mark.parametrize(("length", "memory", "heads"), [(1, 1, 1), (6, 6, 4), (9, 9, 4), (6, 3, 2)])
@pytest.mark.parametrize("bias_axes", [0, 2, 3, 4])
def test_attention(length, memory, heads, bias_axes):
    queries = torch.randn(3, length, heads, 5, requires_grad=True)
    keys = torch.randn(3, memory, heads, 5, requires_grad=True)
    values = torch.randn(3, memory, heads, 5, requires_grad=True)
    bias = torch.randn((3, heads, length, memory)[-bias_axes:]) if bias_axes else None
    scores = torch.einsum("bqhd,bkhd->bhqk", queries, keys) / 5**0.5
    weights = (scores if bias is None else scores + bias).softmax(dim=-1)
    plain = torch.einsum("bhqk,bkhd->bqhd", weights, values).flatten(2)
    assert_same(attention(queries, keys, values, bias), plain, [queries, keys, values])


@pytest.mark.parametrize("memory", [7, 20])
def test_attention_trains_a_bias_that_also_masks(memory):
    queries = torch.randn(3, 4, 2, 5, requires_grad=True)
    keys, values = (torch.randn(3, memory, 2, 5, requires_grad=True) for _ in range(2))
    bias = torch.randn(2, 4, memory).masked_fill(torch.arange(memory) > 4, -torch.inf).requires_grad_()
    weights = (torch.einsum("bqhd,bkhd->bhqk", queries, keys) / 5**0.5 + bias).softmax(dim=-1)
    plain = torch.einsum("bhqk,bkhd->bqhd", weights, values).flatten(2)
    assert_same(attention(queries, keys, values, bias), plain, [queries, keys, values, bias])


@pytest.mark.parametrize("shape", [(8,), (3, 4, 8), (3, 4, 40)])
def test_softmax(shape):
    logits = torch.randn(shape, requires_grad=True)
    assert_same(softmax(logits), logits.softmax(dim=-1), [logits])


@pytest.mark.parametrize("length", [6, 20])
def test_a_block_has_the_weights_the_results_and_the_flops_of_timms(length):
    ours = Block(16, 4, 2)
    torch.manual_seed(0)
    timms = TimmBlock(16, 4, 2, qkv_bias=True)
    torch.testing.assert_close(ours.state_dict(), timms.state_dict(), rtol=0, atol=0)
    assert list(ours.state_dict()) == list(timms.state_dict())  # a checkpoint has Adam's moments in this order
    tokens = torch.randn(3, length, 16, requires_grad=True)
    assert_same(ours(tokens), timms(tokens), [tokens, *ours.parameters()], [tokens, *timms.parameters()])
    assert count_flops(lambda: ours(tokens).sum().backward()) == count_flops(lambda: timms(tokens).sum().backward())


@pytest.mark.parametrize("shape", [(50, 7), (5, 7, 11)])
@pytest.mark.parametrize("scale", [1, 200])  # at which probabilities round to zero
def test_cross_entropy(shape, scale):
    logits = (scale * torch.randn(shape)).requires_grad_()
    targets = torch.randint(7, logits[:, 0].shape)
    assert_same(cross_entropy(logits, targets), F.cross_entropy(logits, targets, reduction="none"), [logits])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(40,), (6, 5, 40), (0, 40)])
def test_argmax_takes_the_first_of_a_tie(shape, dtype):
    scores = torch.randint(4, shape).to(dtype).requires_grad_()
    torch.testing.assert_close(argmax(scores), scores.argmax(dim=-1))


def test_taking_tokens():
    tokens = torch.randn(3, 8, 4, requires_grad=True)
    positions = torch.randint(6, (3, 9))
    assert_same(take(tokens[:, 2:], positions), tokens[torch.arange(3)[:, None], 2 + positions], [tokens])


def test_frames_become_exactly_their_bytes_over_255():
    frames = np.arange(2 * 5 * 9 * 3).astype(np.uint8).reshape(2, 5, 9, 3)
    converted = as_tensor(frames, torch.device("cpu"))
    assert converted.is_contiguous()
    assert torch.equal(converted, torch.tensor(frames).movedim(-1, -3) / 255)


@torch.no_grad()
def test_without_gradients_a_block_rounds_as_timms_does():
    ours = Block(16, 4, 2)
    timms = TimmBlock(16, 4, 2, qkv_bias=True)
    timms.load_state_dict(ours.state_dict())
    tokens = torch.randn(3, 6, 16)
    assert torch.equal(ours(tokens), timms(tokens))
