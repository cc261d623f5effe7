"""Training clips for people who train in their own loop."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from jepagym.benchmarks.tracks.launch import open_track
from jepagym.core.errors import require, require_whole
from jepagym.core.presets import Settings
from jepagym.envs.splits import check_split
from jepagym.envs.world import MAX_HORIZON, FactorWorld, span


class WindowDataset(Dataset[Any]):
    """Item i is the first `length` frames of the split's episode i, drawn on demand: uint8 `[length, H, W, 3]`.

    `length` is two blocks by default. With `labels`, an item is `(frames, factors)`, and a model trained on them must
    declare `uses_labels`. `settings` takes the `world.*` keys of `--set`.
    """

    def __init__(
        self,
        track: Any,
        split: str = "train",
        *,
        episodes: int = 100_000,
        length: int | None = None,
        labels: bool = False,
        settings: Settings | None = None,
    ) -> None:
        self.world = open_track(track, settings or {}).world
        self.split, self.episodes, self.labels = check_split(split), episodes, labels
        self.length = self.world.context + self.world.block if length is None else length
        require_whole("episodes", episodes, 1, 2**31)
        require_whole("length", self.length, 1, MAX_HORIZON)
        require(not labels or isinstance(self.world, FactorWorld), f"{track} has no factors. Use labels=False.")

    def __len__(self) -> int:
        return self.episodes

    def __getitem__(self, index: int) -> Tensor | tuple[Tensor, Tensor]:
        episode = self.world.episodes(self.split, np.array([range(self.episodes)[index]]))
        frames = torch.from_numpy(self.world.clip(episode, 0, self.length)[0])
        if self.labels and isinstance(self.world, FactorWorld):
            events = self.world.events(episode, span(1, 0, self.length))
            return frames, torch.from_numpy(events[0, :, : len(self.world.factors)])
        return frames
