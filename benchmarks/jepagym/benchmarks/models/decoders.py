"""The decoders that we train to draw a model's tokens or states, and the batches that train them."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from jepagym.benchmarks.models.clips import TokenSource
from jepagym.benchmarks.stages import Stage, builtin_stage
from jepagym.core.interfaces import Form, Spec
from jepagym.core.layers import as_tensor
from jepagym.core.memory import fitting_in_memory
from jepagym.core.recipes import Recipe, Use
from jepagym.core.runtime import seeded
from jepagym.envs.world import DrawingWorld, PaletteWorld, World
from jepagym.worldmodels.decoding import ColourDecoding, LearnedDecoding, PaletteDecoding, ProbeDecoding
from jepagym.worldmodels.pixel_decoder import ColourDecoder, DecoderConfig, PixelDecoder
from jepagym.worldmodels.probe import FactorProbe, ProbeConfig

STATE_RANK = 128  # attention can't tell a patch which part of a single vector concerns it


@dataclass(frozen=True)
class Decoders:
    """The decoders of one encoder, each built once. `spec` has the sizes of its tokens."""

    world: World
    spec: Spec
    encoder: Stage
    recipe: Recipe
    built: dict[str, LearnedDecoding] = field(default_factory=dict)

    def learned(self, predicts: Form) -> tuple[LearnedDecoding, LearnedDecoding | None]:
        """The decoding for what a model predicts, and the pooled probe if that is reported beside it."""
        world = self.world
        if isinstance(world, PaletteWorld) or not isinstance(world, DrawingWorld):
            return self._pixels(predicts), None
        use = self.recipe.use(ProbeConfig(), "probe")
        pooled = self._probe(world, "pool", use)
        if not use.settings.decodes:
            return self._pixels(predicts), pooled
        if use.settings.concat and predicts != "mean":
            return self._probe(world, "concat", use), pooled
        return pooled, None

    def _pixels(self, predicts: Form) -> LearnedDecoding:
        use = self.recipe.use(DecoderConfig(expand=STATE_RANK if self.encoder.role == "method" else 0), "decoder")
        form = "vectors" if predicts == "indices" and not use.settings.embed_indices else predicts
        if form in self.built:
            return self.built[form]
        unused = ["standardise", "components", "expand", "input_noise"] if form == "indices" else []
        world = self.world
        with seeded(self.spec.seed, "decoder", "weights"), fitting_in_memory("The decoder", "decoder", copies=4):
            if use.settings.scene and isinstance(world, PaletteWorld):
                classifier = PixelDecoder(self.spec, use.settings, form, len(world.palette))
                stage = self._stage(form, classifier, replace(use, unused=[*unused, "colours"]))
                self.built[form] = PaletteDecoding(world, stage, form)
            else:
                painter = ColourDecoder(self.spec, use.settings, form)
                self.built[form] = ColourDecoding(self._stage(form, painter, replace(use, unused=unused)), form)
        return self.built[form]

    def _probe(self, world: DrawingWorld, kind: str, use: Use) -> LearnedDecoding:
        if kind not in self.built:
            with seeded(self.spec.seed, "probe", "weights"):
                probe = FactorProbe(use.settings, world.factors, self.spec.slots, self.spec.dim, kind == "pool")
            self.built[kind] = ProbeDecoding(world, self._stage(kind, probe, use))
        return self.built[kind]

    def _stage(self, reads: str, model: nn.Module, use: Use) -> Stage:
        name = f"on {self.encoder.name} ({reads})"
        return builtin_stage(use.section, name, model.to(self.spec.device).eval(), use, self.spec.seed, self.encoder)


def decoder_batch(decoding: LearnedDecoding, source: TokenSource, size: int) -> tuple[Tensor, ...]:
    """Tokens, with what the decoding is to make of them."""
    clips = source.clips
    places = source.random_places(size)
    if isinstance(decoding, ProbeDecoding):
        labels = decoding.world.events(*clips.locate(places))[:, 0, : len(decoding.world.factors)]
        return source.at(places).vectors, torch.from_numpy(labels).to(source.device)
    tokens = source.at(places).as_form(decoding.form)
    if isinstance(decoding, ColourDecoding):
        return tokens, torch.tensor(clips.frames(places), device=source.device)
    frames = decoding.world.scored(clips.frames(places))
    scenes = decoding.world.backdrop(clips.frames(places - places % clips.length))
    return tokens, as_tensor(scenes, source.device), torch.from_numpy(decoding.world.classify(frames)).to(source.device)
