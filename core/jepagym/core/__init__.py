"""What tokenizers and world models share: interfaces, configs, the training loop and checkpoints."""

__version__ = "0.1.0"

PRESETS = ("smoke", "brief", "quick", "draft", "suite", "full", "paper")
MAX_SEEDS = 32
