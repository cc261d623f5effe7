"""`jepagym run` on an image track."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from jepagym.benchmarks.outside_models import load_network
from jepagym.benchmarks.plugins import Plugin, check_arguments_used, is_name_or_path, resolve_all
from jepagym.benchmarks.presets import pick_preset, require_named_in_use, resolve_settings
from jepagym.benchmarks.readouts import Readouts, write_readouts
from jepagym.benchmarks.request import Request
from jepagym.benchmarks.run_folder import REPORT, Run, claim, publishing
from jepagym.benchmarks.stages import STAGES, Stage, Stages, build_stage
from jepagym.benchmarks.tracks.pretraining import encoders, evidence, report
from jepagym.benchmarks.tracks.pretraining.batches import Feed
from jepagym.benchmarks.tracks.pretraining.data import Data, open_splits, random_images
from jepagym.benchmarks.tracks.pretraining.plan import Method, choose_methods
from jepagym.benchmarks.tracks.pretraining.recipe import ROLES, EvaluationConfig, Recipe
from jepagym.benchmarks.tracks.pretraining.rows import Row
from jepagym.benchmarks.tracks.pretraining.track import ImageTrack
from jepagym.core import files
from jepagym.core.config import as_dict
from jepagym.core.interfaces import Spec
from jepagym.core.runtime import pick_device, seeded
from jepagym.envs import PROTOCOL
from jepagym.leaderboards.schema import Conditions, Results


def run(track: ImageTrack, request: Request) -> Run:
    request.refuse(track.name, "world_model", "agent", "episodes", "horizon", "batch_size", "lpips_weights")
    layers = [pick_preset(track.name, track.presets, request.preset), request.settings]
    recipe, device = resolve_settings(Recipe(), layers, ROLES), pick_device(request.device)
    methods, seeds = choose_methods(request, layers), request.seeds_or(3 if request.study == "comparison" else 1)
    require_named_in_use(request.settings, ROLES, [method.plugin.name for method in methods])
    names = [str(given) for given in request.model if is_name_or_path(given)]
    plugins = resolve_all("model", [given for given in request.model if not is_name_or_path(given)], {}, request.args)
    check_arguments_used(request.args, plugins + [method.plugin for method in methods])

    noise = request.study == "smoke_test"
    data = random_images(recipe.data.side) if noise else Data.of(open_splits(track, request.data), request.split)
    steps = recipe.study.random_steps if noise else None
    spec = Spec(track.name, (recipe.data.side, recipe.data.side, 3), device=str(device), seed=seeds[0])
    built = _build(methods, spec, data, steps)
    networks = {name: encoders.from_network(load_network(name), device) for name in names}

    conditions = _conditions(track, request, data, recipe.evaluation, noise)
    configuration = conditions.model_dump() | {
        "preset": request.preset,
        "study": request.study,
        "seeds": seeds,
        "models": names + [plugin.name for plugin in plugins],
        "arguments": dict(request.args),
        "recipes": {method.name: method.description() for method in methods},
    }
    with claim(request.out, configuration) as folder:
        rows: dict[str, Row] = {}

        def probe(name: str, kind: Any, encoder: encoders.Encoder) -> Row:
            row = rows.setdefault(name, Row(name, kind))
            row.probe(encoder, data, recipe, spec.seed, device)
            return row

        stages = Stages(
            folder / STAGES, {"protocol": PROTOCOL, "fingerprint": data.fingerprint}, device, request.reuse_plugins
        )
        for seed in seeds:
            if seed != spec.seed:
                spec = Spec(track.name, spec.frame_shape, device=spec.device, seed=seed)
                built = _build(methods, spec, data, steps)
            for name, encoder in (networks | {plugin.name: _plugin(plugin, spec) for plugin in plugins}).items():
                probe(name, "model", encoder)
            for name, (method, stage) in _controls(methods, built).items():
                probe(name, "reference", encoders.from_tokenizer(stage.model, method.recipe.data.side))
            for method, stage in zip(methods, built, strict=True):
                feed = Feed(
                    data.train,
                    method.recipe,
                    stage.settings.train.batch_size,
                    method.section == "two_view",
                    seed,
                    device,
                )
                stages.train(stage, feed, feed.sample, method.description())
                probe(
                    method.name, "pipeline", encoders.from_tokenizer(stage.model, method.recipe.data.side)
                ).stages.append(stage)
        if not methods:
            default = choose_methods(Request(), layers)[:1]
            probe(
                "random_init",
                "reference",
                encoders.from_tokenizer(_build(default, spec, data, None)[0].model, recipe.data.side),
            )
        probe("pixels", "reference", encoders.Encoder(_flattened, recipe.evaluation.pixel_side, 0))
        ordered = sorted(rows.values(), key=lambda row: row.kind == "reference")
        return _publish(
            folder,
            Results(**dict(conditions), preset=request.preset, entries=[row.entry() for row in ordered]),
            ordered,
            data,
            request.study,
        )


def _build(methods: list[Method], spec: Spec, data: Data, steps: int | None) -> list[Stage]:
    return [
        build_stage(
            method.plugin, spec, method.settings(len(data.train), steps), () if method.plugin.builtin else ["encode"]
        )
        for method in methods
    ]


def _plugin(plugin: Plugin, spec: Spec) -> encoders.Encoder:
    with seeded(spec.seed, "model"):
        return encoders.from_plugin(plugin.build(spec), plugin.name, spec.frame_shape[0], torch.device(spec.device))


def _controls(methods: list[Method], built: list[Stage]) -> dict[str, tuple[Method, Stage]]:
    """One untrained row for each kind of encoder: the very weights that its first method starts from."""
    controls: dict[str, tuple[Method, Stage]] = {}
    for method, stage in zip(methods, built, strict=True):
        family = method.section if method.plugin.builtin else method.name
        if isinstance(stage.model, nn.Module) and hasattr(stage.model, "loss"):
            controls.setdefault(family, (method, stage))
    return {
        f"random_init ({pair[0].plugin.name})" if place else "random_init": pair
        for place, pair in enumerate(controls.values())
    }


def _flattened(images: Tensor) -> Tensor:
    return images.flatten(1) - 0.5


def _conditions(track: ImageTrack, request: Request, data: Data, used: EvaluationConfig, noise: bool) -> Conditions:
    official = as_dict(resolve_settings(Recipe(), [track.presets["quick"]], ROLES).evaluation)
    changes = {f"evaluation.{key}": value for key, value in as_dict(used).items() if value != official[key]}
    return Conditions(
        track=track.name,
        protocol=PROTOCOL,
        split="val" if request.split == "val" else "test",
        images={"train": len(data.train), "test": len(data.test)},
        changes=changes | ({"data": "random images"} if noise else {}),
        fingerprint=data.fingerprint,
    )


def _publish(folder: Path, results: Results, rows: list[Row], data: Data, study: str | None) -> Run:
    with publishing(folder, results):
        write_readouts(
            folder, Readouts(evidence.clusters(len(data.test)), [], {row.name: row.item_values() for row in rows})
        )
        files.write(folder / REPORT, report.render(results, rows, data, study, folder))
    return Run(folder, results, report.summary(results))
