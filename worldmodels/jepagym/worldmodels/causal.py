"""A causal Transformer over tokens, after IRIS (Micheli et al. 2023), with a key-value cache.

IRIS puts every token of every frame in one sequence. That costs too much here, so attention runs over time alone: once
for the whole frame, and once for each slot, which also sees its neighbours. Within a frame, each token is then drawn
given those before it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from jepagym.core.actions import action_size, action_vectors
from jepagym.core.config import config
from jepagym.core.interfaces import Form, Losses, Spec, Tokens
from jepagym.core.kernels import attention
from jepagym.core.layers import Mlp, learned_table
from jepagym.worldmodels.codebook import SeenCodes
from jepagym.worldmodels.corruption import corrupt, strengths
from jepagym.worldmodels.embedding import over_grid
from jepagym.worldmodels.sampling import sample
from jepagym.worldmodels.settings import CorruptionConfig, HeadsConfig, SamplingConfig
from jepagym.worldmodels.two_path import code_table, pool_changes, slot_sequences, tied_weights

STACKED = 5  # frames in each input of the frame path, so that one attention layer can match a run of them


@config
class CausalConfig(HeadsConfig, SamplingConfig, CorruptionConfig):
    mlp_ratio: PositiveFloat = Field(4.0, description="a block's hidden width, over its width")
    loss_slots: PositiveInt | None = Field(None, description="train on this many slots of each clip")
    window: PositiveInt | None = Field(None, description="frames that it attends to; null is as many as the context")
    neighbours: bool = Field(True, description="a slot also reads the eight around it, so that things can move")
    fixed_mean: bool = Field(
        False, description="measure changes against the context's mean for a whole rollout, and not the frame before"
    )


class CodeTables(NamedTuple):
    embeddings: Tensor  # [codes, width], for the slot path
    descriptions: Tensor  # [codes, wide], for the frame path


@dataclass
class Cache:
    """All that is kept of the frames that have been read."""

    scene: Tensor  # [B, 1, slots, wide]: the descriptions against which the next frame's tokens count as changes
    recent: Tensor  # [B, STACKED - 1, wide]
    past: dict[nn.Module, Tensor] = field(default_factory=dict)  # each block's keys and values


class Block(nn.Module):
    """Attends to the last `window` steps. Positions are relative, so the cache stays valid as the window slides."""

    def __init__(self, settings: CausalConfig, width: int, window: int) -> None:
        super().__init__()
        self.heads = settings.heads
        self.window = window
        self.bias = learned_table(settings.heads, window, std=1.0)  # by how far back
        self.project_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project_out = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), Mlp(width, int(width * settings.mlp_ratio)))

    def forward(self, tokens: Tensor, cache: Cache) -> Tensor:
        projected = self.project_in(tokens).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        queries = projected[0]  # [B, heads, T, size]
        memory = projected[1:]  # the keys and values
        if self in cache.past:
            memory = torch.cat([cache.past[self], memory], dim=3)
        cache.past[self] = memory[:, :, :, max(0, memory.shape[3] - self.window + 1) :]
        times = torch.arange(memory.shape[3], device=tokens.device)
        back = times[-tokens.shape[1] :, None] - times
        bias = self.bias[:, back.clamp(0, self.window - 1)].masked_fill((back < 0) | (back >= self.window), -torch.inf)
        keys, values = memory.transpose(2, 3)
        tokens = tokens + self.project_out(attention(queries.transpose(1, 2), keys, values, bias))
        return tokens + self.mlp(tokens)


class Causal(nn.Module):
    """A causal Transformer over tokens that samples them, after IRIS."""

    citations = ("micheli2023iris",)
    predicts: Form = "indices"

    def __init__(self, spec: Spec, config: CausalConfig) -> None:
        super().__init__()
        assert spec.vocabulary is not None
        self.spec = spec
        self.settings = config
        self.temperature = config.temperature
        width = config.width
        wide = 2 * config.width
        window = config.window or spec.context
        self.shown = min(window, spec.context)  # frames of a training clip before the first that is predicted
        self.clip_length = window + spec.block
        self.codes = SeenCodes(spec.vocabulary, spec.dim)
        self.from_index = learned_table(spec.vocabulary, width, std=0.3)
        self.from_vector = nn.Linear(spec.dim, width)
        self.describe = nn.Sequential(nn.LayerNorm(width), Mlp(width, wide, wide))
        self.places = learned_table(spec.slots, width, std=0.1)
        self.gains = learned_table(spec.slots, wide, std=0.1)
        self.cue = nn.Linear(action_size(spec.action_space), width) if spec.action_space is not None else None
        self.pool = nn.Sequential(nn.Linear(2 * wide, wide), nn.LayerNorm(wide))
        self.stack = nn.Conv1d(wide, wide, STACKED, groups=wide)
        self.frame_blocks = nn.ModuleList(Block(config, wide, window) for _ in range(config.depth))
        self.to_slots = nn.Sequential(nn.LayerNorm(wide), nn.Linear(wide, config.depth * width))
        self.slot_blocks = nn.ModuleList(Block(config, width, window) for _ in range(config.depth))
        self.from_earlier = nn.Linear(wide, width, bias=False)
        self.mix = nn.Sequential(nn.LayerNorm(width), Mlp(width, wide))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, spec.vocabulary)
        self.to_code = nn.Linear(width, spec.dim, bias=False)
        self.nearby = nn.Conv2d(spec.dim, width, 3, padding=1) if config.neighbours else None

    def before_training(self, clips: Tokens) -> None:
        self.codes.fit(clips)

    def loss(self, clip: Tokens, actions: Tensor | None = None) -> Losses:
        """Cross-entropy of each token after the context, given the frames before it and the slots before it."""
        shown = self.shown
        true = clip.as_form("indices")[:, shown:]
        strength = strengths(len(true), self.settings, true.device)
        inputs = corrupt(clip[:, :-1], strength, self.settings, self.codes).as_form("indices")
        rows = torch.arange(len(true))[:, None]
        slots = self.slots_to_train(clip.as_form("indices"))
        tables = self.tables()
        cache = self.begin(inputs[:, :shown], tables)
        hidden = self.read(inputs, actions, tables, cache, slots)[:, shown - 1 :]
        before = cache.scene if self.settings.fixed_mean else F.embedding(inputs[:, shown - 1 :], tables.descriptions)
        changes = (F.embedding(true, tables.descriptions) - before) * (1 + self.gains)
        earlier = (changes.cumsum(dim=2) - changes)[rows, :, slots].transpose(1, 2)  # [B, T, trained slots, wide]
        logits = self.logits(hidden, earlier, tied_weights(self.head, self.to_code, self.codes))
        return {"next_token": F.cross_entropy(logits.flatten(0, 2), true[rows, :, slots].transpose(1, 2).flatten())}

    def rollout(self, context: Tokens, horizon: int, actions: Tensor | None = None) -> Iterator[Tensor]:
        frames = context.as_form("indices")
        tables = self.tables()
        weights = tied_weights(self.head, self.to_code, self.codes)
        cache = self.begin(frames, tables)
        time = 0
        for _ in range(horizon):
            step_actions = None if actions is None else actions[:, time : time + frames.shape[1]]
            hidden = self.read(frames, step_actions, tables, cache)[:, -1]
            time += frames.shape[1]
            earlier = torch.zeros_like(cache.scene[:, 0, 0])
            drawn = []
            for slot, gain in enumerate(1 + self.gains):
                logits = self.logits(hidden[:, slot], earlier, weights)
                drawn.append(sample(logits, self.temperature, self.settings.cutoff))
                earlier = earlier + (tables.descriptions[drawn[-1]] - cache.scene[:, 0, slot]) * gain
            frames = torch.stack(drawn, dim=1)[:, None]
            yield frames

    def read(
        self,
        indices: Tensor,
        actions: Tensor | None,
        tables: CodeTables,
        cache: Cache,
        slots: Tensor | None = None,
    ) -> Tensor:
        """From further frames `[B, T, slots]`, what each slot expects next, `[B, T, slots, width]`."""
        described = F.embedding(indices, tables.descriptions)
        before = cache.scene
        if not self.settings.fixed_mean:
            before = torch.cat([before, described[:, :-1]], dim=1)
            cache.scene = described[:, -1:]
        pooled = self.pool(pool_changes((described - before) * (1 + self.gains)))
        recent = torch.cat([cache.recent, pooled], dim=1)
        frames = pooled + self.stack(recent.mT).mT
        cache.recent = recent[:, 1 - STACKED :]
        for block in self.frame_blocks:
            frames = block(frames, cache)

        sequences = slot_sequences(self.embed(indices, tables), slots)  # [B, slots, T, width]
        if self.cue is not None and actions is not None:
            sequences = sequences + self.cue(action_vectors(actions, self.spec.action_space))[:, None]
        additions = self.to_slots(frames).split(sequences.shape[-1], dim=-1)
        for block, addition in zip(self.slot_blocks, additions, strict=True):
            sequences = block((sequences + addition[:, None]).flatten(0, 1), cache).view_as(sequences)
        return sequences.transpose(1, 2)

    def embed(self, indices: Tensor, tables: CodeTables) -> Tensor:
        tokens = F.embedding(indices, tables.embeddings) + self.places
        if self.nearby is None:
            return tokens
        return tokens + over_grid(self.nearby, F.embedding(indices, self.codes.vectors))

    def logits(self, hidden: Tensor, earlier: Tensor, weights: Tensor) -> Tensor:
        hidden = hidden + self.from_earlier(earlier)
        return F.linear(self.norm(hidden + self.mix(hidden)), weights, self.head.bias)

    def begin(self, context: Tensor, tables: CodeTables) -> Cache:
        frames = context if self.settings.fixed_mean else context[:, :1]
        scene = F.embedding(frames, tables.descriptions).mean(dim=1, keepdim=True)
        return Cache(scene, scene.new_zeros(len(scene), STACKED - 1, scene.shape[-1]))

    def tables(self) -> CodeTables:
        embeddings = code_table(self.from_index, self.from_vector, self.codes)
        return CodeTables(embeddings, self.describe(embeddings))

    def slots_to_train(self, clip: Tensor) -> Tensor:
        """`loss_slots` of each clip, `[B, n]`, favouring those that change in it."""
        changes = (clip != clip[:, :1]).any(dim=1)
        priority = torch.rand(changes.shape, device=clip.device) + 0.5 * changes
        return priority.argsort(dim=1, descending=True)[:, : self.settings.loss_slots]
