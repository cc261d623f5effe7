"""What `block_causal` and `ssm` share: from the frames so far, they give all the tokens of the next one at once.

They classify each token's index if the tokens are discrete, and otherwise regress its vector.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from jepagym.core.actions import action_vectors
from jepagym.core.config import config
from jepagym.core.interfaces import Form, Losses, Spec, State, Tokens
from jepagym.core.kernels import cross_entropy
from jepagym.core.layers import Standardise, learned_table
from jepagym.core.outcomes import OutcomeHead
from jepagym.worldmodels.codebook import SeenCodes
from jepagym.worldmodels.corruption import corrupt, perturb, strengths
from jepagym.worldmodels.sampling import sample, sample_coupled
from jepagym.worldmodels.settings import SamplingConfig, SizeConfig, VectorCorruptionConfig
from jepagym.worldmodels.two_path import code_table

Steps = Tensor | None  # a value for each step of a clip, if the world has them

SHARPNESS = 2.0  # of the logits at the start. It makes keeping a token, which most do, quick to learn


@config
class NextFrameConfig(SizeConfig, SamplingConfig, VectorCorruptionConfig):
    clip_length: int | None = Field(
        None, ge=2, description="frames in a training clip; null is the context and six more, from 8 to 64"
    )
    free_embeddings: bool = Field(
        True, description="each code learns an embedding; if false, it has only a linear map of its vector"
    )
    coupled: bool = Field(False, description="a remedy: a frame's tokens are drawn with one random number")


class IndexTokens(nn.Module):
    """Embeds indices, and classifies the next ones with the same table.

    Only the codes that the statistics sample shows are classes, so an unused code costs nothing and is never drawn.
    """

    def __init__(self, spec: Spec, settings: NextFrameConfig, width: int) -> None:
        super().__init__()
        assert spec.vocabulary is not None
        self.settings = settings
        self.codes = SeenCodes(spec.vocabulary, spec.dim)
        self.codes.seen.fill_(True)  # until it is fitted
        self.from_index = learned_table(spec.vocabulary, width, std=0.5)
        if not settings.free_embeddings:
            self.from_index.requires_grad_(False).zero_()
        self.from_vector = nn.Linear(spec.dim, width)
        self.norm = nn.LayerNorm(width)
        self.bias = nn.Parameter(torch.zeros(spec.vocabulary))

    def fit(self, clips: Tokens) -> None:
        self.codes.fit(clips)

    def embed(self, indices: Tensor) -> Tensor:
        return F.embedding(indices, code_table(self.from_index, self.from_vector, self.codes))

    def embed_corrupted(self, tokens: Tokens, strength: Tensor) -> Tensor:
        return self.embed(corrupt(tokens, strength, self.settings, self.codes).as_form("indices"))

    def logits(self, hidden: Tensor) -> Tensor:
        """`[..., seen codes]`"""
        table = code_table(self.from_index, self.from_vector, self.codes)[self.codes.seen]
        return F.linear(self.norm(hidden), table * SHARPNESS / table.shape[1] ** 0.5, self.bias[self.codes.seen])

    def error(self, hidden: Tensor, true: Tokens) -> Tensor:
        indices = true.as_form("indices").flatten()
        classes = (self.codes.seen.cumsum(dim=0) - 1).clamp(min=0)
        errors = cross_entropy(self.logits(hidden.flatten(0, -2)), classes[indices])
        return (errors * self.codes.seen[indices]).mean()

    def draw(self, hidden: Tensor) -> Tensor:
        draw = sample_coupled if self.settings.coupled else sample
        classes = draw(self.logits(hidden), self.settings.temperature, self.settings.cutoff)
        return self.codes.seen.nonzero()[:, 0][classes]


class VectorTokens(nn.Module):
    """Embeds standardised vectors, and regresses the next ones."""

    def __init__(self, spec: Spec, settings: NextFrameConfig, width: int) -> None:
        super().__init__()
        self.settings = settings
        self.standardise = Standardise(spec.slots, spec.dim)
        self.from_vector = nn.Linear(spec.dim, width)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, spec.dim))

    def fit(self, clips: Tokens) -> None:
        self.standardise.fit(clips.vectors)

    def embed(self, vectors: Tensor) -> Tensor:
        return self.from_vector(self.standardise(vectors))

    def embed_corrupted(self, tokens: Tokens, strength: Tensor) -> Tensor:
        vectors = self.standardise(corrupt(tokens, strength, self.settings, None).vectors)
        return self.from_vector(perturb(vectors, strength, self.settings))

    def error(self, hidden: Tensor, true: Tokens) -> Tensor:
        return F.mse_loss(self.head(hidden), self.standardise(true.vectors))

    def draw(self, hidden: Tensor) -> Tensor:
        return self.standardise.undo(self.head(hidden))


class NextFrameModel(nn.Module):
    clips_in_a_row = 1
    outcome_head: OutcomeHead | None

    def __init__(self, spec: Spec, settings: NextFrameConfig, token_width: int) -> None:
        super().__init__()
        self.spec = spec
        self.settings = settings
        self.clip_length = settings.clip_length or min(max(spec.context + 6, 8), 64)
        self.predicts: Form = "indices" if spec.vocabulary else "vectors"
        self.outcome_head = None
        self.tokens: IndexTokens | VectorTokens
        if spec.vocabulary:
            self.tokens = IndexTokens(spec, settings, token_width)
            self.temperature = settings.temperature
            self.unused_settings = ["input_noise", "blend"]
        else:
            self.tokens = VectorTokens(spec, settings, token_width)
            self.unused_settings = ["requantize", "temperature", "cutoff", "free_embeddings"]

    def forward(self, tokens: Tensor, actions: Tensor | None, state: State) -> tuple[Tensor, State]:
        """From further frames `[B, T, slots, width]`, what each token expects next, in that shape, and the new state.

        `actions` `[B, T, size]` follow those frames. `state` is None before the first frame.
        """
        raise NotImplementedError

    def before_training(self, clips: Tokens) -> None:
        self.tokens.fit(clips)

    def loss(self, clip: Tokens, actions: Steps = None, rewards: Steps = None, ends: Steps = None) -> Losses:
        return self.carried_loss(clip, None, actions, rewards, ends)[0]

    def carried_loss(
        self, clip: Tokens, state: State, actions: Steps = None, rewards: Steps = None, ends: Steps = None
    ) -> tuple[Losses, State]:
        """Teacher forcing: each frame is predicted from the true frames before it.

        An episode's first frames can only be guessed, so those of the context are left out, up to half of the clip.
        """
        first = 1 if state is not None else max(1, min(self.spec.context, clip.vectors.shape[1] // 2))
        strength = strengths(len(clip.vectors), self.settings, clip.vectors.device)
        inputs = self.tokens.embed_corrupted(clip[:, :-1], strength)
        hidden, state = self(inputs, self._action_vectors(actions), state)
        hidden = hidden[:, first - 1 :]
        terms = {"next_frame": self.tokens.error(hidden, clip[:, first:])}
        if self.outcome_head is not None and rewards is not None and ends is not None:
            outcomes = self.outcome_head.loss(hidden.amax(dim=2), rewards[:, first - 1 :], ends[:, first - 1 :])
            terms |= {name: term / self.spec.slots for name, term in outcomes.items()}  # each weighs as one token
        return terms, state

    def rollout(self, context: Tokens, horizon: int, actions: Tensor | None = None) -> Iterator[Tensor]:
        """Each frame is read once, so the context may have any length."""
        shown = context.as_form(self.predicts)
        actions = self._action_vectors(actions)
        frame = shown[:, :1]
        state = None
        for time in range(1, shown.shape[1] + horizon):
            hidden, state = self(
                self.tokens.embed(frame), None if actions is None else actions[:, time - 1 : time], state
            )
            if time < shown.shape[1]:
                frame = shown[:, time : time + 1]
            else:
                frame = self.tokens.draw(hidden)
                yield frame

    @property
    def can_advance(self) -> bool:
        """Whether its state has its full size after a context, so that episodes of any age can share a batch."""
        return self.spec.context > 1

    def begin(self, context: Tokens, actions: Tensor) -> State:
        """For `advance`: the last frame, and then the state from those before it."""
        shown = context.as_form(self.predicts)
        at_once = self.clip_length if shown.shape[1] <= self.clip_length else 1  # no more than in training
        state = None
        for frames, taken in zip(shown[:, :-1].split(at_once, dim=1), actions.split(at_once, dim=1), strict=True):
            _, state = self(self.tokens.embed(frames), self._action_vectors(taken), state)
        assert state is not None
        return shown[:, -1], *state

    def advance(self, state: State, action: Tensor) -> tuple[State, tuple[Tensor, Tensor] | None]:
        """One step of `rollout`, with its reward and the probability of an end if it predicts them."""
        hidden, memory = self(self.tokens.embed(state[0][:, None]), self._action_vectors(action[:, None]), state[1:])
        outcome = None if self.outcome_head is None else self.outcome_head(hidden[:, 0].amax(dim=1))
        return (self.tokens.draw(hidden)[:, 0], *memory), outcome

    def _action_vectors(self, actions: Tensor | None) -> Tensor | None:
        return None if actions is None else action_vectors(actions, self.spec.action_space)
