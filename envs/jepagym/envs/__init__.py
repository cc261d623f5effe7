"""The worlds, in NumPy alone. Importing this package registers their Gymnasium environments."""

from collections.abc import Callable

import gymnasium

from jepagym.envs.blinking_ball import BlinkingBall, BlinkingBallHard
from jepagym.envs.checks import check_world
from jepagym.envs.clutter import BlinkingBallClutter, BlinkingBallClutterHard
from jepagym.envs.dancing_sprites import DancingSprites
from jepagym.envs.periods import BlinkingBallPeriods
from jepagym.envs.world import DrawingWorld, FactorWorld, World

__all__ = [
    "BlinkingBall",
    "BlinkingBallClutter",
    "BlinkingBallClutterHard",
    "BlinkingBallHard",
    "BlinkingBallPeriods",
    "DancingSprites",
    "DrawingWorld",
    "FactorWorld",
    "World",
    "check_world",
    "register_world",
]

PROTOCOL = "v1"


def register_world(id: str, world: str | Callable[..., World]) -> None:
    """Register a world's class, function or `module:factory` for `gymnasium.make` and `make_vec`."""
    gymnasium.register(
        id,
        entry_point="jepagym.envs.gym_env:SequenceEnv",
        vector_entry_point="jepagym.envs.vector_env:SequenceVectorEnv",
        kwargs={"world": world},
    )


for _world in (
    BlinkingBall,
    BlinkingBallHard,
    DancingSprites,
    BlinkingBallClutter,
    BlinkingBallClutterHard,
    BlinkingBallPeriods,
):
    register_world(f"jepagym/{_world.__name__}-{PROTOCOL}", f"{__name__}:{_world.__name__}")
