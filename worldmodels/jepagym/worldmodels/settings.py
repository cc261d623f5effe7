"""One config for all world models, so that they get the same backbone and budget. Defaults are the paper's."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from jepagym.core.config import Share, added, config
from jepagym.core.errors import require
from jepagym.core.training import TrainConfig


@config
class WorldModelConfig:
    layout: Literal["slot", "frame", "two_path"] = "slot"  # one token a slot, one a frame, or a path for each
    width: PositiveInt = 768  # of each token
    depth: PositiveInt = 2  # blocks
    heads: PositiveInt = 4  # attention heads
    mlp_ratio: PositiveFloat = 4.0  # a block's hidden width, over its width
    position_std: PositiveFloat = 0.02  # of the position embeddings at the start
    standardise: bool = False  # standardise vectors for each slot and dimension, and normalise their projection
    components: PositiveInt | None = None  # read, and regress, this many whitened principal components of a frame
    input_noise: NonNegativeFloat = 0.0  # std, on input vectors in training
    blend: Share = 0.0  # the most by which an input frame's vectors move towards another frame's, in training
    replace: Share = 0.0  # of input tokens, by another frame's, in training
    swap: Share = 0.0  # of input tokens, by their own slot's at another time, in training
    requantize: NonNegativeFloat = 0.0  # std of noise under which half the input indices are chosen again
    vary_corruption: bool = False  # scale all corruption by 0 to 2 for each clip, and leave one clip in four clean
    loss_slots: PositiveInt | None = None  # two_path and causal: train on this many slots of each clip
    steady_weight: PositiveFloat = 1.0  # of the loss on a slot that doesn't change within its clip
    temperature: NonNegativeFloat = added(1.0)  # causal: at which it samples; 0 takes the likeliest token
    cutoff: Share = added(0.15)  # causal: a token this much less likely than the likeliest is never drawn
    train: TrainConfig = TrainConfig()

    def __post_init__(self) -> None:
        require(self.width % self.heads == 0, "width must be a multiple of heads")
        require(self.components is None or self.standardise, "components needs standardise=true")
        require(self.components is None or self.layout != "two_path", "components leaves no slots for two_path")
        require(self.loss_slots is None or self.layout == "two_path", "loss_slots needs layout=two_path")
