"""What `run` was asked to do."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from jepagym.core import MAX_SEEDS, PRESETS
from jepagym.core.errors import require, require_whole, unknown
from jepagym.core.plugins import is_live


@dataclass(frozen=True)
class Request:
    preset: str = "quick"
    tokenizer: Sequence[Any] = ()
    world_model: Sequence[Any] = ()
    model: Sequence[Any] = ()
    agent: Sequence[Any] = ()
    args: Mapping[str, Any] = field(default_factory=dict)
    study: str | None = None
    split: str = "test"
    seeds: Sequence[int] = ()
    episodes: int | None = None
    horizon: int | None = None
    batch_size: int | None = None
    data: Path | None = None
    lpips_weights: Path | None = None
    device: str = "auto"
    settings: Mapping[str, Any] = field(default_factory=dict)
    reuse_plugins: bool = False
    tensorboard: bool = False
    out: Path | None = None
    shared_stages: Path | None = None  # where the jobs of a sweep leave trained stages for each other
    live_track: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise unknown("preset", self.preset, PRESETS)
        if self.split not in ("val", "test"):
            raise unknown("split", self.split, ["val", "test"])
        require(len(self.seeds) <= MAX_SEEDS, f"Give at most {MAX_SEEDS} seeds.")
        for seed in self.seeds:
            require_whole("A seed", seed, 0, 2**32 - 1)
        require(len(set(self.seeds)) == len(self.seeds), "A seed is repeated, and would count twice. Give each once.")
        if self.batch_size is not None:
            require_whole("--batch-size", self.batch_size, 1, 65_536)

    @classmethod
    def of(cls, **options: Any) -> "Request":
        """From the arguments of `run`, which also take one model for a list, text for a path, and None for nothing."""
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        for name in given.keys() & {"tokenizer", "world_model", "model", "agent"}:
            given[name] = list(given[name]) if isinstance(given[name], list | tuple) else [given[name]]
        for name in given.keys() & {"data", "lpips_weights", "out"}:
            given[name] = Path(given[name])
        given["seeds"] = list(given.get("seeds", ()))
        return cls(**given)

    @property
    def models(self) -> list[Any]:
        """Everything that is named to be trained or scored."""
        return [*self.tokenizer, *self.world_model, *self.model, *self.agent]

    @property
    def has_live_objects(self) -> bool:
        try:
            json.dumps([self.args, self.settings])
        except TypeError:
            return True
        return self.live_track or any(map(is_live, self.models))

    def seeds_or(self, count: int = 1) -> list[int]:
        return [int(seed) for seed in self.seeds or range(count)]  # NumPy's integers would hash to other streams

    def refuse(self, track: str, *names: str) -> None:
        """Flags that a track has no use for are errors, not silently ignored."""
        for option in fields(self):
            given = getattr(self, option.name) not in (None, (), [])
            flag = "--" + option.name.replace("_", "-")
            require(not (given and option.name in names), f"{flag} doesn't apply to the track {track}. Leave it out.")


def optional_path(path: str | os.PathLike[str] | None) -> Path | None:
    return None if path is None else Path(path)
