"""A state-space world model, after S4WM (Deng et al. 2023) and R2I (Samsami et al. 2024).

A frame's tokens are pooled into one vector, with its action. All that is remembered of earlier frames lies in the
states of diagonal linear recurrences, which are trained in parallel over time, and rolled out a step at a time.
"""

import math
from typing import ClassVar

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from jepagym.core.actions import action_size
from jepagym.core.config import config
from jepagym.core.interfaces import Spec
from jepagym.core.layers import Mlp
from jepagym.core.presets import Settings
from jepagym.worldmodels.embedding import over_grid
from jepagym.worldmodels.next_frame import NextFrameConfig, NextFrameModel

States = tuple[Tensor, ...]  # for each block, its complex state as pairs of numbers: [B, ..., modes, 2]

HARMONICS = 8  # the modes' frequencies start as this many multiples of their step
LAPTOP = {"width": 192, "depth": 2, "mlp_ratio": 2, "requantize": 0, "train.lr": 5e-3}


@config
class SSMConfig(NextFrameConfig):
    width: PositiveInt = Field(256, description="of a frame's vector; a block has half as many complex modes")
    depth: PositiveInt = Field(4, description="blocks")
    token_width: PositiveInt = Field(48, description="of each token, before and after the blocks")
    mlp_ratio: PositiveFloat = Field(2.0, description="a block's hidden width, over its width")
    clips_in_a_row: PositiveInt = Field(1, description="training clips of one episode, over which the state is carried")


class Recurrence(nn.Module):
    """x[t] = a x[t - 1] + B u[t], and y[t] = Re(C x[t]) + D u[t], with one complex number a for each mode."""

    start: Tensor

    def __init__(self, width: int, longest: int) -> None:
        super().__init__()
        modes = math.ceil(width / 2)
        # S4D's start, log a = step * (-1/2 + i pi n), with memories from one frame to twice the longest.
        steps = torch.logspace(math.log10(1 / longest), math.log10(2), modes)
        self.register_buffer("start", torch.stack([steps / 2, steps * math.pi * (torch.arange(modes) % HARMONICS)]))
        self.change = nn.Parameter(torch.zeros(2, modes))  # apart from the start, which weight decay would forget
        self.b = nn.Linear(width, 2 * modes, bias=False)
        self.c = nn.Linear(2 * modes, width)
        self.d = nn.Parameter(torch.ones(width))

    def forward(self, inputs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """On `[B, T, ..., width]`."""
        decay = self.start[0] * self.change[0].exp()
        a = torch.polar((-decay).exp(), self.start[1] + self.start[0] * self.change[1])
        gain = (-torch.expm1(-2 * decay)).sqrt()  # so that slow modes are no larger than fast ones
        x = gain * torch.view_as_complex(self.b(inputs).float().unflatten(-1, (-1, 2)))
        if state is not None:
            x = torch.cat([x[:, :1] + a * torch.view_as_complex(state)[:, None], x[:, 1:]], dim=1)
        states = torch.view_as_real(scan(a, x))
        return self.c(states.flatten(-2)) + self.d * inputs, states[:, -1]


def scan(a: Tensor, x: Tensor) -> Tensor:
    """The sums over s <= t of a^(t - s) x[s], for all t at once. Each pass doubles how far back they reach."""
    reach = 1
    while reach < x.shape[1]:
        x = torch.cat([x[:, :reach], x[:, reach:] + a * x[:, :-reach]], dim=1)
        a = a * a
        reach *= 2
    return x


class Block(nn.Module):
    def __init__(self, width: int, mlp_ratio: float, longest: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.recurrence = Recurrence(width, longest)
        self.gate = nn.Sequential(nn.GELU(), nn.Linear(width, 2 * width), nn.GLU())
        self.mlp = nn.Sequential(nn.LayerNorm(width), Mlp(width, int(width * mlp_ratio)))

    def forward(self, frames: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        remembered, state = self.recurrence(self.norm(frames), state)
        frames = frames + self.gate(remembered)
        return frames + self.mlp(frames), state


class SSM(NextFrameModel):
    """A stack of diagonal linear recurrences over frames' tokens, after S4WM and R2I."""

    citations = ("deng2023s4wm", "samsami2024r2i")
    recipes: ClassVar[dict[str, Settings]] = dict.fromkeys(("brief", "quick", "full", "suite"), LAPTOP)

    def __init__(self, spec: Spec, config: SSMConfig) -> None:
        super().__init__(spec, config, config.token_width)
        width = config.width
        narrow = config.token_width
        self.clips_in_a_row = config.clips_in_a_row
        self.places = nn.Parameter(torch.zeros(spec.slots, narrow))  # zero, so that what is learnt holds in every place
        self.describe = nn.Sequential(nn.Linear(narrow, narrow), nn.ReLU())
        self.to_frame = nn.Sequential(nn.Linear(2 * narrow, width), nn.LayerNorm(width))
        self.cue = nn.Linear(action_size(spec.action_space), width + narrow) if spec.action_space is not None else None
        longest = max(spec.context, self.clip_length)
        self.blocks = nn.ModuleList(Block(width, config.mlp_ratio, longest) for _ in range(config.depth))
        self.to_slots = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * narrow))
        self.nearby = nn.Conv2d(narrow, narrow, 3, padding=1)
        self.slot_block = Block(narrow, 2 * config.mlp_ratio, longest)

    def forward(self, tokens: Tensor, actions: Tensor | None, state: States | None) -> tuple[Tensor, States]:
        described = self.describe(tokens + self.places)
        frames = self.to_frame(torch.cat([described.mean(dim=2), described.amax(dim=2)], dim=-1))  # [B, T, width]
        hidden = tokens + over_grid(self.nearby, tokens)
        if self.cue is not None and actions is not None:
            for_frame, for_slots = self.cue(actions).split([frames.shape[-1], hidden.shape[-1]], dim=-1)
            frames = frames + for_frame
            hidden = hidden + for_slots[:, :, None]
        states = []
        for number, block in enumerate(self.blocks):
            frames, latest = block(frames, None if state is None else state[number])
            states.append(latest)

        # One vector can't hold a frame's detail, so each slot, with its neighbours, has a recurrence too.
        scale, shift = self.to_slots(frames)[:, :, None].chunk(2, dim=-1)
        hidden, latest = self.slot_block(torch.addcmul(shift, hidden, 1 + scale), None if state is None else state[-1])
        return hidden, (*states, latest)
