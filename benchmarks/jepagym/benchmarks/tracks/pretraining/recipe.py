"""Everything that `--set` can change on an image track."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from jepagym.core.config import config
from jepagym.tokenizers import TOKENIZERS, TWO_VIEW
from jepagym.tokenizers.augment import AugmentConfig
from jepagym.tokenizers.settings import TokenizerConfig
from jepagym.tokenizers.two_view import TwoViewConfig

METHODS = TWO_VIEW | TOKENIZERS
ROLES = dict.fromkeys(TWO_VIEW, "two_view") | dict.fromkeys(TOKENIZERS, "tokenizer")

Side = Annotated[int, Field(ge=8, le=1024)]
Penalties = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]


@config
class DataConfig:
    side: Side = 64  # px, of what the encoder sees
    file_side: Side = 64  # of the square that is cut from a file, before any crop
    workers: NonNegativeInt = 2  # processes that decode files
    limit: Annotated[int, Field(ge=4)] | None = None  # use a fixed sample of this many images of each split
    epochs: PositiveFloat | None = None  # if set, it replaces train.steps


@config
class ViewsConfig:
    context: AugmentConfig = AugmentConfig()  # the two-view methods' views
    target: AugmentConfig = AugmentConfig()
    sides: tuple[Side, Side] | None = None  # of those two, if not data.side. Smaller views cost less
    masked: AugmentConfig = AugmentConfig(crop_area=(0.3, 1.0), flip=0, jitter=0, grey=0)


@config
class EvaluationConfig:
    epochs: PositiveInt = 20  # of the linear probe
    penalties: Penalties = (1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 1)  # on its weights; held-out images choose one
    neighbours: PositiveInt = 20  # that vote in the k-NN probe
    pixel_side: Side = 32  # px, of the row `pixels`


@config
class StudyConfig:
    maps: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (2, 4, 6, 8)  # the ablation's values of K
    depths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (1, 2, 3, 4)  # the ablation's values of L
    random_steps: PositiveInt = 100  # of the smoke test


@config
class Recipe:
    data: DataConfig = DataConfig()
    views: ViewsConfig = ViewsConfig()
    two_view: TwoViewConfig = TwoViewConfig()
    tokenizer: TokenizerConfig = TokenizerConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    study: StudyConfig = StudyConfig()
