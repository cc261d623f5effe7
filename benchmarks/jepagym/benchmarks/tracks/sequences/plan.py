"""From a request to what will be built: names resolved, settings applied, and everything checked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jepagym.benchmarks.request import Request
from jepagym.benchmarks.scoring.exam import Exam
from jepagym.benchmarks.tracks import SEQUENCE_TOKENIZERS
from jepagym.benchmarks.tracks.sequences.recipe import ROLES, Recipe
from jepagym.benchmarks.tracks.sequences.saved import SavedRun
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack, TrackSource, without_world
from jepagym.core.config import as_dict
from jepagym.core.errors import require, unknown
from jepagym.core.plugins import Plugin, check_arguments_used, is_name_or_path, resolve_all
from jepagym.core.presets import pick_preset, require_named_in_use, resolve_settings
from jepagym.envs.world import FactorWorld
from jepagym.worldmodels import ALIASES, WORLD_MODELS

DEFAULT_TOKENIZERS = ("discrete_jepa", "ijepa")
DEFAULT_WORLD_MODELS = ("i2i", "r2r_concat")  # each tokenizer gets the first that applies


@dataclass(frozen=True)
class Plan:
    track: SequenceTrack
    request: Request
    exam: Exam
    recipe: Recipe  # without the settings that hold for one name only
    recipes: dict[str, Recipe]  # for each pair
    tokenizers: list[Plugin]
    world_models: list[Plugin]
    best_suited: bool  # no world model was named
    models: list[Plugin]
    agents: list[Plugin]
    saved_runs: list[SavedRun]

    @property
    def preset(self) -> str:
        """The one that trained the models, which for an earlier run is that run's. Any smoke makes it smoke."""
        presets = [run.config["preset"] for run in self.saved_runs]
        if "smoke" in (*presets, self.request.preset):
            return "smoke"
        return presets[0] if presets and not self.tokenizers else self.request.preset

    def configuration(self) -> dict[str, Any]:
        """All that decides the figures, for `config.json`."""
        return {
            **self.track.conditions(self.exam).model_dump(),
            "frame_shape": self.track.world.frame_shape,
            "context": self.track.world.context,
            "preset": self.request.preset,
            "settings": dict(self.request.settings),
            "seeds": self.request.seeds_or(),
            "tokenizers": [plugin.name for plugin in self.tokenizers],
            "world_models": [plugin.name for plugin in self.world_models],
            "best_suited": self.best_suited,
            "models": [plugin.name for plugin in self.models] + [str(run.folder) for run in self.saved_runs],
            "agents": [plugin.name for plugin in self.agents],
            "arguments": dict(self.request.args),
            "recipes": {name: as_dict(recipe) for name, recipe in self.recipes.items()},
        }


def make_plan(source: TrackSource, request: Request) -> Plan:
    request.refuse(source.name, "study")
    request = source.adapted(request)
    track, settings = source.open(request.settings, request.data, request.split), without_world(request.settings)
    exam = track.exam(request.split, request.episodes, request.horizon, smoke=request.preset == "smoke")
    layers = [pick_preset(track.name, track.presets, request.preset), settings]
    recipe = resolve_settings(Recipe(), layers, ROLES)

    folders, outside = _sort_models(request, track)
    named = resolve_all("tokenizer", request.tokenizer, SEQUENCE_TOKENIZERS, request.args)
    if "true_factors" not in request.tokenizer and not isinstance(track.world, FactorWorld):
        named = [plugin for plugin in named if plugin.name != "true_factors"]  # `all` means all that apply
    wanted = [ALIASES.get(name, name) if isinstance(name, str) else name for name in request.world_model]
    named += resolve_all("world_model", wanted, WORLD_MODELS, request.args)
    models, agents = (
        resolve_all("model", outside, {}, request.args),
        resolve_all("agent", request.agent, {}, request.args),
    )
    check_arguments_used(request.args, named + models + agents)
    both = {plugin.name for plugin in models} & {plugin.name for plugin in agents}
    require(not both, f"{', '.join(both)} is named as a model and as an agent. Score those in separate runs.")

    saved_runs = [SavedRun.open(folder, named) for folder in folders]
    to_train = [plugin for plugin in named if not any(plugin.name in run.plugin_names for run in saved_runs)]
    tokenizers = [plugin for plugin in to_train if plugin.role == "tokenizer"]
    world_models = [plugin for plugin in to_train if plugin.role == "world_model"]
    best_suited = not world_models
    if to_train or not (request.model or request.agent):
        tokenizers = tokenizers or resolve_all("tokenizer", DEFAULT_TOKENIZERS, SEQUENCE_TOKENIZERS, {})
        world_models = world_models or resolve_all("world_model", DEFAULT_WORLD_MODELS, WORLD_MODELS, {})

    require_named_in_use(settings, ROLES, [plugin.name for plugin in tokenizers + world_models])
    recipes = {
        f"{tokenizer.name}+{model.name}": resolve_settings(Recipe(), layers, ROLES, tokenizer.name, model.name)
        for tokenizer in tokenizers
        for model in world_models
    }
    return Plan(
        track, request, exam, recipe, recipes, tokenizers, world_models, best_suited, models, agents, saved_runs
    )


def _sort_models(request: Request, track: SequenceTrack) -> tuple[list[Path], list[Any]]:
    """Run folders, and plug-ins. A built-in name is a reference row, which every table has anyway."""
    rules = list(track.world.rules())
    folders, outside = [], []
    for given in (given for given in request.model if given not in rules):
        if not is_name_or_path(given):
            outside.append(given)
        elif Path(given).exists():
            folders.append(Path(given))
        else:
            raise unknown("model", given, [*rules, "a run's folder", "module:factory"])
    return list(dict.fromkeys(folders)), outside
