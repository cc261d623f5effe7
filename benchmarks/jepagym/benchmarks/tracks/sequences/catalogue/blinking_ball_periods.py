"""Balls whose test periods training never shows."""

from jepagym.benchmarks.tracks.sequences.presets import BALLS_PAPER, BALLS_QUICK, SUITE, presets
from jepagym.benchmarks.tracks.sequences.sources import Builtin
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack
from jepagym.core.presets import section
from jepagym.envs import BlinkingBallPeriods

QUICK = (
    BALLS_QUICK
    | section("data", episodes=8000)
    | section("world_model", replace=0.05)
    | section("world_model.train", batch_size=32, weight_decay=0.3)
)

# About as many FLOPs as elsewhere, since clips are up to four times as long.
_BATCH_SIZES = {
    "world_model.train.batch_size": 8,
    "convlstm.train.batch_size": 3,
    "simvp.train.batch_size": 4,
    "flow.train.batch_size": 12,
}

TRACK = Builtin(
    SequenceTrack(
        name="blinking_ball_periods",
        protocol="v1",
        world=BlinkingBallPeriods(),
        presets=presets(QUICK, BALLS_PAPER, suite=SUITE | _BATCH_SIZES),
    )
)
