"""The `world.*` settings of the track `sequences`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from jepagym.core.config import config
from jepagym.envs.checks import MAX_CONTEXT
from jepagym.envs.world import MAX_SIDE

Side = Annotated[int, Field(ge=4, le=MAX_SIDE)]


@config
class RecordingSettings:
    context: Annotated[int, Field(ge=1, le=MAX_CONTEXT, strict=True)] = 6  # frames that a model is shown
    camera: str | None = None  # which images to read, where a file has several kinds
    layout: Literal["time_first", "episode_first"] | None = None  # of an array that holds many episodes
    stride: PositiveInt = 1  # keep one frame in this many; the actions between two are joined
    size: Side | tuple[Side, Side] | None = None  # resize to this side, or to [height, width]
    actions: bool | None = None  # whether to use them; null is yes, but for arrays and PNG folders of your own
    shortest: NonNegativeInt = 0  # leave out episodes with fewer frames than this
    lengths: Literal["shortest", "own"] = "shortest"  # score all as far as the shortest goes, or each to its own end
    seed: NonNegativeInt = 0  # of the split, for data that has none
    mixed: bool = False  # read every format in a folder, even where it has arrays or PNG folders

    @property
    def frame_size(self) -> tuple[int, int] | None:
        return (self.size, self.size) if isinstance(self.size, int) else self.size

    def kept(self, frames: int) -> int:
        return -(-frames // self.stride)
