"""The sequence tracks: tokenize, roll out, decode, score."""
