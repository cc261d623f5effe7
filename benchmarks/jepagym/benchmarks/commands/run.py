"""`jepagym run`."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any, Literal, Self, overload

from jepagym.benchmarks import migrations, workers
from jepagym.benchmarks.commands.available import available
from jepagym.benchmarks.config import OPTIONS, RunConfig, flag_of
from jepagym.benchmarks.store.recipe_file import names_code, read_recipe, recipe_text
from jepagym.benchmarks.store.run_folder import AnyPath, Run
from jepagym.core import files, recipes
from jepagym.core.errors import require, unknown
from jepagym.core.plugins import is_builtin_name
from jepagym.core.recipes import Setting, Use, listed
from jepagym.worldmodels import ALIASES


@dataclass(frozen=True)
class DryRun:
    settings: list[Setting]
    text: str  # as `config` reads it

    @classmethod
    def of(cls, config: RunConfig, uses: Sequence[Use]) -> Self:
        return cls(list(listed(uses)), recipe_text(config, uses))


@overload
def run(
    track: Any = None, *, config: AnyPath | None = None, dry_run: Literal[False] = False, **options: Any
) -> Run: ...
@overload
def run(
    track: Any = None, *, config: AnyPath | None = None, dry_run: Literal[True] | AnyPath, **options: Any
) -> DryRun: ...
def run(
    track: Any = None, *, config: AnyPath | None = None, dry_run: bool | AnyPath = False, **options: Any
) -> Run | DryRun:
    """Train and score on a track, and write the run's folder.

    The arguments are the command's flags, with `args` for `--arg` and `settings` for `--set`. `tokenizer`, `method`
    and the other models each take a name, `module:factory`, a factory, a live object, or a list of those. So does
    `track`, for one world. `seeds` is by default 0 alone, and 0, 1 and 2 for the study `comparison`. With more than one
    of `workers`, the calling script needs `if __name__ == "__main__":`.

    `config` is a file of options, over which the arguments win. `dry_run` gives the settings in the place of a run, and
    writes them to a new file if it is a path.
    """
    if config is not None:
        options = _over_file(Path(config), options | {"track": track})
        track = options.pop("track", None)
    require(track is not None, "Give --track, with a name from `jepagym list`, or a --config that has one.")
    asked = RunConfig.of(track, **options)
    _require_known_names(asked)
    if dry_run:
        return _dry_run(asked, None if dry_run is True else Path(dry_run))
    workers.preload(asked)
    from jepagym.benchmarks.runner import run_track  # only now, so that the workers import torch meanwhile

    return run_track(asked)


def _require_known_names(config: RunConfig) -> None:
    """Before torch is imported, so that a slip of the hand costs no wait."""
    known = available()
    known["world_models"] += ALIASES
    if is_builtin_name(config.track) and config.track not in known["tracks"]:
        raise unknown("track", config.track, known["tracks"])
    for role in ("tokenizer", "world_model", "method", "planner"):
        for given in filter(is_builtin_name, getattr(config, role)):
            if given not in ("all", *known[f"{role}s"]):
                raise unknown(role.replace("_", " "), given, [*known[f"{role}s"], "module:factory"])


def _dry_run(config: RunConfig, path: Path | None) -> DryRun:
    require(path is None or not path.exists(), f"{path} exists already. Delete it, or name another file.")
    uses = _uses(config)
    recipes.require_read(config.settings, uses)
    result = DryRun.of(config, uses)
    if path is not None:
        files.write(path, result.text)
    return result


def _uses(config: RunConfig) -> list[Use]:
    from jepagym.benchmarks.runner import open_task

    return open_task(config).uses()


def _over_file(path: Path, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Of the file's settings, those are kept that differ from its own preset. So another --preset still has effect."""
    flags = {name: value for name, value in flags.items() if value not in (None, (), [])}
    stored = read_recipe(path)
    for name, value in list(stored.items()):
        if names_code(name, value):
            named = " ".join(value) if isinstance(value, list) else value
            require(name in flags, f"{path} names code, which is never imported unasked. Add {flag_of(name)} {named}.")
            stored[name] = flags[name]
    stored["args"] = stored.get("args", {}) | dict(flags.pop("args", {}))
    settings = stored.pop("settings", {})
    newer = dict(flags.pop("settings", {}))
    if settings and (track := stored.get("track", flags.get("track"))) is not None:
        of_world = {key: value for key, value in settings.items() if key.startswith("world.")}
        options = {name: value for name, value in (flags | stored).items() if name != "track"}
        uses = _uses(RunConfig.of(track, **options, settings=of_world))
        preset = {setting.key: setting.value for setting in listed(uses)}
        beaten = {f"{use.model}.{key}" for use in uses for key in use.values() if f"{use.section}.{key}" in newer}
        settings = {
            key: value for key, value in settings.items() if key not in beaten and preset.get(key, MISSING) != value
        }
        retired = [key for key in settings if key.partition(".")[2] in migrations.RETIRED_SETTINGS]
        if retired:
            for key in recipes.unread(retired, _uses(RunConfig.of(track, **options, settings=settings))):
                del settings[key]
    return stored | flags | {"settings": settings | newer}


def _signature() -> inspect.Signature:
    """With every option by name, for `help` and for completion in a notebook."""
    *named, _ = inspect.signature(run).parameters.values()
    options = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default or None)
        for name, option in OPTIONS.items()
    ]
    return inspect.Signature([*named, *options])


vars(run)["__signature__"] = _signature()
