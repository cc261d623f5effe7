"""LPIPS (AlexNet, version 0.1), with real weights or not at all."""

import os
import warnings
from contextlib import suppress
from pathlib import Path

import lpips
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torchvision.models import AlexNet_Weights

from jepagym.benchmarks import network
from jepagym.benchmarks.scoring.bootstrap import Floats
from jepagym.core.digests import digests
from jepagym.core.errors import InputError, require
from jepagym.envs.world import Frames

WEIGHTS_VARIABLE = "JEPAGYM_LPIPS_WEIGHTS"
SMALLEST_SIDE = 31
CONVOLUTIONS = (0, 3, 6, 8, 10)  # in torchvision's `features`; lpips keeps each in a slice of its own
BATCH = 128  # pairs. Each call lays out AlexNet's weights anew, which takes as long as several frames do
KEPT_BYTES = 3_000_000  # of true frames whose features are kept; those take ten times as much

Features = list[Tensor]  # each layer's unit vectors, [..., rows, columns, channels]


class Unavailable(Exception):
    """No weights were named, and none can be downloaded."""


class Lpips:
    def __init__(self, weights: Path | None, device: torch.device) -> None:
        named = weights or os.environ.get(WEIGHTS_VARIABLE)
        alexnet = _read(Path(named)) if named else _download()
        # Built without weights, since drawing random ones for AlexNet's unused classifier takes a second.
        with torch.device("meta"), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # lpips calls torchvision by a deprecated argument
            self._network = lpips.LPIPS(net="alex", version="0.1", pretrained=False, pnet_rand=True, verbose=False)
        heads = torch.load(Path(lpips.__file__).parent / "weights/v0.1/alex.pth", "cpu", weights_only=True)
        self._network.lins.load_state_dict({key.removeprefix("lin"): heads[key] for key in heads}, assign=True)
        try:
            self._network.net.load_state_dict(
                {
                    f"slice{part}.{layer}.{kind}": alexnet[f"features.{layer}.{kind}"]
                    for part, layer in enumerate(CONVOLUTIONS, start=1)
                    for kind in ("weight", "bias")
                },
                assign=True,
            )
        except (KeyError, RuntimeError) as error:
            raise InputError(f"{named} lacks AlexNet's layers ({error}). Give torchvision's AlexNet weights.") from None
        self._network.eval().to(device, torch.float32, memory_format=torch.channels_last)
        self._device = device
        self._known: dict[tuple[tuple[int, ...], bytes], Features] = {}

    @torch.no_grad()
    def __call__(self, frames: Frames, truth: Frames) -> Floats:
        """The distance of each pair of frames `[N, H, W, 3]`. True frames repeat, so their features are kept."""
        check_size(frames.shape[1:])
        distances = np.zeros(len(frames))
        unequal = np.flatnonzero((frames != truth).any(axis=(1, 2, 3)))  # the others are at exactly 0
        for first in range(0, len(unequal), BATCH):
            part = unequal[first : first + BATCH]
            layers = zip(
                self._features(frames[part]), self._kept_features(truth[part]), self._network.lins, strict=True
            )
            for ours, true, head in layers:
                weights = head.model[-1].weight.flatten()
                distances[part] += (ours.sub_(true).square_() @ weights).mean(dim=(1, 2)).numpy(force=True)
        return distances

    def _features(self, frames: Frames) -> Features:
        pixels = torch.tensor(frames, device=self._device).permute(0, 3, 1, 2) / 127.5 - 1  # channels last in memory
        layers = [layer.movedim(1, 3) for layer in self._network.net(self._network.scaling_layer(pixels))]
        return [layer.div_(torch.linalg.vector_norm(layer, dim=3, keepdim=True) + 1e-10) for layer in layers]

    def _kept_features(self, frames: Frames) -> Features:
        if len(self._known) * frames[0].size > KEPT_BYTES:
            self._known.clear()
        keys = [(frames.shape[1:], key) for key in digests(frames)]
        new = {key: place for place, key in enumerate(keys) if key not in self._known}
        if new:
            layers = self._features(frames[list(new.values())])
            self._known |= {key: [layer[place] for layer in layers] for place, key in enumerate(new)}
        return [torch.stack(layer) for layer in zip(*(self._known[key] for key in keys), strict=True)]


def check_size(frame_shape: tuple[int, ...]) -> None:
    require(
        min(frame_shape[:2]) >= SMALLEST_SIDE,
        f"LPIPS needs frames of at least {SMALLEST_SIDE} px, not {frame_shape[0]}x{frame_shape[1]}. "
        "Use larger frames, or --set scoring.lpips=off.",
    )


def _read(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path) if path.suffix == ".safetensors" else dict(torch.load(path, "cpu", weights_only=True))
    except Exception as error:  # each format fails in several ways of its own
        raise InputError(
            f"The LPIPS weights {path} can't be read ({type(error).__name__}). "
            "Give torchvision's AlexNet weights, as .pth or .safetensors."
        ) from error


def _download() -> dict[str, Tensor]:
    weights = AlexNet_Weights.IMAGENET1K_V1
    cached = Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])
    if cached.exists():
        return _read(cached)
    with suppress(OSError, RuntimeError):
        if network.reachable(weights.url):
            return dict(weights.get_state_dict(check_hash=True, weights_only=True))
    raise Unavailable(
        f"AlexNet's weights could not be downloaded. Fetch {weights.url} elsewhere, "
        f"and name the file with --lpips-weights or {WEIGHTS_VARIABLE}."
    )
