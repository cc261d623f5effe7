"""The convolutional encoder and decoder of the methods on pixels. All maps are channels-last, which a CPU prefers."""

import torch
from torch import Tensor, nn

from jepagym.worldmodels.patch_maps import PatchEmbedding, Patches, channels_last, mse


def layer(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    return nn.Sequential(convolution, nn.GroupNorm(1, convolution.out_channels), nn.SiLU())


class Encoder(nn.Module):
    """A first layer on small patches, and then strided convolutions."""

    def __init__(self, patches: Patches, channels: int, width: int) -> None:
        super().__init__()
        widths = [channels] * (len(patches.grids) - 2) + [width]
        self.embed = PatchEmbedding(patches.channels, channels)
        self.activate = nn.Sequential(nn.GroupNorm(1, channels), nn.SiLU())
        self.strided = nn.Sequential(*(layer(nn.Conv2d(channels, size, 3, 2, 1)) for size in widths))

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """The coarse map, and the first layer's."""
        first = self.activate(self.embed(patches))
        return self.strided(first), first


class Decoder(nn.Module):
    """The encoder's mirror. A skip from the encoder's first layer may join it before the last layer."""

    def __init__(self, patches: Patches, channels: int, width: int) -> None:
        super().__init__()
        self.transposed = nn.Sequential()
        for rows, columns in reversed(patches.grids[:-1]):
            kernel = (4 - rows % 2, 4 - columns % 2)  # 4 doubles a side, and 3 gives one less
            self.transposed.append(layer(nn.ConvTranspose2d(width, channels, kernel, 2, 1)))
            width = channels
        self.last = layer(nn.Conv2d(channels, channels, 1))
        self.readout = nn.Conv2d(channels, patches.channels, 1)
        with torch.no_grad():  # the first guess is near the mean frame: each channel paints one faint colour
            self.readout.weight.copy_(0.02 * torch.randn(3, channels, 1, 1).repeat_interleave(patches.side**2, dim=0))
            self.readout.get_parameter("bias").zero_()

    def forward(self, coarse: Tensor, skip: Tensor | None = None) -> Tensor:
        fine = self.transposed(channels_last(coarse))
        return self.readout(self.last(fine if skip is None else fine + skip))


def reconstruction_error(encoder: Encoder, decoder: Decoder, patches: Tensor) -> Tensor:
    """Of each clip's second frame, drawn from its own map with the skip of the first.

    Prediction alone gives no gradient to a colour that can't yet be foreseen, so the decoder never learns it.
    """
    maps, skips = encoder(patches[:, :2].flatten(0, 1))
    return mse(decoder(maps[1::2], skips[::2]), patches[:, 1])


def pooled(maps: Tensor) -> Tensor:
    """What a frame shows, apart from where: from `[B, channels, rows, columns]` to `[B, 2 * channels]`."""
    cells = maps.movedim(1, 3).flatten(1, 2)
    return torch.cat([cells.mean(dim=1), cells.amax(dim=1)], dim=1)


class RunningStandardise(nn.Module):
    """By the statistics of recent batches, since one time step of a small batch has too few examples."""

    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))

    def forward(self, vectors: Tensor) -> Tensor:
        centred = vectors - self.mean
        if self.training:
            self.mean.add_(centred.detach().mean(dim=0), alpha=0.03)
            self.variance.lerp_(centred.detach().square().mean(dim=0), 0.03)
        return centred * (self.variance + 1e-6).rsqrt()
