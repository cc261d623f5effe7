"""The ways from predicted tokens to frames, each with the batches that train it."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from jepagym.benchmarks.stages import Stage
from jepagym.benchmarks.tracks.sequences.clips import TokenCache
from jepagym.benchmarks.tracks.sequences.true_factors import TrueFactors
from jepagym.core.interfaces import Form, Tokens
from jepagym.core.layers import as_tensor
from jepagym.envs.world import DrawingWorld, Frames, PaletteWorld, World


@dataclass(frozen=True)
class PaletteDecoding:
    """Classify each pixel, given the empty scene of the context."""

    world: PaletteWorld
    stage: Stage
    form: Form
    uses_labels: ClassVar[bool] = False

    def batch(self, cache: TokenCache, size: int) -> tuple[Tensor, Tensor, Tensor]:
        places = cache.clips.random_places(size)
        frames = self.world.scored(cache.clips.frames(places))
        scenes = self.world.backdrop(cache.clips.frames(places - places % cache.clips.length))
        classes = torch.from_numpy(self.world.classify(frames)).to(cache.device)
        return cache.at(places).as_form(self.form), as_tensor(scenes, cache.device), classes

    def frames(self, tokens: Tokens, context: Frames) -> Frames:
        backdrop = as_tensor(self.world.backdrop(context[:1]), tokens.vectors.device)
        return self.world.palette.take(self.stage.model.classify(tokens.as_form(self.form), backdrop).cpu(), axis=0)


@dataclass(frozen=True)
class ColourDecoding:
    """Regress each pixel's colour."""

    world: World
    stage: Stage
    form: Form
    uses_labels: ClassVar[bool] = False

    def batch(self, cache: TokenCache, size: int) -> tuple[Tensor, Tensor]:
        places = cache.clips.random_places(size)
        frames = self.world.scored(cache.clips.frames(places))
        return cache.at(places).as_form(self.form), as_tensor(frames, cache.device)

    def frames(self, tokens: Tokens, context: Frames) -> Frames:
        return self.stage.model.paint(tokens.as_form(self.form)).numpy(force=True)


@dataclass(frozen=True)
class ProbeDecoding:
    """Read the factors with a linear probe, and have the world draw them."""

    world: DrawingWorld
    stage: Stage
    uses_labels: ClassVar[bool] = True

    def batch(self, cache: TokenCache, size: int) -> tuple[Tensor, Tensor]:
        places = cache.clips.random_places(size)
        labels = self.world.events(*cache.clips.locate(places))[:, 0, : len(self.world.factors)]
        return cache.at(places).vectors, torch.from_numpy(labels).to(cache.device)

    def frames(self, tokens: Tokens, context: Frames) -> Frames:
        return self.world.draw(context[None], self.stage.model.classify(tokens.vectors).numpy(force=True)[None])[0]


@dataclass(frozen=True)
class FactorDecoding:
    """Have the world draw tokens that are its own factors."""

    world: DrawingWorld
    tokenizer: TrueFactors
    stage: ClassVar[None] = None
    uses_labels: ClassVar[bool] = True

    def frames(self, tokens: Tokens, context: Frames) -> Frames:
        return self.world.draw(context[None], self.tokenizer.classify(tokens.vectors).numpy(force=True)[None])[0]


@dataclass(frozen=True)
class OwnDecoding:
    """The tokenizer's own `decode`, clipped to [0, 1]."""

    tokenizer: Any
    stage: ClassVar[None] = None
    uses_labels: ClassVar[bool] = False

    def frames(self, tokens: Tokens, context: Frames) -> Frames:
        frames = self.tokenizer.decode(tokens).float().nan_to_num().clamp(0, 1).movedim(1, -1)
        return np.asarray((255 * frames).round().byte().cpu())


LearnedDecoding = PaletteDecoding | ColourDecoding | ProbeDecoding
Decoding = LearnedDecoding | FactorDecoding | OwnDecoding
