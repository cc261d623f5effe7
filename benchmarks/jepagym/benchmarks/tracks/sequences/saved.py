"""A trained run's pipelines, read back from its folder."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch

from jepagym.benchmarks.request import optional_path
from jepagym.benchmarks.run_folder import AnyPath, read_config
from jepagym.benchmarks.stages import STAGES
from jepagym.benchmarks.tracks import SEQUENCE_TOKENIZERS, TRACKS
from jepagym.benchmarks.tracks.base import builtin_track
from jepagym.benchmarks.tracks.sequences.assembly import assemble
from jepagym.benchmarks.tracks.sequences.pipeline import Pipeline
from jepagym.benchmarks.tracks.sequences.recipe import Recipe
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack, open_track
from jepagym.core import files
from jepagym.core.config import changed, flatten
from jepagym.core.errors import InputError, require
from jepagym.core.interfaces import Spec
from jepagym.core.plugins import Plugin, arguments_for, resolve
from jepagym.core.runtime import pick_device
from jepagym.envs.world import World
from jepagym.leaderboards.strict_json import Strict, read_json, validated
from jepagym.worldmodels import WORLD_MODELS

MANIFEST = "pipelines.json"
BUILTINS = {"tokenizer": SEQUENCE_TOKENIZERS, "world_model": WORLD_MODELS}


class SavedPipeline(Strict):
    tokenizer: str
    world_model: str
    seed: int
    stages: list[str]  # folders, listed so that loading never depends on how their keys were made

    @property
    def name(self) -> str:
        return f"{self.tokenizer}+{self.world_model}"


class Manifest(Strict):
    format_version: Literal[1]
    pipelines: list[SavedPipeline]


def describe(pipeline: Pipeline) -> dict[str, Any]:
    names = {"tokenizer": pipeline.tokenizer.name, "world_model": pipeline.world_model.name}
    folders = [stage.folder.name for stage in pipeline.all_stages if stage.folder]
    return names | {"seed": pipeline.spec.seed, "stages": folders}


def write_manifest(folder: Path, pipelines: list[dict[str, Any]]) -> None:
    files.write(folder / MANIFEST, json.dumps({"format_version": 1, "pipelines": pipelines}, indent=1))


@dataclass(frozen=True)
class SavedRun:
    folder: Path
    config: dict[str, Any]
    listed: list[SavedPipeline]
    named: Sequence[Plugin]  # the plug-ins that the user has named again; no other is ever imported

    @classmethod
    def open(cls, folder: Path, named: Sequence[Plugin]) -> "SavedRun":
        require((folder / MANIFEST).is_file(), f"{folder} has no {MANIFEST}. Name a finished run that trained a model.")
        manifest = validated(Manifest, read_json(folder / MANIFEST, "format_version", 1), folder / MANIFEST)
        return cls(folder, read_config(folder), manifest.pipelines, named)

    @property
    def plugin_names(self) -> set[str]:
        return {getattr(each, role) for each in self.listed for role in BUILTINS} - {
            *SEQUENCE_TOKENIZERS,
            *WORLD_MODELS,
        }

    def pipelines(self, device: torch.device, target: SequenceTrack | None = None) -> list[Pipeline]:
        """`target` is the track on which they will be scored."""
        world = self._world(target)
        shape, context = (
            tuple(self.config.get("frame_shape", world.frame_shape)),
            self.config.get("context", world.context),
        )
        if target is not None:
            require(
                (shape, context) == (target.world.frame_shape, target.world.context),
                f"{self.folder} was trained on contexts of {context} frames of {shape}, and "
                f"{target.name} has {target.world.context} of {target.world.frame_shape}. Use a track that matches.",
            )
        pipelines = []
        for saved in self.listed:
            spec = Spec(self.config["track"], world.frame_shape, world.context, world.block, str(device), saved.seed)
            recipes = {saved.name: changed(Recipe(), flatten(self.config["recipes"][saved.name]))}
            tokenizer, model = (self._plugin(role, getattr(saved, role)) for role in BUILTINS)
            built = assemble(world, spec, tokenizer, [model], recipes).pipelines
            fits = built and len(built[0].all_stages) == len(saved.stages)
            require(fits, f"{saved.name} no longer has the parts that {self.folder} saved. Restore the plug-in's code.")
            for stage, name in zip(built[0].all_stages, saved.stages, strict=True):
                stage.load(self.folder / STAGES / Path(name).name)
            pipelines += built
        return pipelines

    def notes(self, target: SequenceTrack) -> Iterator[str]:
        if (self.config["track"], self.config["changes"]) != (target.name, target.changes):
            changes = "".join(f", {key}={value}" for key, value in self.config["changes"].items())
            yield f"Trained on {self.config['track']}{changes}."
        if self.config["changes"] != target.changes:
            yield "Other world settings give other splits, so it may have trained on patterns of this test."

    def _world(self, target: SequenceTrack | None) -> World:
        name = self.config["track"]
        if name in TRACKS and isinstance(builtin_track(name), SequenceTrack):
            return open_track(name, self.config["changes"]).world
        if target is None or target.name != name:
            raise InputError(
                f"{self.folder} was trained on {name}, which is never opened unasked. "
                "Name it again: with --track (and --data), or track= (and data=) in Python."
            )
        return target.world

    def _plugin(self, role: str, name: str) -> Plugin:
        if name in BUILTINS[role]:
            return resolve(role, name, BUILTINS[role], {})
        for plugin in self.named:
            if plugin.name == name:
                arguments = arguments_for(role, self.config["arguments"]) | dict(plugin.arguments)
                return replace(plugin, role=role, arguments=arguments)
        raise InputError(
            f"{self.folder} rests on the plug-in {name}, which is never imported unasked. "
            f"Name it again: --{role.replace('_', '-')} {name}, or plugins=[...] in Python."
        )


def load_run(
    folder: AnyPath,
    entry: str | None = None,
    *,
    seed: int | None = None,
    plugins: Sequence[Any] = (),
    args: Mapping[str, Any] | None = None,
    track: Any = None,
    data: AnyPath | None = None,
    device: str = "auto",
) -> Pipeline:
    """One pipeline of a trained run, as a Forecaster whose `predict` returns one array.

    `entry` and `seed` may be left out where the run has only one. `plugins` names again any `module:factory` (or live
    object) that the run was trained with; they get the run's `--arg` values, updated by `args`. Likewise `track`
    and `data` name again a world or recordings of your own.
    """
    run = SavedRun.open(Path(folder), [resolve("tokenizer", each, {}, args or {}) for each in plugins])
    chosen = [each for each in run.listed if entry in (None, each.name) and seed in (None, each.seed)]
    choices = ", ".join(f"{each.name} (seed {each.seed})" for each in run.listed)
    require(len(chosen) == 1, f"{len(chosen)} pipelines of {run.folder} match. Give an entry and seed from: {choices}.")
    target = None if track is None else open_track(track, run.config["changes"], optional_path(data))
    return replace(run, listed=chosen).pipelines(pick_device(device), target)[0]
