"""Two controls for Discrete-JEPA, with its encoder, slots and codes."""

from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from jepagym.core.distributed import averaged
from jepagym.core.interfaces import Losses, Spec
from jepagym.core.layers import learned_table
from jepagym.tokenizers.predictor import Predictor, all_places
from jepagym.tokenizers.quantizers import make_quantizer
from jepagym.tokenizers.semantic import SemanticHead, SemanticTokenizer, anchor_bias
from jepagym.tokenizers.settings import TokenizerConfig
from jepagym.tokenizers.vit import ViT, sincos


class Untrained(SemanticTokenizer):
    """The weights that Discrete-JEPA starts from, with only statistics and codes fitted. What does training add?"""

    def __init__(self, spec: Spec, config: TokenizerConfig) -> None:
        super().__init__()
        self.settings = replace(config, quantizer=replace(config.quantizer, refit=True))
        self.slots, self.dim, self.vocabulary = config.semantic.slots, config.semantic.dim, config.quantizer.codes
        self.encoder = ViT(config.encoder, config.encoder.grid(spec.frame_shape), self.slots, config.semantic.anchor)
        self.head = SemanticHead(config.semantic, config.encoder.width)
        self.quantizer = make_quantizer(config.quantizer, self.dim)

    @property
    def unused_settings(self) -> list[str]:
        of_prediction = ["masks", "target_ema", "semantic.s2p_everywhere", "semantic.p2s_weight", "semantic.p2p_weight"]
        of_training = [] if hasattr(self, "loss") else ["predictor", "centre_targets"]
        return super().unused_settings + of_prediction + of_training

    def output_path(self) -> tuple[ViT, SemanticHead]:
        return self.encoder, self.head

    def before_training(self, frames: Tensor) -> None:
        self.encoder.fit_whitening(frames)


class VQVAE(Untrained):
    """Trained to give the pixels back. Does latent prediction matter, or only discreteness?

    It has no `decode`, so that it is scored through the same decoder as the others.
    """

    bias: Tensor | None

    def __init__(self, spec: Spec, config: TokenizerConfig) -> None:
        super().__init__(spec, config)
        self.settings, grid, width = config, self.encoder.grid, config.predictor.width
        slots, pixels = learned_table(self.slots, width, std=0.5), 3 * config.encoder.patch**2
        self.painter = Predictor(config.predictor, self.dim, pixels, slots, sincos(grid, width))
        self.register_buffer("bias", anchor_bias(config.semantic, grid), persistent=False)

    def loss(self, frames: Tensor) -> Losses:
        semantic = self.head(self.encoder(frames)[:, : self.slots])
        codes = self.quantized(semantic)
        self._latest = semantic.detach()
        pixels = self.encoder.patches(frames)  # in the colours that the encoder sees
        if self.settings.centre_targets != "no":  # or the painter spends itself on what every frame shares
            pixels = pixels - averaged(pixels.mean(dim=0))
        painted = self.painter(codes.vectors, None, all_places(pixels), self.bias)
        # Scaled as Discrete-JEPA's targets are, so that the quantizer's penalty weighs the same.
        return {"pixels": F.mse_loss(painted, pixels / (pixels.std() + 1e-6)), self.penalty_name: codes.penalty}

    def after_step(self, progress: float) -> None:
        self.update_codes(self._latest, progress)
