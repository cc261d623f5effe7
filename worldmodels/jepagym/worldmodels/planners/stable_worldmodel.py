"""To and from stable-worldmodel, whose solvers and models meet in `get_cost`. This imports nothing of that package."""

from typing import Any

import torch
from torch import Tensor

from jepagym.core.actions import action_size, action_vectors
from jepagym.core.errors import InputError, require
from jepagym.core.interfaces import Clip, Dynamics, State
from jepagym.worldmodels.planners.states import plan_costs

__all__ = ["Costable"]


class Costable:
    """A `Dynamics` as the model of a stable-worldmodel solver."""

    def __init__(self, dynamics: Dynamics, action_space: Any) -> None:
        self.dynamics, self.space = dynamics, action_space

    def get_cost(self, info: dict[str, Any], candidates: Tensor) -> Tensor:
        """`[batch, samples]`, for candidates `[batch, samples, horizon, action]`, which are one-hot if discrete.

        `info` has `pixels` and `goal` as `[batch, samples, time, ...]`: uint8 `[height, width, 3]`, as an environment
        gives them, or float `[3, height, width]` in [0, 1].
        """
        plans = candidates.flatten(2).unflatten(2, (-1, action_size(self.space)))  # a block of actions is many steps
        if hasattr(self.space, "n"):
            plans = plans.argmax(dim=-1)
        else:
            plans = plans.clamp(plans.new_tensor(self.space.low), plans.new_tensor(self.space.high))
        return plan_costs(self.dynamics, self._encode(info["pixels"]), self._encode(info["goal"]), plans)

    def _encode(self, pixels: Any) -> State:
        frames = torch.as_tensor(pixels[:, 0, -1:])  # every sample starts from the same frame
        return self.dynamics.encode(Clip(frames.movedim(-1, -3) / 255 if frames.dtype == torch.uint8 else frames))


class FromCostable:
    """A model with `get_cost`, for `cem` to plan with. A state is the frame itself."""

    def __init__(self, model: Any, action_space: Any) -> None:
        self.model, self.space = model, action_space

    def encode(self, clip: Clip) -> Tensor:
        return clip.frames[:, -1:]

    def step(self, state: State, action: Tensor | None) -> State:
        raise InputError("A model with get_cost judges whole plans, and can't be stepped. Use --planner cem.")

    def plan_costs(self, state: Tensor, goal: Tensor, plans: Tensor) -> Tensor:
        """One episode at a time, as its solvers ask by default. Its own LeWM mixes up the goals of a larger batch."""
        return torch.cat([self._costs(*each) for each in zip(state, goal, plans, strict=True)])

    def _costs(self, state: Tensor, goal: Tensor, plans: Tensor) -> Tensor:
        candidates, samples = action_vectors(plans, self.space)[None], len(plans)
        info = {
            "pixels": state.expand(1, samples, *state.shape),
            "goal": goal.expand(1, samples, *goal.shape),
            "action": torch.zeros_like(candidates[:, :, :1]),
        }
        costs = self.model.get_cost(info, candidates)
        require(
            isinstance(costs, Tensor) and costs.shape == (1, samples),
            f"get_cost returned {getattr(costs, 'shape', type(costs).__name__)}. Return a tensor [1, {samples}].",
        )
        return costs
