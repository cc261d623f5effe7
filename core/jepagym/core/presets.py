"""A preset is a list of changes to the papers' defaults, in the same dotted keys that `--set` takes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from jepagym.core.config import changed
from jepagym.core.errors import require, unknown

T = TypeVar("T")
Settings = Mapping[str, Any]


def pick_preset(track: str, presets: Mapping[str, Settings], name: str) -> Settings:
    if name not in presets:
        raise unknown(f"preset for {track}:", name, presets)
    return presets[name]


def resolve_settings(defaults: T, layers: Sequence[Settings], roles: Mapping[str, str], *chosen: str) -> T:
    """Apply the layers in order. `roles` maps a model's name to its section.

    A key may start with a name in place of the section, as in `ijepa.train.lr`. It then holds only if that name is
    `chosen`, and beats the section's own key in its layer.
    """
    changes: dict[str, Any] = {}
    for layer in layers:
        changes |= {key: value for key, value in layer.items() if key.partition(".")[0] not in roles}
        for key, value in layer.items():
            name, _, rest = key.partition(".")
            if name in roles and name in chosen:
                changes[f"{roles[name]}.{rest}"] = value
    return changed(defaults, changes)


def require_named_in_use(settings: Settings, roles: Mapping[str, str], in_use: list[str]) -> None:
    for name in {key.partition(".")[0] for key in settings} & roles.keys():
        require(name in in_use, f"--set {name}.* has no effect, since this run does not train {name}. Drop it.")


def section(prefix: str, **values: Any) -> dict[str, Any]:
    return {f"{prefix}.{key}": value for key, value in values.items()}
