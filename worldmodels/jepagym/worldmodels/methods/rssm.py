"""A small recurrent state-space model, after DreamerV3 (Hafner et al. 2023).

A GRU carries the past, and categorical latents carry what each frame adds to it. The posterior sees the frame, and the
prior, which a rollout follows, must guess it. The paper's GRU is split into blocks. Ours has one for the whole frame,
and then one for each cell of the encoder's last map, all with the same weights. Each block has latents of its own.
"""

from collections.abc import Iterator
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from jepagym.core.actions import action_size, action_vectors
from jepagym.core.config import Share, config
from jepagym.core.interfaces import Clip, Losses, Spec
from jepagym.core.kernels import softmax
from jepagym.core.layers import learned_table
from jepagym.core.outcomes import OutcomeHead
from jepagym.core.presets import Settings
from jepagym.core.training import TrainConfig
from jepagym.worldmodels.frame_convs import Decoder, Encoder, RunningStandardise, pooled
from jepagym.worldmodels.patch_maps import Patches, mse
from jepagym.worldmodels.sampling import sample

# The frame's hidden state [B, width] and one-hot latents, and then the same for its cells [B, rows, columns, ...].
State = tuple[Tensor, ...]

DYNAMICS = 1.0  # the weight of the KL term that trains the prior
REPRESENTATION = 0.1  # the weight of the KL term that trains the posterior
UNIFORM = 0.01  # mixed into every categorical


@config
class RSSMConfig:
    grid: PositiveInt = Field(8, description="the encoder halves a frame until no side has more cells")
    channels: PositiveInt = Field(32, description="of the encoder's and the decoder's finer layers")
    width: PositiveInt = Field(128, description="of the GRU's block for the whole frame")
    cell_width: PositiveInt = Field(32, description="of its block for a cell, and of the MLPs")
    latents: PositiveInt = Field(4, description="categoricals of a cell")
    frame_latents: PositiveInt = Field(8, description="categoricals of the whole frame")
    classes: PositiveInt = Field(8, description="of each")
    free_nats: NonNegativeFloat = Field(1.0, description="a frame's KL term has no gradient below this")
    window: PositiveInt = Field(32, description="the most frames of a context in a training clip")
    transitions: PositiveInt = Field(8, description="in a training clip, after those")
    clips_in_a_row: PositiveInt = Field(1, description="of an episode, over which training carries the state")
    imagined: NonNegativeFloat = Field(
        0.0, description="a remedy: the weight of drawing the frames from the prior's own latents"
    )
    temperature: NonNegativeFloat = Field(1.0, description="at which a rollout samples; 0 takes the likeliest latents")
    cutoff: Share = Field(
        0.0, description="a remedy: a class this much less likely than the likeliest is never drawn in a rollout"
    )
    outcomes: bool = Field(True, description="it predicts rewards and ends, in a world that has them")
    train: TrainConfig = TrainConfig(
        steps=1500, batch_size=6, lr=4e-3, weight_decay=0.1, betas=(0.9, 0.95), precision="float32"
    )


def layer(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.SiLU())


class GRU(nn.Module):
    """With the paper's gates, which start inclined to keep the state."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gates = nn.Sequential(nn.Linear(2 * width, 3 * width), nn.LayerNorm(3 * width))

    def forward(self, hidden: Tensor, inputs: Tensor) -> Tensor:
        reset, candidate, update = self.gates(torch.cat([hidden, inputs], dim=-1)).chunk(3, dim=-1)
        return hidden + (update - 1).sigmoid() * ((reset.sigmoid() * candidate).tanh() - hidden)


class StateOutcome(nn.Module):
    """As in the paper, a step's reward and end are read from the state that it leads to."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.head = OutcomeHead(features)

    def forward(self, state: State, action: Tensor, next_state: State) -> tuple[Tensor, Tensor]:
        return self.head(self.features(next_state))

    def features(self, state: State) -> Tensor:
        whole, whole_latents, cells, latents = state
        return torch.cat([whole, whole_latents, torch.cat([cells, latents], dim=-1).amax(dim=(-3, -2))], dim=-1)


class RSSM(nn.Module):
    """A recurrent model with latents that it samples, after DreamerV3."""

    citations = ("hafner2023dreamerv3",)
    recipes: ClassVar[dict[str, Settings]] = {"suite": {"clips_in_a_row": 3}}  # a user's recordings may be too short

    def __init__(self, spec: Spec, config: RSSMConfig) -> None:
        super().__init__()
        narrow = config.cell_width
        latent = config.latents * config.classes
        shared = config.frame_latents * config.classes
        actions = action_size(spec.action_space)
        self.spec = spec
        self.config = config
        self.temperature = config.temperature
        self.clip_length = min(spec.context, config.window) + config.transitions
        self.clips_in_a_row = config.clips_in_a_row
        self.patches = Patches(spec.frame_shape, config.grid)
        self.encoder = Encoder(self.patches, config.channels, narrow)
        self.nearby = nn.Conv2d(narrow, narrow, 3, padding=1)
        self.embed = layer(narrow + latent, narrow)
        self.standardise = RunningStandardise(2 * narrow)
        self.gather = layer(2 * narrow + shared + actions, config.width)
        self.frame_gru = GRU(config.width)
        self.frame_prior = nn.Sequential(layer(config.width, config.width), nn.Linear(config.width, shared))
        self.places = learned_table(*self.patches.grids[-1], narrow, std=0.5)
        self.standardise_seen = RunningStandardise(2 * narrow)
        self.frame_posterior = nn.Sequential(layer(2 * narrow, config.width), nn.Linear(config.width, shared))
        self.broadcast = nn.Linear(config.width + shared + actions, 2 * narrow)
        self.cell_gru = GRU(narrow)
        self.prior = nn.Sequential(layer(narrow, narrow), nn.Linear(narrow, latent))
        self.posterior = nn.Sequential(layer(2 * narrow, narrow), nn.Linear(narrow, latent))
        self.merge = layer(narrow + latent, narrow)
        self.modulate = nn.Linear(shared, 2 * narrow)
        self.to_fine = nn.Linear(shared, config.channels)
        self.decoder = Decoder(self.patches, config.channels, narrow)
        if spec.has_rewards and config.outcomes:
            self.outcome = StateOutcome(config.width + shared + narrow + latent)

    def before_training(self, sample: Clip) -> None:
        self.patches.fit(sample.frames)
        self.encoder.embed.fit(sample.frames)

    def loss(self, clip: Clip) -> Losses:
        return self.carried_loss(clip, None)[0]

    def carried_loss(self, clip: Clip, state: State | None) -> tuple[Losses, State]:
        """The paper's equations 2 and 3. A carried state has seen the clip's first frame already."""
        patches = self.patches(clip.frames if state is None else clip.frames[:, 1:])
        states, posterior = self.observe(patches, clip.actions, state)
        whole, _, cells, _ = states
        frame_prior = self.probabilities(self.frame_prior(whole))
        cell_prior = self.probabilities(self.prior(cells))
        prior = torch.cat([frame_prior, cell_prior.flatten(2, 4)], dim=2)
        terms = {"reconstruction": self.squared_error(states[1:], patches)}
        terms |= kl_terms(posterior, prior, self.config.free_nats)
        if hasattr(self, "outcome") and clip.rewards is not None and clip.ends is not None:
            after_steps = self.outcome.features(states)[:, -clip.rewards.shape[1] :]
            terms |= self.outcome.head.loss(after_steps, clip.rewards, clip.ends)
        if self.config.imagined:
            guessed = frame_prior.flatten(-2), cells, cell_prior.flatten(-2)
            terms["imagined"] = self.config.imagined * self.squared_error(guessed, patches)
        return terms, tuple(part[:, -1] for part in states)

    def rollout(self, context: Clip, horizon: int) -> Iterator[Tensor]:
        state = self.encode(context)
        last = context.frames.shape[1] - 1
        for time in range(last, last + horizon):
            state = self.sample_step(state, None if context.actions is None else context.actions[:, time])
            yield self.decode(state)[:, None]

    def encode(self, clip: Clip) -> State:
        states, _ = self.observe(self.patches(clip.frames), clip.actions)
        return tuple(part[:, -1] for part in states)

    def step(self, state: State, action: Tensor | None, temperature: float = 0.0) -> State:
        steering = state[0][:, :0] if action is None else action_vectors(action, self.spec.action_space)
        whole, embedded = self.advance_frame(state, steering)
        whole_latents = self.drawn(self.probabilities(self.frame_prior(whole)), temperature)
        cells = self.advance_cells(state[2], embedded, torch.cat([whole, whole_latents, steering], dim=1))
        return whole, whole_latents, cells, self.drawn(self.probabilities(self.prior(cells)), temperature)

    def sample_step(self, state: State, action: Tensor | None) -> State:
        return self.step(state, action, self.temperature)

    def decode(self, state: State) -> Tensor:
        return self.patches.undo(self.key(state)[:, None])[:, 0]

    def key(self, state: State) -> Tensor:
        """The patches that the state shows, apart from how it was reached."""
        return self.draw(*state[1:])

    def cost(self, state: State, goal: State) -> Tensor:
        return (self.key(state) - self.key(goal)).square().sum(dim=(1, 2, 3))

    def observe(self, patches: Tensor, actions: Tensor | None, state: State | None = None) -> tuple[State, Tensor]:
        """The state at each frame, and the posterior that its latents are from.

        Given the `state` at the frame before, the first action leads from that frame.
        """
        coarse, _ = self.encoder(patches.flatten(0, 1))
        embeddings = coarse.movedim(1, 3).unflatten(0, patches.shape[:2])
        placed = coarse * (1 + self.places.movedim(2, 0))  # so that the frame's latents can also say where
        summaries = self.standardise_seen(pooled(placed))
        frame_posterior = self.probabilities(self.frame_posterior(summaries)).unflatten(0, patches.shape[:2])
        frame_latents = self.drawn(frame_posterior, 0.0)
        steering = summaries.new_zeros(*patches.shape[:2], action_size(self.spec.action_space))
        if actions is not None:
            first = int(state is None)  # no action leads to an episode's first frame
            steering[:, first:] = action_vectors(actions[:, : patches.shape[1] - first], self.spec.action_space)
        if state is None:
            state = self.blank(embeddings[:, 0])
        steps = []
        for embedding, whole_latents, action in zip(
            embeddings.unbind(1), frame_latents.unbind(1), steering.unbind(1), strict=True
        ):
            whole, embedded = self.advance_frame(state, action)
            cells = self.advance_cells(state[2], embedded, torch.cat([whole, whole_latents, action], dim=1))
            posterior = self.probabilities(self.posterior(torch.cat([cells, embedding], dim=-1)))
            state = whole, whole_latents, cells, self.drawn(posterior, 0.0)
            steps.append((*state, posterior))
        *states, posterior = (torch.stack(series, dim=1) for series in zip(*steps, strict=True))
        return tuple(states), torch.cat([frame_posterior, posterior.flatten(2, 4)], dim=2)

    def blank(self, embedding: Tensor) -> State:
        """The state before an episode's first frame."""
        config = self.config
        batch, rows, columns, _ = embedding.shape
        return (
            embedding.new_zeros(batch, config.width),
            embedding.new_zeros(batch, config.frame_latents * config.classes),
            torch.zeros_like(embedding),
            embedding.new_zeros(batch, rows, columns, config.latents * config.classes),
        )

    def advance_frame(self, state: State, action: Tensor) -> tuple[Tensor, Tensor]:
        """The step of the frame's block, which hears of all cells. Also returns the cells, embedded."""
        whole, whole_latents, cells, latents = state
        embedded = self.embed(torch.cat([cells, latents], dim=-1)).movedim(3, 1)
        heard = torch.cat([self.standardise(pooled(embedded)), whole_latents, action], dim=1)
        return self.frame_gru(whole, self.gather(heard)), embedded

    def advance_cells(self, cells: Tensor, embedded: Tensor, frame: Tensor) -> Tensor:
        """A cell hears of its neighbours, and of the frame's new latents, so that all cells draw one outcome."""
        scale, shift = self.broadcast(frame)[:, None, None].chunk(2, dim=-1)
        nearby = (embedded + self.nearby(embedded)).movedim(1, 3)
        return self.cell_gru(cells, F.silu(torch.addcmul(shift, nearby, 1 + scale)))

    def probabilities(self, logits: Tensor) -> Tensor:
        """`[..., latents, classes]`"""
        classes = self.config.classes
        return (1 - UNIFORM) * softmax(logits.unflatten(-1, (-1, classes))) + UNIFORM / classes

    def drawn(self, probabilities: Tensor, temperature: float) -> Tensor:
        """One-hot, with a straight-through gradient. Training always samples, and cuts nothing off."""
        fixed = probabilities.detach()
        if self.training:
            chosen = sample(fixed.log(), temperature=1.0, cutoff=0.0)
        else:
            chosen = sample(fixed.log(), temperature, self.config.cutoff)
        return (F.one_hot(chosen, self.config.classes) + (probabilities - fixed)).flatten(-2)

    def draw(self, whole_latents: Tensor, cells: Tensor, latents: Tensor) -> Tensor:
        """The frame's latents reach the decoder directly, or they would never come to hold what all cells share."""
        scale, shift = self.modulate(whole_latents)[:, None, None].chunk(2, dim=-1)
        merged = torch.addcmul(shift, self.merge(torch.cat([cells, latents], dim=-1)), 1 + scale)
        return self.decoder(merged.movedim(3, 1), self.to_fine(whole_latents)[..., None, None])

    def squared_error(self, parts: State, patches: Tensor) -> Tensor:
        """Of what `draw` makes of these parts of a clip's states, summed over a frame."""
        true = patches.flatten(0, 1)
        return mse(self.draw(*(part.flatten(0, 1) for part in parts)), true) * true[0].numel()


def kl_terms(posterior: Tensor, prior: Tensor, free_nats: float) -> Losses:
    """One divergence twice: it moves the prior to the posterior, and more weakly the posterior to the prior."""
    return {
        "dynamics": DYNAMICS * divergence(posterior.detach(), prior).clamp(min=free_nats).mean(),
        "representation": REPRESENTATION * divergence(posterior, prior.detach()).clamp(min=free_nats).mean(),
    }


def divergence(first: Tensor, second: Tensor) -> Tensor:
    """KL(first || second), summed over the latents."""
    return (first * (first.log() - second.log())).sum(dim=(-2, -1))
