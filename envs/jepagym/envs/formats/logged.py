"""Writing an episode with its logged actions: `actions[t]` leads from frame t to frame t + 1."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepagym.core.csv_text import csv_text
from jepagym.core.files import atomic
from jepagym.envs.formats.pngs import write_pngs
from jepagym.envs.world import Frames

Columns = Mapping[str, NDArray[Any]]


def write_logged_npz(stem: Path, frames: Frames, factors: Columns, actions: NDArray[Any]) -> None:
    arrays: dict[str, Any] = {"factors": np.stack([*factors.values()], axis=1)} if factors else {}
    with atomic(stem.with_suffix(".npz")) as draft:
        np.savez_compressed(draft, frames=frames, actions=actions, **arrays)


def write_logged_pngs(stem: Path, frames: Frames, factors: Columns, actions: NDArray[Any]) -> None:
    header = ["action"] if actions.ndim == 1 else [f"action_{column}" for column in range(actions.shape[1])]
    with atomic(stem) as draft:
        write_pngs(draft, frames, factors)
        (draft / "actions.csv").write_text(csv_text([header, *actions.reshape(len(actions), -1).tolist()]))
