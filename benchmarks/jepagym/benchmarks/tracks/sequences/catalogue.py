"""Our sequence tracks."""

from jepagym import envs
from jepagym.benchmarks.tracks.sequences import presets
from jepagym.benchmarks.tracks.sequences.outside import UserRecordings
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack

BLINKING_BALL = SequenceTrack("blinking_ball", envs.BlinkingBall(), presets.BALLS)
BLINKING_BALL_HARD = SequenceTrack("blinking_ball_hard", envs.BlinkingBallHard(), presets.HARD)
DANCING_SPRITES = SequenceTrack("dancing_sprites", envs.DancingSprites(), presets.SPRITES)
BLINKING_BALL_CLUTTER = SequenceTrack("blinking_ball_clutter", envs.BlinkingBallClutter(), presets.CLUTTER)
BLINKING_BALL_CLUTTER_HARD = SequenceTrack(
    "blinking_ball_clutter_hard", envs.BlinkingBallClutterHard(), presets.CLUTTER_HARD
)
BLINKING_BALL_PERIODS = SequenceTrack("blinking_ball_periods", envs.BlinkingBallPeriods(), presets.PERIODS)
SEQUENCES = UserRecordings()
