"""Four balls in fixed places. The default run has a third model, which shows the drift."""

from jepagym.benchmarks.tracks.sequences.presets import BALLS_PAPER, BALLS_QUICK, presets
from jepagym.benchmarks.tracks.sequences.sources import Builtin
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack
from jepagym.envs import BlinkingBall

# For a first result: the same models, trained only as long as this world's 20 frames need.
BRIEF = BALLS_QUICK | {"tokenizer.train.steps": 150, "world_model.train.steps": 600, "decoder.train.steps": 400}

TRACK = Builtin(
    SequenceTrack(
        name="blinking_ball",
        protocol="v1",
        world=BlinkingBall(),
        presets=presets(BALLS_QUICK, BALLS_PAPER, brief=BRIEF),
        default_models={"discrete_jepa": ("i2i",), "ijepa": ("r2r_concat", "r2r_plain")},
    )
)
