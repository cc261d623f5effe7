"""Networks from a context `[B, context, slots, ...]` to outputs `[B, block, slots, outputs]`.

A `cue` `[B, context, width]` carries the actions, in a world that has them.
"""

from collections.abc import Callable

import torch
from timm.layers import Mlp
from torch import Tensor, nn

from jepagym.core.interfaces import Form, Spec
from jepagym.core.layers import learned_table, self_attention_blocks
from jepagym.worldmodels.codebook import SeenCodes
from jepagym.worldmodels.embedding import SlotIndexEmbedding, slots_of, vector_embedding
from jepagym.worldmodels.settings import WorldModelConfig

Mixer = Callable[[WorldModelConfig, int, int], nn.Module]
"""Makes the layers that mix a sequence of a given length and width."""


class Encoder(nn.Module):
    """A non-causal Transformer."""

    def __init__(self, settings: WorldModelConfig, length: int, width: int) -> None:
        super().__init__()
        self.positions = learned_table(length, width, std=settings.position_std)
        self.blocks = self_attention_blocks(settings.depth, width, settings.heads, settings.mlp_ratio)
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, additions: Tensor | None = None) -> Tensor:
        """`additions` has one tensor like `tokens` for each block, added before it."""
        tokens = tokens + self.positions
        for index, block in enumerate(self.blocks):
            tokens = block(tokens if additions is None else tokens + additions[index])
        return self.norm(tokens)


class SlotBackbone(nn.Module):
    """One token for each slot of each frame, as published."""

    def __init__(self, settings: WorldModelConfig, spec: Spec, reads: Form, outputs: int) -> None:
        super().__init__()
        self.block = spec.block
        self.embed = _shared_embedding(settings, spec, reads, settings.width)
        slots = slots_of(reads, spec)
        self.time = learned_table(spec.context, 1, settings.width, std=settings.position_std)
        self.slot = learned_table(slots, settings.width, std=settings.position_std)
        self.encoder = Encoder(settings, 1, settings.width)
        self.head = nn.Linear(settings.width, outputs)

    def forward(self, context: Tensor, cue: Tensor | None) -> Tensor:
        tokens = self.embed(context) + self.time + self.slot
        if cue is not None:
            tokens = tokens + cue[:, :, None]
        return self.head(self.encoder(tokens.flatten(1, 2)).view_as(tokens)[:, -self.block :])


class FrameBackbone(nn.Module):
    """One token a frame: the slots' embeddings are summed, and each slot has a head."""

    def __init__(self, settings: WorldModelConfig, spec: Spec, reads: Form, outputs: int, mixer: Mixer) -> None:
        super().__init__()
        self.block, self.slots, self.reads = spec.block, slots_of(reads, spec), reads
        if reads == "indices":
            self.embed: nn.Module = SlotIndexEmbedding(spec, settings.width, std=self.slots**-0.5)
        else:
            self.embed = vector_embedding(self.slots * spec.dim, settings.width, settings.standardise)
        self.encoder = mixer(settings, spec.context, settings.width)
        self.heads = nn.Linear(settings.width, self.slots * outputs)

    def forward(self, context: Tensor, cue: Tensor | None) -> Tensor:
        frames = self.embed(context).sum(dim=2) if self.reads == "indices" else self.embed(context.flatten(2))
        if cue is not None:
            frames = frames + cue
        return self.heads(self.encoder(frames)[:, -self.block :]).unflatten(-1, (self.slots, -1))


class TwoPathBackbone(nn.Module):
    """Attention over time only. A frame path sees what changes anywhere, and tells a path shared by all slots.

    A slot's future is mostly a rearrangement of its own past, which the slot path can copy whatever the scene.
    """

    def __init__(
        self,
        settings: WorldModelConfig,
        spec: Spec,
        reads: Form,
        outputs: int,
        mixer: Mixer,
        codes: SeenCodes | None,
        tied: bool,
    ) -> None:
        super().__init__()
        width, wide = settings.width, settings.width // settings.heads * 3 // 2 * settings.heads
        self.block, self.depth, self.codes, self.reads = spec.block, settings.depth, codes, reads
        self.context = spec.context
        self.from_vector = nn.Linear(spec.dim, width)
        self.from_index = learned_table(spec.vocabulary or 0, width, std=0.3) if reads == "indices" else None
        self.norm = nn.LayerNorm(width)
        self.describe = Mlp(width, 2 * width, wide)
        self.pool = vector_embedding(2 * wide, wide, norm=True)
        self.frame_path = mixer(settings, spec.context, wide)
        self.to_slots = nn.Linear(wide, settings.depth * width)
        self.slot_path = mixer(settings, spec.context, width)
        self.head = nn.Linear(width, outputs)
        self.to_code = nn.Linear(width, spec.dim, bias=False) if tied else None

    def forward(self, context: Tensor, cue: Tensor | None, slots: Tensor | None = None) -> Tensor:
        """With `slots` `[B, n]`, outputs for only those."""
        tokens, described = self._embed(context)
        changes = described - described[:, : self.context].mean(dim=1, keepdim=True)  # [B, T, slots, wide]
        frames = self.frame_path(self.pool(torch.cat([changes.sum(dim=2), changes.max(dim=2).values], dim=-1)))

        if cue is not None:
            tokens = tokens + cue[:, :, None]
        tracks = tokens.transpose(1, 2)  # [B, slots, T, width]
        if slots is not None:
            tracks = tracks[torch.arange(len(tracks))[:, None], slots]
        additions = self.to_slots(frames).repeat_interleave(tracks.shape[1], dim=0).unflatten(-1, (self.depth, -1))
        hidden = self.slot_path(tracks.flatten(0, 1), additions.movedim(2, 0)).view_as(tracks)
        hidden = hidden.transpose(1, 2)[:, -self.block :]
        if self.to_code is None or self.codes is None:
            return self.head(hidden)
        return nn.functional.linear(hidden, self.head.weight + self.codes.vectors @ self.to_code.weight, self.head.bias)

    def _embed(self, context: Tensor) -> tuple[Tensor, Tensor]:
        if self.from_index is None or self.codes is None:
            tokens = self.norm(self.from_vector(context))
            return tokens, self.describe(tokens)
        # There are far fewer codes than tokens in a batch, so the MLP runs on the table.
        table = self.norm(self.from_index + self.from_vector(self.codes.vectors))
        return nn.functional.embedding(context, table), nn.functional.embedding(context, self.describe(table))


def _shared_embedding(settings: WorldModelConfig, spec: Spec, reads: Form, width: int) -> nn.Module:
    if reads == "indices":
        return nn.Embedding(spec.vocabulary or 0, width)
    return vector_embedding(spec.dim, width, settings.standardise)
