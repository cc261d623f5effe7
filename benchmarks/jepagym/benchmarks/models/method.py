"""A method: one network with one loss, and our decoder if it can't draw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from jepagym.benchmarks.model import Loaded, Model
from jepagym.benchmarks.models.clips import Clips, logged_actions
from jepagym.benchmarks.models.decoders import Decoders, decoder_batch
from jepagym.benchmarks.models.settings import MethodConfig
from jepagym.benchmarks.models.train_data import TrainData
from jepagym.benchmarks.models.training_record import TrainingRecord, as_loaded, stages_of, uses_of
from jepagym.benchmarks.stages import Stage, build_stage
from jepagym.core import distributed
from jepagym.core.errors import require, trying
from jepagym.core.interfaces import Clip, Tokens
from jepagym.core.layers import as_tensor
from jepagym.core.losses import with_total
from jepagym.core.modes import start_training
from jepagym.core.plugins import Plugin
from jepagym.core.recipes import Use
from jepagym.core.runtime import seeded
from jepagym.envs.world import Ints
from jepagym.worldmodels.decoding import LearnedDecoding
from jepagym.worldmodels.method import TrainedMethod, has_dynamics, state_vectors
from jepagym.worldmodels.tokens import at_once

SAMPLE_CLIPS = 32  # for a method's statistics
DECODER_STATES = 8192


class MethodModel(Model):
    def __init__(self, plugin: Plugin, seeds: Sequence[int], train_data: TrainData) -> None:
        self.name = plugin.name
        self.kind = "method"
        self.seeds = seeds
        self.plugin = plugin
        self.train_data = train_data
        self.recipe = replace(train_data.recipe, paper=None)  # the papers' settings are for pipelines
        self.use = self.recipe.use_by(plugin, MethodConfig())
        self.built = lru_cache(maxsize=1)(self.build)  # the latest seed's

    def check(self) -> None:
        """On a copy of its own, since a loss may change statistics."""
        model = self.build(self.seeds[0])
        stage = stages_of(model.parts)[0]
        world = self.train_data.track.world
        episodes = world.episodes("train", np.arange(2))
        horizon = world.block + 1
        with seeded("check"), distributed.alone():
            _check_loss(stage, Clips(world, "train", 2, model.training.clip_length), self.train_data.device)
            stage.model.eval()
            with trying(f"{self.name}: its rollout", "It gets float frames [batch, context, 3, height, width]."):
                actions = logged_actions(world, episodes, world.context + horizon, torch.device("cpu"))
                model.predict(world.clip(episodes, 0, world.context), horizon, actions)

    def uses(self) -> list[Use]:
        return uses_of(self.built(self.seeds[0]))

    def stages(self, seed: int) -> list[Stage]:
        train_data = self.train_data
        model = self.built(seed)
        stages = stages_of(model.parts)
        sample_size = train_data.data.statistics_sample
        sample_clips = at_once(min(SAMPLE_CLIPS, sample_size), model.spec.frame_shape)
        stages[0].batches = train_data.clip_batches(stages[0], sample_clips)
        if model.decoding is not None:
            stages[1].learn_from(partial(decoder_batch, model.decoding, States(train_data, stages[0])), sample_size)
        stages[0].others = stages[1:]
        stages[-1].completes = model
        return stages

    def load(self, seed: int) -> Loaded:
        return as_loaded(self.name, self.built(seed), {"method": self.plugin.name})

    def build(self, seed: int) -> TrainedMethod:
        train_data = self.train_data
        spec = train_data.spec(seed)
        stage = build_stage(self.plugin, spec, self.use, ("loss",))
        require(
            hasattr(stage.model, "rollout") or has_dynamics(stage.model),
            f"{stage.name} can't be rolled out. Give it rollout(context, horizon), or encode(clip) and "
            "step(state, action). See Method and Dynamics in jepagym.core.interfaces.",
        )
        can_draw = hasattr(stage.model, "rollout") or hasattr(stage.model, "decode")
        decoding = None if can_draw else self._decoding(stage)
        training = TrainingRecord(train_data.track, replace(train_data.use, paper=None), train_data.clip_length(stage))
        return TrainedMethod(method=stage, decoding=decoding, spec=spec, training=training)

    def _decoding(self, stage: Stage) -> LearnedDecoding:
        world = self.train_data.track.world
        with seeded(stage.seed, "first calls"), trying(f"{stage.name}: encode", "It gets a Clip of the context."):
            _, slots, dim = States(self.train_data, stage).encode(world.episodes("train", np.arange(2))).shape
        spec = replace(self.train_data.spec(stage.seed), slots=slots, dim=dim)
        return Decoders(world, spec, stage, self.recipe).learned("vectors")[0]


@dataclass(frozen=True)
class States:
    """A trained method's states at the end of some contexts, from which our decoder learns to draw them."""

    train_data: TrainData
    method: Stage

    @property
    def clips(self) -> Clips:
        return self.train_data.clips()

    @property
    def device(self) -> torch.device:
        return self.train_data.device

    @torch.no_grad()
    def encode(self, episodes: Ints) -> Tensor:
        world = self.train_data.track.world
        frames = as_tensor(world.clip(episodes, 0, world.context), self.device)
        state = self.method.model.encode(Clip(frames, logged_actions(world, episodes, world.context, self.device)))
        return state_vectors(state, self.method.name).to("cpu", copy=True)

    def random_places(self, count: int) -> Ints:
        numbers = torch.randint(min(DECODER_STATES, len(self.clips.episodes)), (count,)).numpy()
        return numbers * self.clips.length + self.clips.world.context - 1

    def at(self, places: Ints) -> Tokens:
        return Tokens(self._table[places // self.clips.length].to(self.device))

    @cached_property
    def _table(self) -> Tensor:
        episodes = self.clips.episodes[:DECODER_STATES]
        size = at_once(32, self.clips.world.frame_shape)
        with seeded(self.method.seed, "states"):  # first use falls inside a training step, whose draws must not shift
            return torch.cat([self.encode(episodes[first : first + size]) for first in range(0, len(episodes), size)])


@torch.enable_grad()
def _check_loss(stage: Stage, clips: Clips, device: torch.device) -> None:
    method = stage.model
    clip = clips.random_clips(min(4, stage.settings.train.batch_size), clips.length, device)
    with trying(f"{stage.name}: its loss", f"It gets a Clip whose frames have the shape {tuple(clip.frames.shape)}."):
        if hasattr(method, "before_training"):
            with torch.no_grad():
                method.before_training(clip)
        start_training(method, but=stage.keep_in_eval)
        losses = method.loss(clip)
    terms = with_total(losses, stage.name)
    for name, term in reversed(terms.items()):  # their total last
        require(
            term.isfinite(),
            f"{stage.name}: the {name} is {float(term.detach())} before any training. Look for a division by zero, "
            "or a log or root of zero or less: frames lie in [0, 1], and many pixels are 0.",
        )
    require(terms["loss"].requires_grad, f"{stage.name}: the loss has no gradient. Don't detach it.")
