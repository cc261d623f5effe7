"""From one frame of the switch maze and 1,000 logged actions, draw what happens."""

from dataclasses import dataclass

from jepagym.benchmarks.contenders.tile_presets import for_tiles, presets
from jepagym.benchmarks.tracks.sequences.sources import Builtin
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack
from jepagym.envs import SwitchMaze
from jepagym.envs.logged_play import ReadableRandomPlay


@dataclass
class MazePlay(ReadableRandomPlay):
    """A dataclass, whose fields would be the `world.*` settings. It has none."""

    def __init__(self) -> None:
        super().__init__(SwitchMaze())


TRACK = Builtin(
    SequenceTrack(
        name="switch_maze_forecast",
        protocol="v1",
        world=MazePlay(),
        presets=presets(for_tiles(SwitchMaze.frame_shape) | {"scoring.ceiling_steps": 100}),
        default_models={"discrete_jepa": ("conv",)},
    )
)
