"""One config for all masked tokenizers, so that they get the same encoder and budget. Defaults are the papers'."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from jepagym.core.config import Share, added, config
from jepagym.core.training import TrainConfig
from jepagym.tokenizers.lifs import LIFSConfig
from jepagym.tokenizers.masking import MaskConfig
from jepagym.tokenizers.objectives import LossWeights
from jepagym.tokenizers.predictor import PredictorConfig
from jepagym.tokenizers.quantizers import QuantizerConfig
from jepagym.tokenizers.vit import EncoderConfig


@config
class SemanticConfig:
    slots: PositiveInt = 32  # semantic tokens in a frame
    dim: PositiveInt = 96  # of each semantic token
    batch_norm: bool = False  # normalise each slot and dimension before the quantizer
    anchor: NonNegativeFloat = 0.0  # attention bias of a semantic token, for each cell of distance from its place
    s2p_everywhere: bool = False  # semantic tokens predict the visible patches too
    p2s_weight: NonNegativeFloat = 1.0  # of the loss from patches to semantic tokens
    p2p_weight: NonNegativeFloat = 1.0  # of the loss from patches to hidden patches


@config
class NetworkConfig:
    name: str = "facebook/dinov2-small"  # a Hub ID, a timm name, or a saved model's folder
    side: PositiveInt = 224  # to which frames are resized
    components: PositiveInt | None = None  # keep this many principal components of a token
    frames: PositiveInt = 1_000_000  # the most distinct training frames that it encodes; later clips are left out


@config
class TokenizerConfig:
    RETIRED = {"distance": "l2"}

    encoder: EncoderConfig = EncoderConfig()
    predictor: PredictorConfig = PredictorConfig()
    masks: MaskConfig = MaskConfig()
    target_ema: tuple[Share, Share] = (0.996, 1.0)  # the target encoder's momentum, at the start and the end
    centre_targets: Literal["no", "position", "position_and_image"] = "no"  # means taken out of the patch targets
    train: TrainConfig = TrainConfig()
    # ijepa and lifs_jepa
    projector: NonNegativeInt = 0  # the hidden width of an MLP before the predictor; 0 for none
    error: Literal["mean", "squared_norm"] = added("mean")  # over a target block's numbers: their mean, or their sum
    weights: LossWeights = LossWeights()
    lifs: LIFSConfig = LIFSConfig()
    # discrete_jepa
    semantic: SemanticConfig = SemanticConfig()
    quantizer: QuantizerConfig = QuantizerConfig()
    # pretrained
    network: NetworkConfig = added(NetworkConfig())
