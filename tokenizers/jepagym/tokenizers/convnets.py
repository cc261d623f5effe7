"""Convolutional encoders, from images in [0, 1] to one vector each."""

from collections.abc import Sequence

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn


class SimpleCNN(nn.Module):
    def __init__(self, widths: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__()
        self.width = widths[-1]
        self.layers = nn.Sequential()
        for inputs, outputs, stride in zip([3, *widths], widths, strides, strict=False):
            convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False).to(memory_format=torch.channels_last)
            self.layers.append(nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)))

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(_centred(images)).mean(dim=(2, 3))

    def pooled(self, images: Tensor, grids: Sequence[int]) -> Tensor:
        """The last layers' outputs side by side, each averaged over the cells of its own grid."""
        maps = [_centred(images)]
        for layer in self.layers:
            maps.append(layer(maps[-1]))
        pairs = zip(maps[-len(grids) :], grids, strict=True)
        return torch.cat([F.adaptive_avg_pool2d(output, grid).flatten(1) for output, grid in pairs], dim=1)


class ResNet18(nn.Module):
    width = 512

    def __init__(self) -> None:
        super().__init__()
        self.layers = timm.create_model("resnet18", num_classes=0).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(_centred(images))


def _centred(images: Tensor) -> Tensor:
    return (4 * images - 2).contiguous(memory_format=torch.channels_last)
