"""Everything that `--set` can change on a sequence track."""

from typing import Annotated, Literal

from pydantic import Field

from jepagym.benchmarks.tracks import SEQUENCE_TOKENIZERS
from jepagym.core.config import config
from jepagym.tokenizers.settings import TokenizerConfig
from jepagym.worldmodels import WORLD_MODELS
from jepagym.worldmodels.pixel_decoder import DecoderConfig
from jepagym.worldmodels.probe import ProbeConfig
from jepagym.worldmodels.settings import WorldModelConfig

ROLES = dict.fromkeys(SEQUENCE_TOKENIZERS, "tokenizer") | dict.fromkeys(WORLD_MODELS, "world_model")


@config
class DataConfig:
    episodes: Annotated[int, Field(ge=2, le=1_000_000)] = 16_384  # training clips, of two blocks each
    statistics_sample: Annotated[int, Field(ge=2, le=65_536)] = 512  # frames or clips on which statistics are fitted


@config
class ScoringConfig:
    lpips: Literal["windows", "every_step", "off"] = "windows"
    ceiling_steps: Annotated[int, Field(ge=1)] | None = None  # by default the horizon, which is slow if no frame recurs


@config
class Recipe:
    data: DataConfig = DataConfig()
    tokenizer: TokenizerConfig = TokenizerConfig()
    world_model: WorldModelConfig = WorldModelConfig()
    decoder: DecoderConfig = DecoderConfig()
    probe: ProbeConfig = ProbeConfig()
    scoring: ScoringConfig = ScoringConfig()
