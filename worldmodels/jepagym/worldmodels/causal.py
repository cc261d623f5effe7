"""A causal Transformer over tokens, after IRIS (Micheli et al. 2023), with a key-value cache.

IRIS puts every token of every frame in one sequence. That costs too much here, so attention runs over time alone: once
for the whole frame, and once for each slot. Within a frame, each token is then drawn given those before it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from timm.layers import Mlp
from torch import Tensor, nn

from jepagym.core.actions import action_size, action_vectors
from jepagym.core.interfaces import Form, Losses, Spec, Tokens
from jepagym.core.layers import learned_table
from jepagym.worldmodels.codebook import SeenCodes
from jepagym.worldmodels.corruption import corrupt, strengths
from jepagym.worldmodels.sampling import sample
from jepagym.worldmodels.settings import WorldModelConfig

STACKED = 5  # frames in each input of the frame path, so that one attention layer can match a run of them


@dataclass
class Cache:
    """All that is kept of the frames that have been read."""

    scene: Tensor  # [B, 1, slots, wide]: the context's mean description, against which a token counts as a change
    recent: Tensor  # [B, STACKED - 1, wide]
    past: dict[nn.Module, Tensor] = field(default_factory=dict)  # each block's keys and values


class Block(nn.Module):
    """Attends to the last `window` steps. Positions are relative, so the cache stays valid as the window slides."""

    def __init__(self, settings: WorldModelConfig, width: int, window: int) -> None:
        super().__init__()
        self.heads, self.window = settings.heads, window
        self.bias = learned_table(settings.heads, window, std=1.0)  # by how far back
        self.project_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project_out = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), Mlp(width, int(width * settings.mlp_ratio)))

    def forward(self, tokens: Tensor, cache: Cache) -> Tensor:
        projected = self.project_in(tokens).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        queries, memory = projected[0], projected[1:]  # [B, heads, T, size], and the keys and values
        if self in cache.past:
            memory = torch.cat([cache.past[self], memory], dim=3)
        cache.past[self] = memory[:, :, :, max(0, memory.shape[3] - self.window + 1) :]
        times = torch.arange(memory.shape[3], device=tokens.device)
        back = times[-tokens.shape[1] :, None] - times
        bias = self.bias[:, back.clamp(0, self.window - 1)].masked_fill((back < 0) | (back >= self.window), -torch.inf)
        attended = F.scaled_dot_product_attention(queries, memory[0], memory[1], bias[None])
        tokens = tokens + self.project_out(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


class Causal(nn.Module):
    predicts: Form = "indices"
    unused_settings = ("layout", "position_std", "standardise", "components", "input_noise", "blend", "steady_weight")

    def __init__(self, spec: Spec, config: WorldModelConfig) -> None:
        super().__init__()
        assert spec.vocabulary is not None
        self.spec, self.settings, self.temperature = spec, config, config.temperature
        width, wide = config.width, 2 * config.width
        self.codes = SeenCodes(spec.vocabulary, spec.dim)
        self.from_index, self.from_vector = learned_table(spec.vocabulary, width, std=0.3), nn.Linear(spec.dim, width)
        self.describe = nn.Sequential(nn.LayerNorm(width), Mlp(width, wide, wide))
        self.places, self.gains = learned_table(spec.slots, width, std=0.1), learned_table(spec.slots, wide, std=0.1)
        self.cue = nn.Linear(action_size(spec.action_space), width) if spec.action_space is not None else None
        self.pool = nn.Sequential(nn.Linear(2 * wide, wide), nn.LayerNorm(wide))
        self.stack = nn.Conv1d(wide, wide, STACKED, groups=wide)
        self.frame_blocks = nn.ModuleList(Block(config, wide, spec.context) for _ in range(config.depth))
        self.to_slots = nn.Sequential(nn.LayerNorm(wide), nn.Linear(wide, config.depth * width))
        self.slot_blocks = nn.ModuleList(Block(config, width, spec.context) for _ in range(config.depth))
        self.from_earlier = nn.Linear(wide, width, bias=False)
        self.mix, self.norm = nn.Sequential(nn.LayerNorm(width), Mlp(width, wide)), nn.LayerNorm(width)
        self.head, self.to_code = nn.Linear(width, spec.vocabulary), nn.Linear(width, spec.dim, bias=False)

    def before_training(self, clips: Tokens) -> None:
        self.codes.fit(clips)

    def loss(self, clip: Tokens, actions: Tensor | None = None) -> Losses:
        """Cross-entropy of each token after the context, given the frames before it and the slots before it."""
        shown, true = self.spec.context, clip.as_form("indices")[:, self.spec.context :]
        strength = strengths(len(true), self.settings, true.device)
        inputs = corrupt(clip[:, :-1], strength, self.settings, self.codes).as_form("indices")
        rows, slots = torch.arange(len(true))[:, None], self.slots_to_train(clip.as_form("indices"))
        tables = self.tables()
        cache = self.begin(inputs[:, :shown], tables)
        hidden = self.read(inputs, actions, tables, cache, slots)[:, shown - 1 :]
        changes = (F.embedding(true, tables[1]) - cache.scene) * (1 + self.gains)
        earlier = (changes.cumsum(dim=2) - changes)[rows, :, slots].transpose(1, 2)  # [B, T, trained slots, wide]
        logits = self.logits(hidden, earlier, self.output_weights())
        return {"next_token": F.cross_entropy(logits.flatten(0, 2), true[rows, :, slots].transpose(1, 2).flatten())}

    def rollout(self, context: Tokens, horizon: int, actions: Tensor | None = None) -> Iterator[Tensor]:
        frames, tables, weights = context.as_form("indices"), self.tables(), self.output_weights()
        cache, time = self.begin(frames, tables), 0
        for _ in range(horizon):
            own_actions = None if actions is None else actions[:, time : time + frames.shape[1]]
            hidden, time = self.read(frames, own_actions, tables, cache)[:, -1], time + frames.shape[1]
            earlier, drawn = torch.zeros_like(cache.scene[:, 0, 0]), []
            for slot, gain in enumerate(1 + self.gains):
                logits = self.logits(hidden[:, slot], earlier, weights)
                drawn.append(sample(logits, self.temperature, self.settings.cutoff))
                earlier = earlier + (tables[1][drawn[-1]] - cache.scene[:, 0, slot]) * gain
            frames = torch.stack(drawn, dim=1)[:, None]
            yield frames

    def read(
        self,
        indices: Tensor,
        actions: Tensor | None,
        tables: tuple[Tensor, Tensor],
        cache: Cache,
        slots: Tensor | None = None,
    ) -> Tensor:
        """From further frames `[B, T, slots]`, what each slot expects next, `[B, T, slots, width]`."""
        changes = (F.embedding(indices, tables[1]) - cache.scene) * (1 + self.gains)
        pooled = self.pool(torch.cat([changes.sum(dim=2), changes.max(dim=2).values], dim=-1))
        recent = torch.cat([cache.recent, pooled], dim=1)
        frames, cache.recent = pooled + self.stack(recent.mT).mT, recent[:, 1 - STACKED :]
        for block in self.frame_blocks:
            frames = block(frames, cache)

        tracks = (F.embedding(indices, tables[0]) + self.places).transpose(1, 2)  # [B, slots, T, width]
        if slots is not None:
            tracks = tracks[torch.arange(len(tracks))[:, None], slots]
        if self.cue is not None and actions is not None:
            tracks = tracks + self.cue(action_vectors(actions, self.spec.action_space))[:, None]
        for block, told in zip(self.slot_blocks, self.to_slots(frames).split(tracks.shape[-1], dim=-1), strict=True):
            tracks = block((tracks + told[:, None]).flatten(0, 1), cache).view_as(tracks)
        return tracks.transpose(1, 2)

    def logits(self, hidden: Tensor, earlier: Tensor, weights: Tensor) -> Tensor:
        hidden = hidden + self.from_earlier(earlier)
        return F.linear(self.norm(hidden + self.mix(hidden)), weights, self.head.bias)

    def begin(self, context: Tensor, tables: tuple[Tensor, Tensor]) -> Cache:
        scene = F.embedding(context, tables[1]).mean(dim=1, keepdim=True)
        return Cache(scene, scene.new_zeros(len(scene), STACKED - 1, scene.shape[-1]))

    def tables(self) -> tuple[Tensor, Tensor]:
        """Each code's embedding, and its description for the frame path. Codes that are alike start alike."""
        embeddings = self.from_index + self.from_vector(self.codes.vectors)
        return embeddings, self.describe(embeddings)

    def output_weights(self) -> Tensor:
        return self.head.weight + self.codes.vectors @ self.to_code.weight

    def slots_to_train(self, clip: Tensor) -> Tensor:
        """`loss_slots` of each clip, `[B, n]`, favouring those that change in it."""
        changes = (clip != clip[:, :1]).any(dim=1)
        return (torch.rand(changes.shape, device=clip.device) + 0.5 * changes).argsort(dim=1, descending=True)[
            :, : self.settings.loss_slots
        ]
