"""What forecasting and planning share: from the names that were given, the models that learn in a world."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jepagym.benchmarks.config import RunConfig
from jepagym.benchmarks.model import FixedModel, Model
from jepagym.benchmarks.models.method import MethodModel
from jepagym.benchmarks.models.pipeline import PipelineGroup, PipelineModel
from jepagym.benchmarks.models.ready import ReadyModel
from jepagym.benchmarks.models.saved import BUILTINS, SavedRun, SavedRunModel
from jepagym.benchmarks.models.train_data import TrainData
from jepagym.benchmarks.models.world_track import WorldTrack
from jepagym.benchmarks.store.run_folder import AnyPath, Run
from jepagym.benchmarks.task import Task
from jepagym.core.console import note
from jepagym.core.errors import require, unknown
from jepagym.core.plugins import Plugin, check_arguments_used, is_name_or_path, resolve_all
from jepagym.core.presets import pick_preset
from jepagym.core.recipes import Recipe
from jepagym.envs.world import FactorWorld
from jepagym.worldmodels import ALIASES

BEST_SUITED = ("i2i", "r2r_concat")  # a tokenizer that is named alone gets the first that applies


class WorldTask(Task):
    parallel = True
    ready_needs: Sequence[str] = ()  # the methods of a ready model
    track: WorldTrack

    def __init__(
        self, track: WorldTrack, config: RunConfig, references: Mapping[str, Any], others: Sequence[Plugin] = ()
    ) -> None:
        """`references` are the rows that every table has. `others` are plug-ins that `--arg` may also reach."""
        super().__init__(track, config)
        self.references = references
        self.recipe = self._recipe()
        self.train_data = TrainData(track, self.recipe, self.device)
        folders, ready = _sort_models(config, list(references))
        self.plugins = _named(track, config.but(model=ready))
        check_arguments_used(config.args, [*itertools.chain(*self.plugins.values()), *others])

        trainable = [plugin for role in BUILTINS for plugin in self.plugins[role]]
        self.saved_runs = [SavedRun.open(folder, trainable) for folder in folders]
        only_to_load = {name for run in self.saved_runs for name in run.plugin_names}
        for role in BUILTINS:
            self.plugins[role] = [plugin for plugin in self.plugins[role] if plugin.name not in only_to_load]

        self.best_suited = not self.plugins["world_model"]
        self.groups = self._pipeline_groups()
        self.methods = [MethodModel(plugin, self.seeds, self.train_data) for plugin in self.plugins["method"]]

    @property
    def trains(self) -> bool:
        return bool(self.groups or self.methods)

    @property
    def preset(self) -> str | None:
        """For an earlier run's models it is that run's. Any smoke makes it smoke."""
        presets = [run.config["preset"] for run in self.saved_runs]
        if "smoke" in (*presets, self.config.preset):
            return "smoke"
        return presets[0] if presets and not self.trains else self.config.preset

    def choose_models(self) -> list[Model]:
        spec = self.train_data.spec(self.seeds[0])
        ready = self.plugins["model"] + self.plugins["agent"]
        models: list[Model] = [ReadyModel(plugin, self.seeds, spec, self.ready_needs) for plugin in ready]
        models += [*self._pipelines(), *self.methods]
        for run in self.saved_runs:
            taken = {model.name for model in models}
            for name in dict.fromkeys(saved.name for saved in run.listed):
                by_seed = {saved.seed: saved for saved in run.listed if saved.name == name}
                shown = f"{name} ({run.folder})" if name in taken else name
                models.append(SavedRunModel(shown, run, by_seed, self.track, self.device))
        return [*models, *(FixedModel(name, rule) for name, rule in self.references.items())]

    def asked(self) -> dict[str, Any]:
        names = {role: [plugin.name for plugin in plugins] for role, plugins in self.plugins.items()}
        return super().asked() | {
            "frame_shape": self.track.world.frame_shape,
            "context": self.track.world.context,
            "tokenizers": names["tokenizer"],
            "quantizers": names["quantizer"],
            "world_models": names["world_model"],
            "best_suited": self.best_suited,
            "methods": names["method"],
            "models": names["model"] + [str(run.folder) for run in self.saved_runs],
            "agents": names["agent"],
            "planners": [],
        }

    def training_data(self) -> dict[str, Any]:
        return self.train_data.identity()

    def _recipe(self) -> Recipe:
        track = self.track
        preset = pick_preset(track.name, track.presets, self.config.recipe)
        return Recipe(preset, self.config.settings, track.presets.get("paper"), self.config.recipe)

    def _pipeline_groups(self) -> list[PipelineGroup]:
        """With no model named at all, they are the track's default ones."""
        plugins = self.plugins
        are_named = any(plugins[role] for role in ("tokenizer", "quantizer", "world_model"))
        if not are_named and (self.config.model or self.config.agent or self.config.method or self.config.predictions):
            return []
        defaults = ["discrete_jepa"] if plugins["quantizer"] else list(self.track.default_models)
        plugins["tokenizer"] = plugins["tokenizer"] or _builtins("tokenizer", defaults)
        plugins["world_model"] = plugins["world_model"] or _builtins("world_model", BEST_SUITED)
        if not are_named:
            pairs = zip(plugins["tokenizer"], self.track.default_models.values(), strict=True)
            return [PipelineGroup(self.train_data, first, _builtins("world_model", names)) for first, names in pairs]
        quantizers: Sequence[Plugin | None] = plugins["quantizer"] or [None]
        return [
            PipelineGroup(self.train_data, tokenizer, plugins["world_model"], quantizer, first_only=self.best_suited)
            for tokenizer in plugins["tokenizer"]
            for quantizer in quantizers
        ]

    def _pipelines(self) -> list[PipelineModel]:
        models = []
        skipped = []
        for group in self.groups:
            pipelines = group.built(self.seeds[0])
            models += [PipelineModel(pipeline.name, self.seeds, group, name) for name, pipeline in pipelines.items()]
            tokenizer = group.tokenizer.name
            skipped += [
                f"{tokenizer}+{plugin.name}: {plugin.name} needs codes, and {tokenizer} is not discrete"
                for plugin in group.world_models
                if plugin.name not in pipelines and not group.first_only
            ]
        require(
            models or not skipped,
            f"No pair applies. {'. '.join(skipped)}. Use a discrete tokenizer, or --world-model r2r_concat.",
        )
        for pair in skipped:
            note(f"Skipping {pair}.")
        return models


def _builtins(role: str, names: Sequence[str]) -> list[Plugin]:
    return resolve_all(role, names, BUILTINS[role], {})


def _named(track: WorldTrack, config: RunConfig) -> dict[str, list[Plugin]]:
    world_models = [ALIASES.get(name, name) if isinstance(name, str) else name for name in config.world_model]
    config = config.but(world_model=world_models)
    plugins = {
        role: resolve_all(role, getattr(config, role), BUILTINS.get(role, {}), config.args)
        for role in (*BUILTINS, "model", "agent")
    }
    has_true_factors = isinstance(track.world, FactorWorld) and track.world.action_space is None
    only_by_name = ["pretrained", "frozen"]  # `all` needs no download, and no earlier run
    if not has_true_factors:
        only_by_name.append("true_factors")
    plugins["tokenizer"] = [
        plugin for plugin in plugins["tokenizer"] if plugin.name not in only_by_name or plugin.name in config.tokenizer
    ]
    names = [plugin.name for role in ("model", "agent", "method") for plugin in plugins[role]]
    twice = sorted({name for name in names if names.count(name) > 1})
    require(not twice, f"{', '.join(twice)} is named twice, as a model, an agent or a method. Use separate runs.")
    return plugins


def _sort_models(config: RunConfig, references: Sequence[str]) -> tuple[list[AnyPath], list[Any]]:
    """Run folders, and plug-ins. A built-in name is a reference row, which every table has anyway."""
    folders = {}
    ready = []
    for given in config.model:
        if given in references:
            continue
        if not is_name_or_path(given):
            ready.append(given)
        elif Path(given).exists():
            folders[Path(given).resolve(), id(given) if isinstance(given, Run) else None] = given
        else:
            raise unknown("model", given, [*references, "a run's folder", "module:factory"])
    return list(folders.values()), ready
