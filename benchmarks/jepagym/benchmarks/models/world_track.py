"""What the tracks that have a world share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jepagym.benchmarks.track import Track
from jepagym.core.errors import unknown
from jepagym.core.presets import Settings
from jepagym.envs.world import World


@dataclass(frozen=True, kw_only=True)
class WorldTrack(Track):
    world: World  # from which models learn
    default_models: Mapping[str, tuple[str, ...]] = field(  # for each tokenizer, its world models
        default_factory=lambda: {"discrete_jepa": ("i2i",), "ijepa": ("r2r_concat",)}
    )
    changes: Mapping[str, Any] = field(default_factory=dict)  # `world.*` settings off their defaults
    is_users: bool = False  # a world or recordings that the user brought
    origin: str | None = None  # for a user's world, the checksum of its code and constants


def world_keywords(settings: Settings, defaults: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `world.*` settings as keywords for the world, and those of them that are off their defaults."""
    keywords = {
        key.removeprefix("world."): value for key, value in sorted(settings.items()) if key.startswith("world.")
    }
    for name in keywords.keys() - defaults.keys():
        raise unknown("--set key", f"world.{name}", (f"world.{known}" for known in defaults))
    changes = {name: _as_json(value) for name, value in keywords.items()}
    return keywords, {f"world.{name}": value for name, value in changes.items() if value != _as_json(defaults[name])}


def _as_json(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
