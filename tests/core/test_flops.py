import pytest
import torch
import torch.nn.functional as F
from torch import nn

from jepagym.core.flops import count_flops


def attention(tokens):
    return F.scaled_dot_product_attention(tokens, tokens, tokens)


@pytest.mark.parametrize(
    ("layer", "shape", "multiply_adds"),
    [
        (nn.Linear(8, 5), (2, 8), 2 * 8 * 5),
        (attention, (2, 3, 7, 8), 2 * 3 * 2 * 7 * 7 * 8),
        (nn.Conv2d(8, 8, 3, padding=1, groups=8), (2, 8, 5, 5), 2 * 8 * 25 * 9),
        (nn.ConvTranspose2d(4, 6, 2, stride=2), (2, 4, 5, 5), 2 * 25 * 4 * 6 * 4),
        (lambda inputs: nn.LSTM(4, 6)(inputs)[0], (5, 2, 4), 10 * 4 * 6 * (4 + 6)),
    ],
)
def test_the_count_equals_a_hand_calculation(layer, shape, multiply_adds):
    inputs = torch.randn(shape, requires_grad=True)
    assert count_flops(lambda: layer(inputs)) == 2 * multiply_adds
    assert count_flops(lambda: layer(inputs).sum().backward()) == 3 * 2 * multiply_adds
