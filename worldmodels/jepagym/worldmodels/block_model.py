"""What our world models share: they read a context of tokens and predict the next block."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from jepagym.core.config import departures
from jepagym.core.interfaces import Form, Losses, Spec, Tokens
from jepagym.core.layers import Standardise
from jepagym.worldmodels.backbone import Encoder, FrameBackbone, Mixer, SlotBackbone, TwoPathBackbone
from jepagym.worldmodels.codebook import SeenCodes
from jepagym.worldmodels.corruption import corrupt, perturb, strengths
from jepagym.worldmodels.embedding import PrincipalComponents, slots_of
from jepagym.worldmodels.settings import WorldModelConfig


class BlockModel(nn.Module):
    reads: Form
    predicts: Form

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

    def make_backbone(self, spec: Spec, outputs: int, mixer: Mixer) -> nn.Module:
        arguments = (self.settings, spec, self.reads, outputs)
        if self.settings.layout == "two_path":
            return TwoPathBackbone(*arguments, mixer, self.codes, tied=self.predicts == "indices")
        return SlotBackbone(*arguments) if self.settings.layout == "slot" else FrameBackbone(*arguments, mixer)

    def forward(self, inputs: Tensor, *slots: Tensor) -> Tensor:
        return self.backbone(inputs, *slots).flatten(2).unflatten(2, (-1, self.outputs))

    def errors(self, outputs: Tensor, future: Tensor) -> Tensor:
        """The loss of each token, `[B, block, slots]`. Vectors arrive standardised."""
        raise NotImplementedError

    def choose(self, outputs: Tensor) -> Tensor:
        """The greedy prediction."""
        raise NotImplementedError

    def predict(self, context: Tokens) -> Tensor:
        return self.choose(self(self.standardised(context, self.reads)))

    def loss(self, clip: Tokens) -> Losses:
        settings, shown = self.settings, self.spec.context
        strength = strengths(len(clip.vectors), settings, clip.vectors.device)
        inputs = self.standardised(corrupt(clip[:, : self.frames_read], strength, settings, self.codes), self.reads)
        if self.reads != "indices":
            inputs = perturb(inputs, strength, settings)
        whole = self.standardised(clip, self.predicts)

        if settings.loss_slots is None:
            outputs = self(inputs)
        else:
            slots = torch.rand(whole.shape[0], whole.shape[2]).argsort(dim=1)[:, : settings.loss_slots]
            outputs = self(inputs, slots)
            whole = whole.transpose(1, 2)[torch.arange(len(whole))[:, None], slots].transpose(1, 2)
        errors = self.errors(outputs, whole[:, shown:])
        if settings.steady_weight != 1:
            errors = errors * torch.where(_changes(whole), 1.0, settings.steady_weight)
        return {"prediction": errors.mean()}

    def standardised(self, tokens: Tokens, form: Form) -> Tensor:
        return tokens.as_form(form) if form == "indices" else self.standardise(tokens.as_form(form))

    def before_training(self, clips: Tokens) -> None:
        if self.settings.standardise and self.reads != "indices":
            self.standardise.fit(clips.as_form(self.reads))
        if self.codes is not None:
            self.codes.fit(clips)

    def departures(self) -> list[str]:
        names = ["layout", "position_std", "replace", "swap", "vary_corruption", "loss_slots", "steady_weight"]
        if self.reads != "indices":
            names += ["standardise", "components", "input_noise", "blend"]
        if self.codes is not None:
            names.append("requantize")
        return departures(self.settings, *names)


def _changes(clip: Tensor) -> Tensor:
    """Which slots change within their clip, `[B, 1, slots]`. A standardised vector must move by a tenth."""
    if not clip.is_floating_point():
        return (clip != clip[:, :1]).any(dim=1, keepdim=True)
    return clip.var(dim=1, keepdim=True).mean(dim=-1) > 0.1**2
