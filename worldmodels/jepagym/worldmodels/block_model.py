"""What our world models share: the network, and the remedies around each one's loss. All are off in the paper."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from jepagym.core.actions import action_size, action_vectors
from jepagym.core.interfaces import Form, Spec, Tokens
from jepagym.core.layers import Standardise
from jepagym.worldmodels.backbone import Encoder, FrameBackbone, Mixer, SlotBackbone, TwoPathBackbone
from jepagym.worldmodels.codebook import SeenCodes
from jepagym.worldmodels.corruption import corrupt, perturb, strengths
from jepagym.worldmodels.embedding import PrincipalComponents, slots_of
from jepagym.worldmodels.settings import WorldModelConfig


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

    def __init__(self, spec: Spec, config: WorldModelConfig, mixer: Mixer = Encoder) -> None:
        super().__init__()
        self.settings, self.spec, self.frames_read = config, spec, spec.context
        self.codes = SeenCodes(spec.vocabulary, spec.dim) if spec.vocabulary else None
        self.standardise: Standardise | PrincipalComponents = Standardise(slots_of(self.reads, spec), spec.dim)
        self.outputs = (spec.vocabulary or 0) if self.predicts == "indices" else config.components or spec.dim
        outputs = self.outputs
        if config.components and self.reads != "indices":
            self.standardise = PrincipalComponents(slots_of(self.reads, spec), spec.dim, config.components)
            outputs *= spec.slots if self.predicts == "indices" else 1  # a frame's one token answers for every slot
            spec = replace(spec, slots=1, dim=config.components)
        self.backbone = self.make_backbone(spec, outputs, mixer)
        self.cue = self.make_cue(action_size(spec.action_space)) if spec.action_space is not None else None

    def make_backbone(self, spec: Spec, outputs: int, mixer: Mixer) -> nn.Module:
        arguments = (self.settings, spec, self.reads, outputs)
        if self.settings.layout == "two_path":
            return TwoPathBackbone(*arguments, mixer, self.codes, tied=self.predicts == "indices")
        return SlotBackbone(*arguments) if self.settings.layout == "slot" else FrameBackbone(*arguments, mixer)

    def make_cue(self, size: int) -> nn.Module:
        """From a clip's actions, a vector to add to each frame of the context. Every frame hears of every action."""
        context, width = self.spec.context, self.settings.width
        spread = nn.Linear((context + self.spec.block - 1) * size, context * width)
        return nn.Sequential(nn.Flatten(), spread, nn.Unflatten(1, (context, width)))

    def forward(self, inputs: Tensor, actions: Tensor | None = None, slots: Tensor | None = None) -> Tensor:
        """`[B, block, slots, outputs]`"""
        cue = None if self.cue is None or actions is None else self.cue(action_vectors(actions, self.spec.action_space))
        outputs = self.backbone(inputs, cue) if slots is None else self.backbone(inputs, cue, slots)
        return outputs.flatten(2).unflatten(2, (-1, self.outputs))

    def choose(self, outputs: Tensor) -> Tensor:
        """The greedy prediction."""
        raise NotImplementedError

    def predict(self, context: Tokens, actions: Tensor | None = None) -> Tensor:
        return self.choose(self(self.standardised(context, self.reads), actions))

    def corrupted_context(self, clip: Tokens) -> Tensor:
        strength = strengths(len(clip.vectors), self.settings, clip.vectors.device)
        inputs = self.standardised(
            corrupt(clip[:, : self.frames_read], strength, self.settings, self.codes), self.reads
        )
        return inputs if self.reads == "indices" else perturb(inputs, strength, self.settings)

    def future(self, clip: Tokens) -> Future:
        settings, whole, slots, weights = self.settings, self.standardised(clip, self.predicts), None, None
        if settings.loss_slots is not None:
            slots = torch.rand(whole.shape[0], whole.shape[2]).argsort(dim=1)[:, : settings.loss_slots]
            whole = whole.transpose(1, 2)[torch.arange(len(whole))[:, None], slots].transpose(1, 2)
        if settings.steady_weight != 1:
            weights = torch.where(_changes(whole), 1.0, settings.steady_weight)
        return Future(whole[:, self.spec.context :], slots, weights)

    def standardised(self, tokens: Tokens, form: Form) -> Tensor:
        return tokens.as_form(form) if form == "indices" else self.standardise(tokens.as_form(form))

    def before_training(self, clips: Tokens) -> None:
        if self.settings.standardise and self.reads != "indices":
            self.standardise.fit(clips.as_form(self.reads))
        if self.codes is not None:
            self.codes.fit(clips)

    @property
    def unused_settings(self) -> list[str]:
        of_vectors = ["standardise", "components", "input_noise", "blend"] if self.reads == "indices" else []
        return ["temperature", "cutoff", *of_vectors] + (["requantize"] if self.codes is None else [])


def _changes(clip: Tensor) -> Tensor:
    """Which slots change within their clip, `[B, 1, slots]`. A standardised vector must move by a tenth."""
    if not clip.is_floating_point():
        return (clip != clip[:, :1]).any(dim=1, keepdim=True)
    return clip.var(dim=1, keepdim=True).mean(dim=-1) > 0.1**2
