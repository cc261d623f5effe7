"""One config for all masked tokenizers, so that they get the same encoder and budget. Defaults are the papers'."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from jepagym.core.config import Share, config
from jepagym.core.training import TrainConfig
from jepagym.tokenizers.lifs import LIFSConfig
from jepagym.tokenizers.masking import MaskConfig
from jepagym.tokenizers.objectives import LossWeights
from jepagym.tokenizers.predictor import PredictorConfig
from jepagym.tokenizers.quantizers import QuantizerConfig
from jepagym.tokenizers.vit import EncoderConfig


@config
class SemanticConfig:
    slots: PositiveInt = 32
    dim: PositiveInt = 96
    batch_norm: bool = False  # before the quantizer, for each slot and dimension
    anchor: NonNegativeFloat = 0.0  # attention bias of a semantic token, for each cell of distance from its place
    s2p_everywhere: bool = False  # predict visible patches too
    p2s_weight: NonNegativeFloat = 1.0
    p2p_weight: NonNegativeFloat = 1.0


@config
class TokenizerConfig:
    encoder: EncoderConfig = EncoderConfig()
    predictor: PredictorConfig = PredictorConfig()
    masks: MaskConfig = MaskConfig()
    target_ema: tuple[Share, Share] = (0.996, 1.0)  # at the start and the end of training
    centre_targets: Literal["no", "position", "position_and_image"] = "no"
    distance: Literal["l2", "smooth_l1"] = "l2"
    train: TrainConfig = TrainConfig()
    # ijepa and lifs_jepa
    projector: NonNegativeInt = 0  # its hidden width; 0 for none
    weights: LossWeights = LossWeights()
    lifs: LIFSConfig = LIFSConfig()
    # discrete_jepa
    semantic: SemanticConfig = SemanticConfig()
    quantizer: QuantizerConfig = QuantizerConfig()
