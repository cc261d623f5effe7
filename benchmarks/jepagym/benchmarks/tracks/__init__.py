"""The tracks, by name. Listing them imports nothing heavy."""

TRACKS = {
    "blinking_ball": "jepagym.benchmarks.tracks.sequences.catalogue.blinking_ball:TRACK",
    "blinking_ball_hard": "jepagym.benchmarks.tracks.sequences.catalogue.blinking_ball_hard:TRACK",
    "dancing_sprites": "jepagym.benchmarks.tracks.sequences.catalogue.dancing_sprites:TRACK",
    "blinking_ball_clutter": "jepagym.benchmarks.tracks.sequences.catalogue.blinking_ball_clutter:TRACK",
    "blinking_ball_clutter_hard": "jepagym.benchmarks.tracks.sequences.catalogue.blinking_ball_clutter_hard:TRACK",
    "blinking_ball_periods": "jepagym.benchmarks.tracks.sequences.catalogue.blinking_ball_periods:TRACK",
    "blinking_ball_chance": "jepagym.benchmarks.tracks.sequences.catalogue.blinking_ball_chance:TRACK",
    "switch_maze_forecast": "jepagym.benchmarks.tracks.sequences.catalogue.switch_maze_forecast:TRACK",
    "sequences": "jepagym.benchmarks.tracks.sequences.sources:RECORDINGS",
    "switch_maze": "jepagym.benchmarks.tracks.planning.catalogue:SWITCH_MAZE",
    "switch_maze_hard": "jepagym.benchmarks.tracks.planning.catalogue:SWITCH_MAZE_HARD",
    "two_rooms": "jepagym.benchmarks.tracks.planning.catalogue:TWO_ROOMS",
    "cifar10": "jepagym.benchmarks.tracks.pretraining.track:CIFAR10",
    "cifar100": "jepagym.benchmarks.tracks.pretraining.track:CIFAR100",
    "tiny_imagenet": "jepagym.benchmarks.tracks.pretraining.track:TINY_IMAGENET",
    "imagenet": "jepagym.benchmarks.tracks.pretraining.track:IMAGENET",
    "repair": "jepagym.benchmarks.tracks.repair.track:REPAIR",
}
