"""Building untrained pipelines, and trying each part once, so that a bad one fails before any training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from jepagym.benchmarks.stages import Stage, build_stage
from jepagym.benchmarks.tracks.sequences.clips import encode
from jepagym.benchmarks.tracks.sequences.decoding import (
    ColourDecoding,
    Decoding,
    FactorDecoding,
    LearnedDecoding,
    OwnDecoding,
    PaletteDecoding,
    ProbeDecoding,
)
from jepagym.benchmarks.tracks.sequences.pipeline import Pipeline
from jepagym.benchmarks.tracks.sequences.recipe import Recipe
from jepagym.benchmarks.tracks.sequences.true_factors import TrueFactors
from jepagym.core.errors import require
from jepagym.core.interfaces import Form, Spec, Tokens
from jepagym.core.layers import as_tensor
from jepagym.core.plugins import Plugin
from jepagym.core.runtime import seeded
from jepagym.envs.world import DrawingWorld, PaletteWorld, World
from jepagym.worldmodels.pixel_decoder import ColourDecoder, PixelDecoder
from jepagym.worldmodels.probe import FactorProbe


@dataclass
class Assembly:
    """The pipelines of one tokenizer and seed, which share that tokenizer and their decoders."""

    world: World
    spec: Spec
    tokenizer: Stage
    pipelines: list[Pipeline] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    decodings: dict[str, LearnedDecoding] = field(default_factory=dict)


@torch.no_grad()
def assemble(
    world: World,
    spec: Spec,
    tokenizer: Plugin,
    world_models: Sequence[Plugin],
    recipes: Mapping[str, Recipe],
    first_only: bool = False,
) -> Assembly:
    """`recipes` has a recipe for each pair's name. `first_only` stops at the first world model that applies."""
    recipe = recipes[f"{tokenizer.name}+{world_models[0].name}"]
    encoder = build_stage(tokenizer.offered(world=world), spec, recipe.tokenizer, ("encode", "slots", "dim"))
    model, device = encoder.model, torch.device(spec.device)
    spec = replace(spec, slots=model.slots, dim=model.dim, vocabulary=getattr(model, "vocabulary", None))
    context = world.clip(world.episodes("train", np.arange(2)), 0, world.context)
    _check_tokenizer(encoder, spec, as_tensor(context[:, 0], device))

    assembly = Assembly(world, spec, encoder)
    for plugin in world_models:
        name = f"{tokenizer.name}+{plugin.name}"
        predicts = getattr(plugin.factory, "predicts", None)
        if predicts != "indices" or spec.vocabulary:
            stage = build_stage(plugin, spec, recipes[name].world_model, ("predict", "predicts"), encoder)
            predicts = stage.model.predicts
        if predicts == "indices" and not spec.vocabulary:
            assembly.skipped.append(f"{name}: {plugin.name} predicts indices, and {tokenizer.name} is not discrete")
            continue
        _check_world_model(stage, spec, encode(model, context, device))
        decoding, pooled = _decodings(assembly, recipe, stage.model.predicts)
        assembly.pipelines.append(Pipeline(encoder, stage, decoding, spec, pooled))
        if first_only:
            return replace(assembly, skipped=[])
    return assembly


def _decodings(assembly: Assembly, recipe: Recipe, predicts: Form) -> tuple[Decoding, Decoding | None]:
    """The decoding for what a world model predicts, and the pooled probe if that is reported beside it."""
    world = assembly.world
    if hasattr(assembly.tokenizer.model, "decode") and predicts != "mean":
        return OwnDecoding(assembly.tokenizer.model), None
    if isinstance(world, DrawingWorld) and isinstance(assembly.tokenizer.model, TrueFactors):
        return FactorDecoding(world, assembly.tokenizer.model), None
    if isinstance(world, PaletteWorld) or not isinstance(world, DrawingWorld):
        form = "vectors" if predicts == "indices" and not recipe.decoder.embed_indices else predicts
        return _pixel_decoding(assembly, recipe, form), None
    pooled = _probe_decoding(assembly, world, recipe, "pool")
    if recipe.probe.concat and predicts != "mean":
        return _probe_decoding(assembly, world, recipe, "concat"), pooled
    return pooled, None


def _pixel_decoding(assembly: Assembly, recipe: Recipe, form: Form) -> Decoding:
    if form not in assembly.decodings:
        world, arguments = assembly.world, (assembly.spec, recipe.decoder, form)
        with seeded(assembly.spec.seed, "decoder", "weights"):
            if isinstance(world, PaletteWorld):
                stage = _downstream(assembly, "decoder", form, PixelDecoder(*arguments, len(world.palette)))
                assembly.decodings[form] = PaletteDecoding(world, stage, form)
            else:
                stage = _downstream(assembly, "decoder", form, ColourDecoder(*arguments))
                assembly.decodings[form] = ColourDecoding(world, stage, form)
    return assembly.decodings[form]


def _probe_decoding(assembly: Assembly, world: DrawingWorld, recipe: Recipe, kind: str) -> Decoding:
    if kind not in assembly.decodings:
        with seeded(assembly.spec.seed, "probe", "weights"):
            probe = FactorProbe(recipe.probe, world.factors, assembly.spec.slots, assembly.spec.dim, kind == "pool")
        assembly.decodings[kind] = ProbeDecoding(world, _downstream(assembly, "probe", kind, probe))
    return assembly.decodings[kind]


def _downstream(assembly: Assembly, role: str, name: str, model: PixelDecoder | FactorProbe) -> Stage:
    spec, tokenizer = assembly.spec, assembly.tokenizer
    return Stage(
        role, f"on {tokenizer.name} ({name})", model.to(spec.device), model.settings, spec.seed, None, tokenizer
    )


def _check_tokenizer(stage: Stage, spec: Spec, frames: Tensor) -> None:
    model, name, batch = stage.model, stage.name, len(frames)
    tokens = model.encode(frames)
    require(
        isinstance(tokens, Tokens),
        f"{name}: encode returned a {type(tokens).__name__}. Return jepagym.core.interfaces.Tokens(vectors, indices).",
    )
    _check_tensor(f"{name}: the vectors of encode", tokens.vectors, (batch, spec.slots, spec.dim))
    require(
        (tokens.indices is not None) == bool(spec.vocabulary) == hasattr(model, "lookup"),
        f"{name}: a discrete tokenizer has all of vocabulary, lookup and indices, and a continuous one none. Choose.",
    )
    if spec.vocabulary:
        _check_tensor(f"{name}: the indices of encode", tokens.indices, (batch, spec.slots), spec.vocabulary)
        _check_tensor(f"{name}: the vectors of lookup", model.lookup(tokens.indices), (batch, spec.slots, spec.dim))
    if hasattr(model, "decode"):
        _check_tensor(f"{name}: the frames of decode", model.decode(tokens), tuple(frames.shape))


def _check_world_model(stage: Stage, spec: Spec, context: Tokens) -> None:
    form = stage.model.predicts
    require(form in get_args(Form), f"{stage.name}: predicts is {form!r}. Make it one of {get_args(Form)}.")
    shape = (len(context.vectors), spec.block, *context.as_form(form).shape[2:])
    vocabulary = spec.vocabulary if form == "indices" else None
    _check_tensor(f"{stage.name}: the {form} of predict", stage.model.predict(context), shape, vocabulary)


def _check_tensor(what: str, value: Any, shape: tuple[int, ...], vocabulary: int | None = None) -> None:
    remedy = f"Return a tensor of shape {shape}, of " + (f"int64 below {vocabulary}." if vocabulary else "floats.")
    require(isinstance(value, Tensor), f"{what} are a {type(value).__name__}. {remedy}")
    require(value.shape == shape, f"{what} have the shape {tuple(value.shape)}. {remedy}")
    require(
        value.dtype == torch.long if vocabulary else value.is_floating_point(), f"{what} are {value.dtype}. {remedy}"
    )
    require(not vocabulary or 0 <= value.min() <= value.max() < vocabulary, f"{what} are out of range. {remedy}")
