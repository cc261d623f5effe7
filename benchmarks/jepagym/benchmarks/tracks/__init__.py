"""The tracks, by name. Listing them imports nothing heavy."""

from jepagym.tokenizers import CONTROLS, TOKENIZERS

TRACKS = {
    "blinking_ball": "jepagym.benchmarks.tracks.sequences.catalogue:BLINKING_BALL",
    "blinking_ball_hard": "jepagym.benchmarks.tracks.sequences.catalogue:BLINKING_BALL_HARD",
    "dancing_sprites": "jepagym.benchmarks.tracks.sequences.catalogue:DANCING_SPRITES",
    "blinking_ball_clutter": "jepagym.benchmarks.tracks.sequences.catalogue:BLINKING_BALL_CLUTTER",
    "blinking_ball_clutter_hard": "jepagym.benchmarks.tracks.sequences.catalogue:BLINKING_BALL_CLUTTER_HARD",
    "blinking_ball_periods": "jepagym.benchmarks.tracks.sequences.catalogue:BLINKING_BALL_PERIODS",
    "sequences": "jepagym.benchmarks.tracks.sequences.catalogue:SEQUENCES",
    "cifar10": "jepagym.benchmarks.tracks.pretraining.track:CIFAR10",
    "cifar100": "jepagym.benchmarks.tracks.pretraining.track:CIFAR100",
    "tiny_imagenet": "jepagym.benchmarks.tracks.pretraining.track:TINY_IMAGENET",
    "imagenet": "jepagym.benchmarks.tracks.pretraining.track:IMAGENET",
    "repair": "jepagym.benchmarks.tracks.repair.track:REPAIR",
}
SEQUENCE_TOKENIZERS = (
    TOKENIZERS | CONTROLS | {"true_factors": "jepagym.benchmarks.tracks.sequences.true_factors:TrueFactors"}
)
