"""The tracks, by name. Listing them imports nothing heavy."""

TRACKS = {
    "blinking_ball": "jepagym.benchmarks.tracks.sequences.catalogue:BLINKING_BALL",
    "blinking_ball_hard": "jepagym.benchmarks.tracks.sequences.catalogue:BLINKING_BALL_HARD",
    "dancing_sprites": "jepagym.benchmarks.tracks.sequences.catalogue:DANCING_SPRITES",
}
PRESETS = ("smoke", "quick", "full", "paper")
