"""One small adapter for each library. Each meets `jepagym.core.interfaces.ViTAdapter`."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from jepagym.benchmarks.outside_models import Network, in_order
from jepagym.core.errors import InputError, require
from jepagym.tokenizers.vit import ViT

# Those of the tokens, and then those that follow pooling.
FINAL_NORMS = ("layernorm", "norm", "post_layernorm", "vision_model.post_layernorm", "pooler.layernorm", "fc_norm")


class TimmAdapter:
    def __init__(self, network: Network, name: str) -> None:
        self.network, self.name, self.model = network, name, network.module
        if not all(hasattr(self.model, part) for part in ("blocks", "patch_embed", "num_prefix_tokens", "norm")):
            raise _not_a_vit(name, self.model)
        self.side, self.mean, self.patch = network.side, network.fill, self.model.patch_embed.patch_size[0]
        self.blocks, self.norm = list(self.model.blocks), _final_norm(self.model)
        self.attention, self.mlp = _parts(self.blocks, "attn"), _parts(self.blocks, "mlp")

    def forward(self, images: Tensor) -> None:
        self.model.forward_features(self.network.normalised(images))

    def untrained(self) -> "TimmAdapter":
        return TimmAdapter(self.network.untrained(), self.name)


class TransformersAdapter:
    def __init__(self, network: Network, name: str, shuffle: bool = False) -> None:
        self.network, self.name, self.shuffle, self.model = network, name, shuffle, network.module
        config = self.model.config
        # The blocks' name differs by model and release, so they are found as the one list that is as long as the depth.
        depth = getattr(config, "num_hidden_layers", None)
        lists = [each for each in self.model.modules() if isinstance(each, nn.ModuleList) and len(each) == depth]
        if len(lists) != 1 or not _norms(self.model) or not isinstance(getattr(config, "patch_size", None), int):
            raise _not_a_vit(name, self.model)
        self.side, self.mean, self.patch = network.side, network.fill, config.patch_size
        self.blocks, self.norm = list(lists[0]), _final_norm(self.model)
        self.attention = _parts(self.blocks, "attention") or _parts(self.blocks, "self_attn")
        self.mlp = _parts(self.blocks, "mlp")
        if not self.mlp:  # older releases split it in two, and add the residual after the second half's `dense`
            self.mlp = _parts(_parts(self.blocks, "output"), "dense")

    def forward(self, images: Tensor) -> None:
        self.model(self.network.normalised(images), **({} if self.shuffle else in_order(self.model, images)))

    def untrained(self) -> "TransformersAdapter":
        return TransformersAdapter(self.network.untrained(), self.name, self.shuffle)


class OwnAdapter:
    mean = (0.5, 0.5, 0.5)  # ours have no normalisation, and black is the worlds' background

    def __init__(self, model: ViT) -> None:
        require(model.grid[0] == model.grid[1], "The repair track needs a tokenizer of square frames.")
        self.model, self.patch, self.norm = model.eval(), model.settings.patch, model.norm
        self.side, self.blocks = model.grid[0] * self.patch, list(model.blocks)
        self.attention, self.mlp = _parts(self.blocks, "attn"), _parts(self.blocks, "mlp")

    def forward(self, images: Tensor) -> None:
        self.model(images)

    def untrained(self) -> "OwnAdapter":
        return OwnAdapter(ViT(self.model.settings, self.model.grid, self.model.slots, self.model.anchor))


def _parts(blocks: list[Any], name: str) -> list[nn.Module]:
    return [getattr(block, name) for block in blocks if hasattr(block, name)]


def _norms(model: nn.Module) -> list[nn.Module]:
    modules = dict(model.named_modules())
    return [modules[name] for name in FINAL_NORMS if name in modules]


def _final_norm(model: nn.Module) -> Callable[[Tensor], Tensor]:
    """A model that normalises only after pooling lends its tokens that norm. With none at all they get a plain one."""
    trained = (norm for norm in _norms(model) if not isinstance(norm, nn.Identity))
    return next(trained, lambda tokens: F.layer_norm(tokens, tokens.shape[-1:]))


def _not_a_vit(name: str, model: nn.Module) -> InputError:
    return InputError(
        f"{name} is a {type(model).__name__}, not a plain ViT with one stack of blocks. "
        "Name a ViT, or bring an adapter as module:factory."
    )
