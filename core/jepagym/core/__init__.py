"""What tokenizers and world models share: interfaces, configs, the training loop and checkpoints."""

__version__ = "0.1.0"

PRESETS = ("smoke", "brief", "quick", "suite", "full", "paper")
MAX_SEEDS = 32

# In the key of all stored work. Change it only if that work must be done again; a new release alone is no reason.
KEY_VERSION = "0.1.0"
