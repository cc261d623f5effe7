"""The settings of the repair track that belong to no model."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from jepagym.core.config import config
from jepagym.core.training import TrainConfig

MaskKind = Literal["object", "rectangle", "background"]
Site = Literal["residual", "attention", "mlp"]
Masks = Annotated[tuple[MaskKind, ...], Field(min_length=1)]
Sites = Annotated[tuple[Site, ...], Field(min_length=1)]


@config
class AutoencoderConfig:
    expansion: PositiveInt = Field(8, description="features for each channel")
    kind: Literal["l1", "top_k"] = Field(
        "l1", description="sparse by a penalty, as in the paper, or by keeping the largest"
    )
    l1: NonNegativeFloat = Field(0.01, description="l1: the weight of sparsity")
    active: PositiveInt = Field(
        32, description="top_k: features for each token; also the principal components shown beside it"
    )
    noise: NonNegativeFloat = Field(0.0, description="std on its scaled inputs in training")
    train: TrainConfig = TrainConfig(steps=100_000, batch_size=256, optimizer="adam", weight_decay=0)

    def unused(self) -> list[str]:
        return ["l1"] if self.kind == "top_k" else []


@config
class FeatureConfig:
    images: int = Field(128, ge=4, description="at most; their activations are held in memory")
    top: PositiveInt = Field(500, description="selective features to ablate, or 8% of a small dictionary")
    controls: PositiveInt = Field(39, description="matched random sets; p is never below 1 / (1 + this)")
    further: NonNegativeInt = Field(
        0, description="images that are not studied, on which the autoencoder also trains, at most"
    )
    mirror: bool = Field(False, description="the autoencoder also trains on the mirror images")


@config
class RepairSettings:
    masks: Masks = Field(
        ("object", "rectangle", "background"), description="what is hidden; the first gives the headline scores"
    )
    sites: Sites = Field(
        ("residual", "attention", "mlp"), description="what is patched; the first gives the headline scores"
    )
    images: Annotated[int, Field(ge=2)] | None = Field(None, description="how many are studied; null for all")
    shuffle_tokens: bool = Field(False, description="MAE only: leave Transformers' token shuffle on, as a control")
    autoencoder: AutoencoderConfig = AutoencoderConfig()
    features: FeatureConfig = FeatureConfig()


@config
class TwinsSettings(RepairSettings):
    probe_scenes: int = Field(
        4096,
        ge=32,
        le=65_536,
        description="repair_twins: the probes are fitted on these; a quarter as many choose the layer",
    )

    def unused(self) -> list[str]:
        return ["shuffle_tokens"]
