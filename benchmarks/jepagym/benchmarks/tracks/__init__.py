"""The tracks, by name. Each is an object with a method `run(request)`; listing them imports no torch."""

TRACKS = {
    "blinking_ball": "jepagym.benchmarks.tracks.sequences.catalogue:BLINKING_BALL",
    "blinking_ball_hard": "jepagym.benchmarks.tracks.sequences.catalogue:BLINKING_BALL_HARD",
    "dancing_sprites": "jepagym.benchmarks.tracks.sequences.catalogue:DANCING_SPRITES",
}
PRESETS = ("smoke", "quick", "full", "paper")
