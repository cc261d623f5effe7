"""The rule of forecaster.py through files, with NumPy alone: `python predict_files.py CONTEXTS PREDICTIONS`."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

contexts, predictions = map(Path, sys.argv[1:])
horizon = json.loads((contexts / "manifest.json").read_text())["horizon"]
predictions.mkdir()
shutil.copy(contexts / "manifest.json", predictions)  # so that `score` knows which episodes these are
for path in sorted(contexts.glob("episode_*.npz")):
    context = np.load(path)["frames"]
    np.savez_compressed(predictions / path.name, frames=context[np.arange(horizon) % 4 - 4])
