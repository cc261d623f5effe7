"""Discrete-JEPA: semantic tokens, quantized, trained by three predictions in latent space."""

import torch
from torch import Tensor, nn

from jepagym.core.config import departures
from jepagym.core.interfaces import Losses, Spec, Tokens
from jepagym.core.layers import learned_table, take
from jepagym.tokenizers.masked_jepa import MaskedJEPA
from jepagym.tokenizers.objectives import follow, frozen_copy
from jepagym.tokenizers.predictor import Predictor
from jepagym.tokenizers.quantizers import make_quantizer
from jepagym.tokenizers.semantic import SemanticHead
from jepagym.tokenizers.settings import TokenizerConfig
from jepagym.tokenizers.vit import anchors, cell_centres


class DiscreteJEPA(MaskedJEPA):
    s2p_bias: Tensor | None

    def __init__(self, spec: Spec, config: TokenizerConfig) -> None:
        semantic, width = config.semantic, config.encoder.width
        super().__init__(spec, config, semantic.slots, semantic.anchor)
        self.slots, self.dim, self.vocabulary = semantic.slots, semantic.dim, config.quantizer.codes
        self.head = SemanticHead(semantic, width)
        self.target_head = frozen_copy(self.head)  # with batch statistics of its own
        self.quantizer = make_quantizer(config.quantizer, self.dim)

        def slot_positions() -> Tensor:
            return learned_table(self.slots, config.predictor.width, std=0.5)

        self.s2p = Predictor(config.predictor, self.dim, width, slot_positions(), self.patch_positions())
        self.p2s = Predictor(config.predictor, width, self.dim, self.patch_positions(), slot_positions())
        self.p2p = Predictor(config.predictor, width, width, self.patch_positions(), self.patch_positions())
        distances = torch.cdist(cell_centres(self.grid), anchors(self.grid, self.slots)) if semantic.anchor else None
        self.register_buffer("s2p_bias", None if distances is None else -semantic.anchor * distances, persistent=False)

    def loss(self, frames: Tensor) -> Losses:
        settings = self.settings.semantic
        visible, hidden = self.masks(frames)
        target = self.target_encoder(frames)
        target_semantic = self.target_head(target[:, : self.slots])
        target_patches = self.patch_targets(target[:, self.slots :])

        context = self.encoder(frames, visible)
        semantic, patches = self.head(context[:, : self.slots]), context[:, self.slots :]
        with torch.autocast(frames.device.type, enabled=False):
            codes = self.quantizer(semantic)
        self._latest = torch.cat([semantic.detach(), target_semantic])

        wanted = _all_places(target_patches) if settings.s2p_everywhere else hidden
        s2p = self.s2p(codes.vectors, None, wanted, self.s2p_bias)
        p2s = self.p2s(patches, visible, _all_places(semantic))
        p2p = self.p2p(patches, visible, hidden)
        return {
            "s2p": self.distance(s2p, take(target_patches, wanted.flatten(1))),
            "p2s": settings.p2s_weight * self.distance(p2s, target_semantic),
            "p2p": settings.p2p_weight * self.distance(p2p, take(target_patches, hidden.flatten(1))),
            "quantizer": codes.penalty,
        }

    def encode(self, frames: Tensor) -> Tokens:
        indices = self.quantizer.nearest(self.target_head(self.target_encoder(frames)[:, : self.slots]))
        return Tokens(self.lookup(indices), indices)

    def lookup(self, indices: Tensor) -> Tensor:
        return self.quantizer.lookup(indices)

    def after_step(self, progress: float) -> None:
        super().after_step(progress)
        follow(self.target_head, self.head, self.settings.target_ema, progress)
        self.quantizer.update(self._latest, progress)

    def after_training(self, frames: Tensor) -> None:
        if self.settings.semantic.batch_norm or self.settings.quantizer.refit:
            semantic = torch.cat([self.target_encoder(part)[:, : self.slots] for part in frames.split(128)])
            self.target_head.calibrate(semantic)
            if self.settings.quantizer.refit:
                self.quantizer.refit(self.target_head(semantic))

    def own_schedules(self) -> list[tuple[list[nn.Parameter], float, float]]:
        settings = self.settings.quantizer
        learned = [parameter for parameter in self.quantizer.parameters() if parameter.requires_grad]
        return [(learned, settings.lr, settings.warmup)] if learned and settings.lr else []

    def departures(self) -> list[str]:
        names = ("batch_norm", "anchor", "s2p_everywhere", "p2s_weight", "p2p_weight")
        kind = self.settings.quantizer.kind
        quantizer = [f"quantizer={kind}"] * (kind != "soft") + departures(self.settings.quantizer, "refit")
        return super().departures() + departures(self.settings.semantic, *names) + quantizer


def _all_places(tokens: Tensor) -> Tensor:
    return torch.arange(tokens.shape[1], device=tokens.device).expand(len(tokens), 1, -1)
