"""The worlds, in NumPy alone. Importing this package registers their Gymnasium environments."""

import gymnasium

from jepagym.envs.blinking_ball import BlinkingBall, BlinkingBallHard
from jepagym.envs.dancing_sprites import DancingSprites

__all__ = ["BlinkingBall", "BlinkingBallHard", "DancingSprites"]

PROTOCOL = "v1"

for _world in (BlinkingBall, BlinkingBallHard, DancingSprites):
    gymnasium.register(
        f"jepagym/{_world.__name__}-{PROTOCOL}",
        entry_point="jepagym.envs.gym_env:SequenceEnv",
        vector_entry_point="jepagym.envs.vector_env:SequenceVectorEnv",
        kwargs={"world": f"{__name__}:{_world.__name__}"},
    )
