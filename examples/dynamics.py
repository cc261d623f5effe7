"""Plan with dynamics of your own: jepagym run --track two_rooms --model dynamics:OpenFloor --planner cem"""

import torch


class OpenFloor:
    """Knows how the disc moves, and nothing of the wall. A state is the disc's x and y."""

    def encode(self, clip):
        red, _, blue = clip.frames[:, -1].unbind(dim=1)
        disc = red - blue  # all else is grey
        centres = torch.arange(64, device=disc.device) + 0.5
        return torch.stack([disc.sum(dim=1) @ centres, disc.sum(dim=2) @ centres], dim=1) / disc.sum((1, 2))[:, None]

    def step(self, state, action):
        return (state + 4 * action / action.norm(dim=1, keepdim=True).clamp(min=1)).clamp(3, 61)

    def cost(self, state, goal):
        return (state - goal).norm(dim=1)
