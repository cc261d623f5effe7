"""Counting the arithmetic of a training step, with torch's counter and the formulas that it lacks or gets wrong."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

Shape = torch.Size


def count_flops(work: Callable[[], object]) -> int:
    """Two for each multiply-add in matrix products, convolutions and attention. Elementwise work is left out."""
    aten = torch.ops.aten
    formulas = {
        aten._scaled_dot_product_flash_attention_for_cpu: _attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: _attention_backward,
        # torch's formula for these adds the scores that the kernel computes again, so a GPU would be charged more.
        aten._scaled_dot_product_flash_attention_backward: _attention_backward,
        aten._scaled_dot_product_efficient_attention_backward: _attention_backward,
        aten._scaled_dot_product_cudnn_attention_backward: _attention_backward,
        aten.convolution_backward: _convolution_backward,
        aten.mkldnn_rnn_layer: _lstm,
        aten.mkldnn_rnn_layer_backward: _lstm_backward,
        aten._cudnn_rnn: _recurrent,
        aten._cudnn_rnn_backward: _recurrent_backward,
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        work()
    return counter.get_total_flops()


def _attention(query: Shape, key: Shape, value: Shape, *rest: Any, **keywords: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _attention_backward(gradient: Shape, *rest: Any, **keywords: Any) -> int:
    return 2 * _attention(*rest)


def _convolution_backward(gradient: Shape, inputs: Shape, weight: Shape, *rest: Any, **keywords: Any) -> int:
    """Each gradient costs what the forward pass does. torch's own formula ignores groups in the weight's."""
    transposed, wanted = rest[4], rest[7]
    places = math.prod((inputs if transposed else gradient)[2:])
    return 2 * inputs[0] * places * math.prod(weight) * sum(wanted[:2])


def _lstm(inputs: Shape, input_weight: Shape, hidden_weight: Shape, *rest: Any, **keywords: Any) -> int:
    return _recurrent(inputs, [input_weight, hidden_weight])


def _lstm_backward(*shapes: Any, **keywords: Any) -> int:
    return 2 * _lstm(*shapes)


def _recurrent(inputs: Shape, weights: list[Shape], *rest: Any, **keywords: Any) -> int:
    """cuDNN runs all layers and directions in one call. Each matrix is used once for each step of each sequence."""
    return 2 * math.prod(inputs[:-1]) * sum(math.prod(weight) for weight in weights if len(weight) == 2)


def _recurrent_backward(*shapes: Any, **keywords: Any) -> int:
    return 2 * _recurrent(*shapes)
