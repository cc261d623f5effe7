"""Balls on a background that is new in every frame."""

from jepagym.benchmarks.tracks.sequences.presets import BALLS_QUICK, VARIED_PAPER, presets
from jepagym.benchmarks.tracks.sequences.sources import Builtin
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack
from jepagym.core.presets import section
from jepagym.envs import BlinkingBallClutter

QUICK = (
    BALLS_QUICK
    | section("data", episodes=4000, statistics_sample=2048)
    | section("tokenizer.quantizer", codes=64, refit_rounds=20)
    | section("tokenizer.train", steps=3000)  # with half as many, some seeds' tokens still follow the clutter
    | section("world_model", replace=0.05)
    | section("decoder", embed_indices=False, components=None)
    | {"scoring.ceiling_steps": 100}
)

TRACK = Builtin(
    SequenceTrack(
        name="blinking_ball_clutter",
        protocol="v1",
        world=BlinkingBallClutter(),
        presets=presets(QUICK, VARIED_PAPER),
    )
)
