"""From tokens to frames: a query for each patch attends to the tokens, and gives that patch's pixels."""

import math
from itertools import zip_longest

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from jepagym.core.config import config
from jepagym.core.errors import require
from jepagym.core.interfaces import Form, Losses, Spec
from jepagym.core.kernels import cross_entropy
from jepagym.core.layers import CrossBlock, Grid, Standardise, anchors, as_tensor, cell_centres, learned_table, patchify
from jepagym.core.training import TrainConfig
from jepagym.envs.world import Frames
from jepagym.worldmodels.embedding import PrincipalComponents, SlotIndexEmbedding, slots_of, vector_embedding
from jepagym.worldmodels.landmarks import Landmarks

RARE = 1e-3  # the share of pixels that may lie outside the colours that are found
SKIP_GAIN = 10  # or its few weights would take thousands of steps to grow
CACHED_LOGITS = 300_000  # made at a time when decoding, so that they are read back from the processor's cache


@config
class DecoderConfig:
    scene: bool = Field(False, description="the paper's decoder, which is given the world's palette and empty scene")
    colours: int = Field(
        16, ge=0, le=255, description="classify pixels if the training frames have at most this many, and else regress"
    )
    patch: PositiveInt = Field(8, description="the side of a patch, in pixels")
    width: PositiveInt = Field(64, description="of each token")
    depth: PositiveInt = Field(3, description="cross-attention blocks")
    heads: PositiveInt = Field(4, description="attention heads")
    mlp_ratio: PositiveFloat = Field(4.0, description="a block's hidden width, over its width")
    position_std: PositiveFloat = Field(0.02, description="of the position embeddings at the start")
    locality: NonNegativeFloat = Field(
        0.0, description="attention bias for each patch of distance, where slots lie on a square lattice"
    )
    skip: bool = Field(False, description="each pixel of the empty scene adds to its own logits")
    neighbours: bool = Field(False, description="after each block, a patch hears from the eight around it")
    query_norm: bool = Field(False, description="a LayerNorm on the queries before their positions are added")
    embed_indices: bool = Field(False, description="discrete tokens enter as indices, not as code vectors")
    standardise: bool = Field(False, description="standardise vectors for each slot and dimension")
    components: PositiveInt | None = Field(
        None, description="vectors enter as this many whitened principal components of a frame"
    )
    expand: NonNegativeInt = Field(
        0, description="the rank of a linear map from all vectors to each patch, for a state that has no grid"
    )
    input_noise: NonNegativeFloat = Field(0.0, description="std, on vectors in training")
    train: TrainConfig = TrainConfig()

    def __post_init__(self) -> None:
        require(self.width % self.heads == 0, "width must be a multiple of heads")
        require(self.components is None or self.standardise, "components needs standardise=true")
        require(self.scene or not self.skip, "skip needs scene=true")


class PixelDecoder(nn.Module):
    """The paper's decoder for Blinking-Ball. Its queries are patches of the empty scene, and it classifies pixels."""

    bias: Tensor | None

    def __init__(self, spec: Spec, settings: DecoderConfig, form: Form, classes: int) -> None:
        super().__init__()
        height, width, _ = spec.frame_shape
        patch = settings.patch
        slots = slots_of(form, spec)
        self.settings = settings
        self.form = form
        self.size = height, width
        self.grid = math.ceil(height / patch), math.ceil(width / patch)
        self.standardise: Standardise | PrincipalComponents = Standardise(slots, spec.dim)
        if form == "indices":
            self.embed: nn.Module = SlotIndexEmbedding(spec, settings.width)
        elif settings.components:
            self.standardise = PrincipalComponents(slots, spec.dim, settings.components)
            self.embed = nn.Linear(settings.components, slots * settings.width)  # back to a token for each slot
        else:
            self.embed = vector_embedding(spec.dim, settings.width, norm=False)
        self.slot_positions = learned_table(slots, settings.width, std=settings.position_std)
        self.query = vector_embedding(3 * patch**2, settings.width, settings.query_norm)
        self.positions = learned_table(self.grid[0] * self.grid[1], settings.width, std=settings.position_std)
        self.blocks = nn.ModuleList(
            CrossBlock(settings.width, settings.heads, settings.mlp_ratio) for _ in range(settings.depth)
        )
        self.spreads = nn.ModuleList()
        if settings.neighbours:
            for _ in range(settings.depth):
                self.spreads.append(nn.Conv2d(settings.width, settings.width, 3, padding=1, groups=settings.width))
        self.head = nn.Sequential(nn.LayerNorm(settings.width), nn.Linear(settings.width, classes * patch**2))
        self.expand = None
        if settings.expand and form != "indices":
            inputs = settings.components or slots * spec.dim
            self.expand = nn.Sequential(
                nn.Linear(inputs, settings.expand), nn.Linear(settings.expand, self.positions.numel())
            )
        self.skip = nn.Parameter(torch.zeros(classes, 3)) if settings.skip else None
        self.register_buffer("bias", _distance_bias(settings, self.grid, slots), persistent=False)
        self._landmarks: Landmarks | None = None

    @property
    def classes(self) -> int:
        return self.to_pixels.out_features // self.settings.patch**2

    @property
    def to_pixels(self) -> nn.Linear:
        linear = self.head[1]
        assert isinstance(linear, nn.Linear)
        return linear

    def pixel_weights(self) -> tuple[Tensor, Tensor]:
        """The last layer's weight and bias, for the classes that are in use."""
        rows = self.classes * self.settings.patch**2
        return self.to_pixels.weight[:rows], self.to_pixels.bias[:rows]

    def forward(self, tokens: Tensor, backdrops: Tensor) -> Tensor:
        """Logits `[B, patches, classes, pixels]`. One backdrop `[1, 3, H, W]` may serve the whole batch."""
        scenes = patchify(backdrops, self.settings.patch)
        hidden = self.head[0](self._attend(tokens, scenes))
        logits = F.linear(hidden, *self.pixel_weights()).unflatten(-1, (self.classes, -1))
        return logits if self.skip is None else logits + self._skipped(self.skip, scenes)

    def _attend(self, tokens: Tensor, scenes: Tensor) -> Tensor:
        """What each patch gathers from the tokens, `[B, patches, width]`."""
        if self.form != "indices":
            tokens = self.standardise(tokens)
            if self.training and self.settings.input_noise:
                tokens = tokens + self.settings.input_noise * torch.randn_like(tokens)
        memory = self.embed(tokens).view(len(tokens), *self.slot_positions.shape) + self.slot_positions
        queries = (self.query(scenes) + self.positions).expand(len(tokens), -1, -1)
        if self.expand is not None:
            queries = queries + self.expand(tokens.flatten(1)).view_as(queries)
        for block, spread in zip_longest(self.blocks, self.spreads):
            queries = block(queries, memory, self.bias)
            if spread is not None:
                queries = queries + spread(queries.unflatten(1, self.grid).movedim(3, 1)).movedim(1, 3).flatten(1, 2)
        return queries

    def _skipped(self, skip: Tensor, scenes: Tensor) -> Tensor:
        colours = scenes.unflatten(-1, (3, -1)) - 0.5  # [B, patches, 3, pixels]
        return (SKIP_GAIN * skip[: self.classes]).expand(
            *colours.shape[:2], -1, -1
        ) @ colours  # unexpanded, torch transposes both

    def loss(self, batch: tuple[Tensor, ...]) -> Losses:
        tokens, backdrops, classes = batch
        targets = patchify(classes[:, None], self.settings.patch)
        return {"pixels": cross_entropy(self(tokens, backdrops).flatten(0, 1), targets.flatten(0, 1).long()).mean()}

    def before_training(self, batch: tuple[Tensor, ...]) -> None:
        if self.form != "indices" and self.settings.standardise:
            self.standardise.fit(batch[0])

    def classify(self, tokens: Tensor, backdrop: Tensor) -> Tensor:
        """Each pixel's class, uint8 `[B, H, W]`."""
        classes, places = self._patches(tokens, backdrop)
        return self.assembled(classes[places])

    def draw(self, tokens: Tensor, backdrop: Tensor, palette: Frames) -> Frames:
        """`palette[classify(...)]`, but a patch that many frames share is coloured once."""
        classes, places = self._patches(tokens, backdrop)
        side = self.settings.patch
        lines = palette.take(classes.numpy(force=True), axis=0).reshape(-1, side, 3)  # each a row of a patch
        numbers = side * places.numpy().reshape(-1, self.grid[0], 1, self.grid[1]) + np.arange(side)[:, None]
        frames = lines.take(numbers, axis=0).reshape(len(tokens), side * self.grid[0], -1, 3)
        return np.ascontiguousarray(frames[:, : self.size[0], : self.size[1]])

    def _patches(self, tokens: Tensor, backdrop: Tensor) -> tuple[Tensor, Tensor]:
        """The classes of some patches `[n, pixels]`, and the frames' patches as places among them `[B, patches]`."""
        scenes = patchify(backdrop, self.settings.patch)
        hidden = torch.cat([self.head[0](self._attend(part, scenes)) for part in tokens.split(128)])
        if self.skip is not None or not hidden.is_cpu:
            classes = self._classes(hidden, scenes).flatten(0, 1)
            return classes, torch.arange(len(classes)).view(hidden.shape[:2])
        if self._landmarks is None or not self._landmarks.are_of(*self.pixel_weights()):
            self._landmarks = Landmarks(*self.pixel_weights(), self.classes, hidden.shape[1])
        places = self._landmarks.find(hidden)
        unmatched = places < 0
        known, places[~unmatched] = places[~unmatched].unique(return_inverse=True)
        classes = self._landmarks.classes[known]
        if unmatched.any():
            others = self._classes(hidden[unmatched][None], scenes)[0]
            places[unmatched] = len(classes) + torch.arange(len(others))
            classes = torch.cat([classes, others])
        return classes, places

    def _classes(self, hidden: Tensor, scenes: Tensor) -> Tensor:
        """uint8 `[B, patches, pixels]`"""
        skipped = None if self.skip is None else self._skipped(self.skip, scenes)
        # The bias as one more weight, since adding it takes a pass over the logits.
        hidden = F.pad(hidden, (0, 1), value=1)
        weight, bias = self.pixel_weights()
        weights = torch.cat([weight.T, bias[None]])
        at_once = len(hidden) if hidden.is_cuda else CACHED_LOGITS // (hidden.shape[1] * len(bias))
        classes = []
        for part in hidden.split(min(max(at_once, 1), 128)):
            logits = (part @ weights).unflatten(-1, (self.classes, -1))
            classes.append(likeliest(logits if skipped is None else logits.add_(skipped)))
        return torch.cat(classes)

    def assembled(self, patches: Tensor) -> Tensor:
        """From `[B, patches, pixels, ...]` to `[B, H, W, ...]`."""
        cells = patches.unflatten(2, (self.settings.patch, -1)).unflatten(1, self.grid).transpose(2, 3)
        return cells.flatten(3, 4).flatten(1, 2)[:, : self.size[0], : self.size[1]]


class ColourDecoder(PixelDecoder):
    """For any world. It learns from pixels alone, and is shown no scene.

    If its training frames have few colours, it classifies each pixel among those. Otherwise it regresses the colour.
    """

    blank: Tensor
    palette: Tensor
    found: Tensor

    def __init__(self, spec: Spec, settings: DecoderConfig, form: Form) -> None:
        super().__init__(spec, settings, form, classes=max(3, settings.colours))
        may_classify = settings.colours > 0
        self.register_buffer("blank", torch.zeros(1, 3, *self.size), persistent=False)
        self.register_buffer("palette", torch.zeros(settings.colours, 3, dtype=torch.uint8), persistent=may_classify)
        self.register_buffer("found", torch.tensor(0), persistent=may_classify)  # how many colours; 0 to regress

    @property
    def classes(self) -> int:
        return int(self.found) or 3

    def before_training(self, batch: tuple[Tensor, ...]) -> None:
        super().before_training(batch)
        colours, counts = _packed(batch[1]).unique(return_counts=True)
        commonest = counts.argsort(descending=True, stable=True)[: self.settings.colours]
        if counts[commonest].sum() >= (1 - RARE) * counts.sum():
            self.found.fill_(len(commonest))
            channels = [colours[commonest] >> shift & 255 for shift in (16, 8, 0)]
            self.palette[: len(commonest)] = torch.stack(channels, dim=1)

    def loss(self, batch: tuple[Tensor, ...]) -> Losses:
        """From tokens and uint8 frames `[B, H, W, 3]`."""
        tokens, frames = batch
        if self.found:
            return super().loss((tokens, self.blank, self._nearest_colours(frames)))
        true = patchify(as_tensor(frames, frames.device), self.settings.patch)
        return {"pixels": F.mse_loss(self(tokens, self.blank).flatten(2), true)}

    def paint(self, tokens: Tensor) -> Frames:
        if self.found:
            return self.draw(tokens, self.blank, self.palette.numpy(force=True))
        colours = [(255 * self(part, self.blank)).clamp_(0, 255).round_().byte() for part in tokens.split(64)]
        return self.assembled(torch.cat(colours).transpose(2, 3)).numpy(force=True)

    def _nearest_colours(self, frames: Tensor) -> Tensor:
        """Each pixel's class, `[B, H, W]`."""
        palette = self.palette[: self.classes].float()
        with torch.autocast(frames.device.type, enabled=False):
            closeness = torch.addmm(
                -palette.square().sum(dim=1, keepdim=True) / 2, palette, frames.flatten(0, 2).float().T
            )
        return likeliest(closeness[None]).view(frames.shape[:3])


def _packed(frames: Tensor) -> Tensor:
    """One number for each pixel's colour."""
    red, green, blue = frames.unbind(dim=-1)
    return red.int() << 16 | green.int() << 8 | blue


def _distance_bias(settings: DecoderConfig, grid: Grid, slots: int) -> Tensor | None:
    """`[heads, patches, slots]`. Each head sees twice as far as the one before."""
    if not settings.locality or math.isqrt(slots) ** 2 != slots:
        return None
    slopes = settings.locality * 0.5 ** torch.arange(settings.heads)
    return -slopes[:, None, None] * torch.cdist(cell_centres(grid), anchors(grid, slots))


def likeliest(logits: Tensor) -> Tensor:
    """`argmax(dim=-2)` as uint8. On a CPU torch's is not vectorised, but its max pooling with channels last is."""
    if not logits.is_cpu:
        return logits.argmax(dim=-2).byte()
    *leading, classes, pixels = logits.shape
    columns = logits.reshape(-1, classes, 1, pixels).permute(0, 3, 1, 2)  # images of classes x 1, a pixel a channel
    _, places = F.max_pool2d(columns, (classes, 1), return_indices=True)
    return torch.from_numpy(places.numpy().astype(np.uint8)).reshape(*leading, pixels)
