import pytest
import torch
import torch.nn.functional as F
from torch import nn

from jepagym.core.flops import count_flops

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA GPU")


class Attention(nn.Module):
    def forward(self, tokens):
        return F.scaled_dot_product_attention(tokens, tokens, tokens)


class Outputs(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.recurrent = recurrent

    def forward(self, inputs):
        return self.recurrent(inputs)[0]


def assert_count(layer, inputs, multiply_adds):
    assert count_flops(lambda: layer(inputs)) == 2 * multiply_adds
    assert count_flops(lambda: layer(inputs).sum().backward()) == 3 * 2 * multiply_adds


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize(
    ("layer", "shape", "multiply_adds"),
    [
        (nn.Linear(8, 5), (2, 8), 2 * 8 * 5),
        (Attention(), (2, 3, 7, 8), 2 * 3 * 2 * 7 * 7 * 8),
        (nn.Conv2d(8, 8, 3, padding=1, groups=8), (2, 8, 5, 5), 2 * 8 * 25 * 9),
        (nn.ConvTranspose2d(4, 6, 2, stride=2), (2, 4, 5, 5), 2 * 25 * 4 * 6 * 4),
        (Outputs(nn.LSTM(4, 6)), (5, 2, 4), 10 * 4 * 6 * (4 + 6)),
        (Outputs(nn.LSTM(4, 6, 2, bidirectional=True)), (5, 2, 4), 10 * 2 * 4 * 6 * (4 + 6 + 12 + 6)),
    ],
)
def test_the_count_equals_a_hand_calculation(layer, shape, multiply_adds, device):
    assert_count(layer.to(device), torch.randn(shape, device=device, requires_grad=True), multiply_adds)


@pytest.mark.parametrize(("kernel", "arguments"), [("flash", ()), ("efficient", (None, True)), ("cudnn", (None, True))])
def test_a_gpus_attention_counts_as_the_cpus(kernel, arguments):
    """Tensors with shapes and no values let these kernels be called without a GPU."""
    attention = getattr(torch.ops.aten, f"_scaled_dot_product_{kernel}_attention")
    tokens = torch.empty(2, 3, 7, 8, device="meta", requires_grad=True)
    assert_count(lambda each: attention(each, each, each, *arguments)[0], tokens, 2 * 3 * 2 * 7 * 7 * 8)


def test_cudnns_recurrent_layers_count_as_the_cpus():
    layer, inputs = nn.GRU(4, 6, num_layers=2, bidirectional=True), torch.randn(5, 2, 4)
    weights, hidden = [each.to("meta") for each in layer.parameters()], torch.empty(4, 2, 6, device="meta")
    sizes = {"mode": 3, "hidden_size": 6, "proj_size": 0, "num_layers": 2, "bidirectional": True}
    rest = {"batch_first": False, "dropout": 0, "train": False, "batch_sizes": [], "dropout_state": None}
    found = count_flops(
        lambda: torch.ops.aten._cudnn_rnn(inputs.to("meta"), weights, 4, None, hidden, None, **sizes, **rest)
    )
    assert found == count_flops(lambda: layer(inputs)) > 0
