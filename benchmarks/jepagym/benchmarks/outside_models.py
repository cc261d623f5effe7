"""Pretrained image networks from timm or Transformers, by Hub ID, timm name or local folder."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import resolve_model_data_config
from torch import Tensor, nn

from jepagym.core.errors import InputError, require

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Network:
    """A network with the input that it expects."""

    module: Any
    side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    rebuild: Callable[[], nn.Module]  # the same architecture, initialised as its library does
    from_timm: bool

    def normalised(self, images: Tensor) -> Tensor:
        return (images - images.new_tensor(self.mean)[:, None, None]) / images.new_tensor(self.std)[:, None, None]

    def untrained(self) -> "Network":
        return replace(self, module=self.rebuild().eval())


def load_network(name: str) -> Network:
    """Code that a repository ships is never run."""
    folder = Path(name)
    if folder.is_dir():
        require((folder / "config.json").is_file(), f"{folder} has no config.json. Name a saved model's folder.")
        with _loading(name):
            from_timm = "architecture" in json.loads((folder / "config.json").read_bytes())
        return _from_timm(name, f"local-dir:{name}") if from_timm else _from_transformers(name)
    if name.startswith("timm/"):
        return _from_timm(name, f"hf-hub:{name}")
    if timm.is_model(name):
        return _from_timm(name, name)
    require(
        name.count("/") == 1,
        f"Unknown model {name!r}. Give a Hub ID (owner/name), a timm name, a folder that exists, or module:factory.",
    )
    return _from_transformers(name)


def in_order(module: Any, images: Tensor) -> dict[str, Tensor]:
    """Keywords that stop MAE from shuffling its tokens, which it does at every call, even when it masks none."""
    if module.config.model_type != "vit_mae":
        return {}
    patches = images[0, 0].numel() // module.config.patch_size**2
    return {"noise": torch.arange(patches, device=images.device, dtype=torch.float32).expand(len(images), -1)}


def _from_timm(name: str, source: str) -> Network:
    with _loading(name):
        module = timm.create_model(source, pretrained=True, num_classes=0).eval()
    data = resolve_model_data_config(module)
    rebuild = partial(timm.create_model, source, num_classes=0)
    return Network(module, data["input_size"][-1], data["mean"], data["std"], rebuild, from_timm=True)


def _from_transformers(name: str) -> Network:
    try:
        import transformers
    except ImportError:
        raise InputError(f"{name} needs Transformers. Install the extra: pip install '.[repair]' in a clone.") from None
    with _loading(name), _quiet(transformers.logging):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        require(hasattr(config, "num_channels"), f"{name} is a {config.model_type} model, not an image encoder or ViT.")
        if config.model_type == "vit_mae":
            config.mask_ratio = 0.0
        module, report = transformers.AutoModel.from_pretrained(
            name, config=config, trust_remote_code=False, output_loading_info=True, dtype=torch.float32
        )
        mean, std = _normalisation(transformers, name)
    # Transformers fills in missing weights at random, and only warns.
    missing = sorted(key for key in report["missing_keys"] if not key.startswith("pooler."))
    require(not missing, f"{name} lacks the weights {', '.join(missing[:4])}. Use a whole checkpoint.")
    side = 224 if config.model_type.startswith("dinov2") else getattr(config, "image_size", 224)  # it states 518
    return Network(module.eval(), side, mean, std, lambda: module.__class__(module.config), from_timm=False)


def _normalisation(transformers: Any, name: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if Path(name).is_dir() and not Path(name, "preprocessor_config.json").exists():
        raise InputError(
            f"{name} has no preprocessor_config.json, which gives its normalisation. Save its processor too."
        )
    settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
    return tuple(settings.get("image_mean", IMAGENET_MEAN)), tuple(settings.get("image_std", IMAGENET_STD))


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """Transformers lists every weight of a head that we don't use."""
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the Hub's client, timm and Transformers each have many errors of their own
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{name} can't be downloaded or loaded ({type(error).__name__}: {cause}). "
            "Check the name and the network, or download it elsewhere and name its folder."
        ) from error
