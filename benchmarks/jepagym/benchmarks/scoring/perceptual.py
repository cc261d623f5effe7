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
from jepagym.core.errors import InputError, require
from jepagym.envs.world import Frames

WEIGHTS_VARIABLE = "JEPAGYM_LPIPS_WEIGHTS"
SMALLEST_SIDE = 31
CONVOLUTIONS = (0, 3, 6, 8, 10)  # in torchvision's `features`; lpips keeps each in a slice of its own


class Unavailable(Exception):
    """No weights were named, and none can be downloaded."""


class Lpips:
    def __init__(self, weights: Path | None, device: torch.device) -> None:
        named = weights or os.environ.get(WEIGHTS_VARIABLE)
        alexnet = _read(Path(named)) if named else _download()
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # lpips calls torchvision by a deprecated argument
            self._network = lpips.LPIPS(net="alex", version="0.1", pnet_rand=True, verbose=False)
        try:
            self._network.net.load_state_dict(
                {
                    f"slice{part}.{layer}.{kind}": alexnet[f"features.{layer}.{kind}"]
                    for part, layer in enumerate(CONVOLUTIONS, start=1)
                    for kind in ("weight", "bias")
                }
            )
        except (KeyError, RuntimeError) as error:
            raise InputError(f"{named} lacks AlexNet's layers ({error}). Give torchvision's AlexNet weights.") from None
        self._network.eval().to(device)
        self._device = device

    @torch.no_grad()
    def __call__(self, first: Frames, second: Frames) -> Floats:
        """The distance of each pair of frames `[N, H, W, 3]`."""
        check_size(first.shape[1:])
        pairs = zip(self._inputs(first).split(128), self._inputs(second).split(128), strict=True)
        return np.concatenate([self._network(*pair).flatten().numpy(force=True) for pair in pairs], dtype=np.float64)

    def _inputs(self, frames: Frames) -> Tensor:
        return torch.tensor(frames, device=self._device).permute(0, 3, 1, 2) / 127.5 - 1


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
