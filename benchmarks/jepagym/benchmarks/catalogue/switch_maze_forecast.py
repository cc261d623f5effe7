"""From one frame of the switch maze and 1,000 logged actions, draw what happens."""

from dataclasses import dataclass

from jepagym.benchmarks.catalogue.planning import MAZE_PICTURE
from jepagym.benchmarks.models.tile_presets import for_tiles, presets
from jepagym.benchmarks.tasks.forecast.presets import for_suite
from jepagym.benchmarks.tasks.forecast.track import ForecastTrack
from jepagym.envs import SwitchMaze
from jepagym.envs.logged_play import ReadableRandomPlay

QUICK = for_tiles(SwitchMaze.frame_shape) | {"scoring.ceiling_steps": 100}


@dataclass(eq=False)  # so that it has a hash, by which its true events are kept
class MazePlay(ReadableRandomPlay):
    """A dataclass, whose fields would be the `world.*` settings. It has none."""

    def __init__(self) -> None:
        super().__init__(SwitchMaze())


TRACK = ForecastTrack(
    name="switch_maze_forecast",
    title="Maze forecast",
    summary="From one frame of a maze and 1,000 random actions, a model draws where the agent goes.",
    picture=MAZE_PICTURE,
    protocol="v1",
    world=MazePlay(),
    presets=presets(QUICK, suite=for_suite(MazePlay()) | {"data.frames": 12}),
    default_models={"discrete_jepa": ("conv",)},
)
