"""Balls that move by chance. The default run sets a model that samples beside one that can't."""

from jepagym.benchmarks.scoring.judges import SameLaw
from jepagym.benchmarks.tracks.sequences.presets import BALLS_PAPER, COMMON, presets
from jepagym.benchmarks.tracks.sequences.sources import Builtin
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack
from jepagym.envs import BlinkingBallChance

TRACK = Builtin(
    SequenceTrack(
        name="blinking_ball_chance",
        protocol="v1",
        world=BlinkingBallChance(),
        judge=SameLaw(),
        presets=presets(COMMON, BALLS_PAPER),
        default_models={"discrete_jepa": ("causal", "i2i")},
    )
)
