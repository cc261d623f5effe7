"""The tracks, by name. Listing them imports nothing heavy."""

TRACKS = {
    "blinking_ball": "jepagym.benchmarks.tracks.sequences.catalogue:BLINKING_BALL",
    "blinking_ball_hard": "jepagym.benchmarks.tracks.sequences.catalogue:BLINKING_BALL_HARD",
    "dancing_sprites": "jepagym.benchmarks.tracks.sequences.catalogue:DANCING_SPRITES",
    "cifar10": "jepagym.benchmarks.tracks.pretraining.track:CIFAR10",
    "cifar100": "jepagym.benchmarks.tracks.pretraining.track:CIFAR100",
    "tiny_imagenet": "jepagym.benchmarks.tracks.pretraining.track:TINY_IMAGENET",
    "imagenet": "jepagym.benchmarks.tracks.pretraining.track:IMAGENET",
    "repair": "jepagym.benchmarks.tracks.repair.track:REPAIR",
}
PRESETS = ("smoke", "quick", "full", "paper")
