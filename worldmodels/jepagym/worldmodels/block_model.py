"""What our world models share: the network, and the remedies around each one's loss. All are off in the paper."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from jepagym.core.actions import action_size, action_vectors
from jepagym.core.errors import require
from jepagym.core.interfaces import Form, Spec, Tokens
from jepagym.core.layers import Standardise
from jepagym.worldmodels.backbone import Encoder, FrameBackbone, Mixer, SlotBackbone
from jepagym.worldmodels.codebook import SeenCodes
from jepagym.worldmodels.corruption import corrupt, perturb, strengths
from jepagym.worldmodels.embedding import PrincipalComponents, slots_of
from jepagym.worldmodels.settings import BlockConfig, VectorTransformerConfig
from jepagym.worldmodels.two_path import TwoPathBackbone, slot_sequences


@dataclass(frozen=True)
class Future:
    """What a training clip's context is to predict."""

    values: Tensor  # indices [B, block, slots], or standardised vectors [B, block, slots, dim]
    slots: Tensor | None  # [B, slots], if they are only some of the frame's
    weights: Tensor | None  # [B, 1, slots]

    def mean(self, errors: Tensor) -> Tensor:
        return (errors if self.weights is None else errors * self.weights).mean()


class BlockModel(nn.Module):
    reads: Form
    predicts: Form
    deterministic = True
    mixer: Mixer = Encoder

    def __init__(self, spec: Spec, config: BlockConfig) -> None:
        super().__init__()
        shared = {key: value for key, value in vars(config).items() if key in vars(VectorTransformerConfig())}
        settings = VectorTransformerConfig(**shared)  # a remedy that the model's config lacks is off
        self.settings = settings
        window = min(settings.window or spec.context, spec.context)
        require(
            window >= min(spec.block, spec.context), f"world_model.window must hold a block of {spec.block} frames."
        )
        spec = replace(spec, context=window)
        self.spec = spec
        self.clip_length = window + spec.block
        self.frames_read = spec.context
        self.codes = SeenCodes(spec.vocabulary, spec.dim) if spec.vocabulary else None
        self.standardise: Standardise | PrincipalComponents = Standardise(slots_of(self.reads, spec), spec.dim)
        self.outputs = (spec.vocabulary or 0) if self.predicts == "indices" else settings.components or spec.dim
        outputs = self.outputs
        if settings.components and self.reads != "indices":
            self.standardise = PrincipalComponents(slots_of(self.reads, spec), spec.dim, settings.components)
            if self.predicts == "indices":
                outputs *= spec.slots  # a frame's one token answers for every slot
            spec = replace(spec, slots=1, dim=settings.components)
        self.backbone = self.make_backbone(spec, outputs)
        self.cue = self.make_cue(action_size(spec.action_space)) if spec.action_space is not None else None

    def make_backbone(self, spec: Spec, outputs: int) -> nn.Module:
        arguments = (self.settings, spec, self.reads, outputs)
        if self.settings.layout == "two_path":
            return TwoPathBackbone(*arguments, self.mixer, self.codes, tied=self.predicts == "indices")
        return SlotBackbone(*arguments) if self.settings.layout == "slot" else FrameBackbone(*arguments, self.mixer)

    def make_cue(self, size: int) -> nn.Module:
        """From a clip's actions, a vector to add to each frame of the context. Every frame hears of every action."""
        context = self.spec.context
        width = self.settings.width
        spread = nn.Linear((context + self.spec.block - 1) * size, context * width)
        return nn.Sequential(nn.Flatten(), spread, nn.Unflatten(1, (context, width)))

    def cue_of(self, actions: Tensor | None) -> Tensor | None:
        return (
            None if self.cue is None or actions is None else self.cue(action_vectors(actions, self.spec.action_space))
        )

    def forward(self, inputs: Tensor, actions: Tensor | None = None, slots: Tensor | None = None) -> Tensor:
        """`[B, block, slots, outputs]`"""
        cue = self.cue_of(actions)
        outputs = self.backbone(inputs, cue) if slots is None else self.backbone(inputs, cue, slots)
        return outputs.flatten(2).unflatten(2, (-1, self.outputs))

    def errors(self, outputs: Tensor, true: Tensor) -> Tensor:
        """`[B, block, slots]`"""
        raise NotImplementedError

    def choose(self, outputs: Tensor) -> Tensor:
        """The greedy prediction."""
        raise NotImplementedError

    def predict(self, context: Tokens, actions: Tensor | None = None) -> Tensor:
        return self.choose(self(*self.in_window(context, actions)))

    def in_window(self, context: Tokens, actions: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The inputs of the frames that it reads, and the actions from the first of those on."""
        first = context.vectors.shape[1] - self.spec.context
        return self.standardised(context[:, first:], self.reads), None if actions is None else actions[:, first:]

    def corrupted_context(self, clip: Tokens) -> Tensor:
        strength = strengths(len(clip.vectors), self.settings, clip.vectors.device)
        context = corrupt(clip[:, : self.frames_read], strength, self.settings, self.codes)
        inputs = self.standardised(context, self.reads)
        return inputs if self.reads == "indices" else perturb(inputs, strength, self.settings)

    def future(self, clip: Tokens, first: int | None = None) -> Future:
        """The clip from frame `first` on, which is by default the one after the context."""
        settings = self.settings
        whole = self.standardised(clip, self.predicts)
        slots = None
        weights = None
        if settings.loss_slots is not None:
            slots = torch.rand(whole.shape[0], whole.shape[2]).argsort(dim=1)[:, : settings.loss_slots]
            whole = slot_sequences(whole, slots).transpose(1, 2)
        if settings.steady_weight != 1:
            weights = torch.where(_changes(whole), 1.0, settings.steady_weight)
        return Future(whole[:, first or self.spec.context :], slots, weights)

    def standardised(self, tokens: Tokens, form: Form) -> Tensor:
        return tokens.as_form(form) if form == "indices" else self.standardise(tokens.as_form(form))

    def before_training(self, clips: Tokens) -> None:
        if self.settings.standardise and self.reads != "indices":
            self.standardise.fit(clips.as_form(self.reads))
        if self.codes is not None:
            self.codes.fit(clips)


def _changes(clip: Tensor) -> Tensor:
    """Which slots change within their clip, `[B, 1, slots]`. A standardised vector must move by a tenth."""
    if not clip.is_floating_point():
        return (clip != clip[:, :1]).any(dim=1, keepdim=True)
    squares = (clip - clip.mean(dim=1, keepdim=True)).square().sum(dim=1, keepdim=True)  # `var` is far slower
    return squares.mean(dim=-1) / (clip.shape[1] - 1) > 0.1**2
