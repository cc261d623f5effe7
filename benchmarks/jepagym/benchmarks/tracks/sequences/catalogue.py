"""Our sequence tracks."""

from jepagym.benchmarks.tracks.sequences import presets
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack
from jepagym.envs import BlinkingBall, BlinkingBallHard, DancingSprites

BLINKING_BALL = SequenceTrack("blinking_ball", BlinkingBall(), presets.BALLS)
BLINKING_BALL_HARD = SequenceTrack("blinking_ball_hard", BlinkingBallHard(), presets.HARD)
DANCING_SPRITES = SequenceTrack("dancing_sprites", DancingSprites(), presets.SPRITES)
