"""A run's recipe: its settings, each with its help and the paper's value."""

import dataclasses
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from jepagym.core.config import as_dict, flatten
from jepagym.core.errors import InputError
from jepagym.core.plugins import Plugin
from jepagym.core.presets import Settings, resolve_settings, under


@dataclass(frozen=True)
class Use:
    """One section of a recipe, as one model uses it."""

    section: str
    settings: Any
    paper: Any = None  # the same section under the preset `paper`, if there is one
    model: str | None = None  # the built-in name that a key may start with, in the section's place
    unused: Collection[str] = ()  # keys, or groups of them, that this model never reads
    hooks: str = ""  # for a user's model, a line that says which of the optional hooks it has

    def values(self) -> dict[str, Any]:
        prefixes = tuple(f"{name}." for name in (*self.unused, *_switched_off(self.settings)))
        return {key: value for key, value in _flat(self.settings).items() if not f"{key}.".startswith(prefixes)}

    def departures(self) -> list[str]:
        """Where it differs from the paper, each as `--set` takes it."""
        paper = _flat(self.settings if self.paper is None else self.paper)
        return [
            as_flag(_joined(self.section, key), value) for key, value in self.values().items() if value != paper[key]
        ]


@dataclass(frozen=True)
class Recipe:
    """What gives each of a run's models its config."""

    preset: Settings
    settings: Settings = field(default_factory=dict)  # from `--set`, which beat the preset
    paper: Settings | None = None  # the preset `paper`, if the track has one
    name: str | None = None  # the preset's, under which a built-in model may have `recipes` of its own

    def use(self, defaults: Any, section: str = "") -> Use:
        """For a config that belongs to no one model."""
        paper = None if self.paper is None else resolve_settings(defaults, [self.paper], section)
        return Use(section, resolve_settings(defaults, [self.preset, self.settings], section), paper)

    def use_by(self, plugin: Plugin, defaults: Any, section: str | None = None, after: str | None = None) -> Use:
        """`defaults` are for a model with no config of its own.

        `after` names the tokenizer before a world model, since a key may start with both, as `ijepa.gru.width` does.
        """
        section = section or plugin.role
        if plugin.config_class is not None:
            defaults = plugin.config_class()
        if not plugin.builtin:
            return self.use(defaults, section)
        names = [plugin.name]
        if after is not None and under(f"{after}.{plugin.name}", {**self.preset, **self.settings}):
            names.append(f"{after}.{plugin.name}")
        recipes = getattr(plugin.factory, "recipes", {})
        from_model = flatten(recipes.get(self.name, {}), f"{plugin.name}.")
        settings = resolve_settings(defaults, [self.preset, from_model, self.settings], section, *names)
        paper = None if self.paper is None else resolve_settings(defaults, [self.paper], section, *names)
        return Use(section, settings, paper, names[-1])


@dataclass(frozen=True)
class Setting:
    key: str  # it starts with a model's name where the models of a section differ
    value: Any
    help: str
    paper: str | None  # the paper's value as text, if that is another


def listed(uses: Sequence[Use]) -> Iterator[Setting]:
    found: dict[str, dict[str, Setting]] = {}
    for use in sorted(uses, key=lambda use: [other.section for other in uses].index(use.section)):
        paper = _flat(use.settings if use.paper is None else use.paper)
        helps = _help(use.settings)
        for key, value in use.values().items():
            own_key = _joined(use.model or use.section, key)
            section_key = _joined(use.section, key)
            other = None if paper[key] == value else as_text(paper[key])
            found.setdefault(section_key, {})[own_key] = Setting(own_key, value, helps.get(key, ""), other)
    for section_key, settings in found.items():
        first, *others = settings.values()
        if all((other.value, other.paper) == (first.value, first.paper) for other in others):
            yield dataclasses.replace(first, key=section_key)
        else:
            yield from settings.values()


def unread(keys: Iterable[str], uses: Sequence[Use]) -> list[str]:
    """The keys of `--set` that none of the chosen models reads. A world checks its own."""
    read = set()
    for use in uses:
        prefixes = [use.section, *([use.model, use.model.rpartition(".")[2]] if use.model else [])]
        read |= {_joined(prefix, key) for prefix in prefixes for key in use.values()}
    return [key for key in keys if key not in read and not key.startswith("world.")]


def require_read(settings: Mapping[str, Any], uses: Sequence[Use]) -> None:
    known = list(dict.fromkeys(_joined(use.section, key) for use in uses for key in use.values()))
    for key in unread(settings, uses):
        namesakes = [other for other in known if other.partition(".")[2] == key.partition(".")[2] != ""]
        meant = namesakes or get_close_matches(key, known, n=1)
        hint = f"Did you mean {' or '.join(map(repr, meant))}?" if meant else "Drop it."
        raise InputError(f"--set {key} has no effect, since no model of this run reads it. {hint}")


def as_text(value: Any) -> str:
    """As the command line reads it."""
    is_word = isinstance(value, str) and value.isidentifier() and value.lower() not in ("true", "false", "null", "none")
    return value if is_word else json.dumps(value, separators=(",", ":"), default=repr)


def as_flag(key: str, value: Any) -> str:
    return f"{key}={as_text(value)}"


def _switched_off(settings: Any) -> list[str]:
    """The keys that a config's own values leave without effect, as its method `unused` and its sections' give them."""
    keys = list(settings.unused()) if hasattr(settings, "unused") else []
    for name, value in vars(settings).items():
        if dataclasses.is_dataclass(value):
            keys += [f"{name}.{key}" for key in _switched_off(value)]
    return keys


def _joined(section: str, key: str) -> str:
    return f"{section}.{key}" if section else key


def _flat(settings: Any) -> dict[str, Any]:
    return flatten(as_dict(settings))


def _help(settings: Any) -> dict[str, str]:
    """Each field's description, which a config that overrides a default inherits."""
    helps: dict[str, str] = {}
    for kind in reversed(type(settings).__mro__):
        described = getattr(kind, "__pydantic_fields__", {})
        helps |= {name: info.description for name, info in described.items() if info.description}
    for name, value in vars(settings).items():
        if dataclasses.is_dataclass(value):
            helps |= {f"{name}.{key}": text for key, text in _help(value).items()}
    return helps
