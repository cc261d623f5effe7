"""Convolutional encoders, from images in [0, 1] to one vector each."""

from collections.abc import Sequence

import timm
import torch
from torch import Tensor, nn


class ConvEncoder(nn.Module):
    def __init__(self, layers: nn.Module, width: int) -> None:
        super().__init__()
        self.layers, self.width = layers.to(memory_format=torch.channels_last), width

    def forward(self, images: Tensor) -> Tensor:
        return self.layers((4 * images - 2).contiguous(memory_format=torch.channels_last))


def simple_cnn(widths: Sequence[int], strides: Sequence[int]) -> ConvEncoder:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in zip([3, *widths], widths, strides, strict=False):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return ConvEncoder(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), widths[-1])


def resnet18() -> ConvEncoder:
    return ConvEncoder(timm.create_model("resnet18", num_classes=0), 512)
