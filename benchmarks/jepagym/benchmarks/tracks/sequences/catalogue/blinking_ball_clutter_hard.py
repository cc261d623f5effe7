"""Smaller balls, on clutter as bright as they are."""

from jepagym.benchmarks.tracks.sequences.catalogue import blinking_ball_clutter
from jepagym.benchmarks.tracks.sequences.presets import VARIED_PAPER, presets
from jepagym.benchmarks.tracks.sequences.sources import Builtin
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack
from jepagym.core.presets import section
from jepagym.envs import BlinkingBallClutterHard

# Under bright clutter the leading principal components are clutter, and the balls' colours come far later.
QUICK = (
    blinking_ball_clutter.QUICK
    | section("r2r_concat", components=200, input_noise=0.1, blend=0.1)
    | section("r2r_concat.train", lr=1.5e-2, weight_decay=0.3)
    | section("decoder", components=160)
)

TRACK = Builtin(
    SequenceTrack(
        name="blinking_ball_clutter_hard",
        protocol="v1",
        world=BlinkingBallClutterHard(),
        presets=presets(QUICK, VARIED_PAPER),
    )
)
