"""Balls whose test periods training never shows."""

from jepagym.benchmarks.tasks.forecast.presets import BALLS_PAPER, BALLS_QUICK, for_suite, presets
from jepagym.benchmarks.tasks.forecast.track import ForecastTrack
from jepagym.core.presets import section
from jepagym.envs import BlinkingBallPeriods

QUICK = (
    BALLS_QUICK
    | section("data", episodes=8000)
    | section("world_model", replace=0.05)
    | section("world_model.train", batch_size=32, weight_decay=0.3)
)

TRACK = ForecastTrack(
    name="blinking_ball_periods",
    title="Unseen periods",
    summary="The colours repeat every 5 or 7 steps in the test, and never so in training. A model sees 24 "
    "frames, and must have learned how to continue a cycle, not the cycles that it saw.",
    protocol="v1",
    citations=("baek2025discrete",),
    world=BlinkingBallPeriods(),
    presets=presets(QUICK, BALLS_PAPER, suite=for_suite(BlinkingBallPeriods())),
)
