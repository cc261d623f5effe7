"""Models that know the rule of each of the profile's worlds, but for one planted fault. They see only what any does."""

import numpy as np
import torch
from torch import nn

from jepagym.benchmarks.catalogue import track_named
from jepagym.envs.billiards import PARTS, SIZE, VELOCITY, paint, simulate
from jepagym.envs.switch_maze import KINDS
from jepagym.envs.world import apply_rule


class Oracle:
    rule = "oracle"

    def __init__(self, spec):
        self.world = track_named(spec.track).world

    def predict(self, context, horizon, actions=None):
        rules = self.world.rules()
        if "oracle" not in rules:
            return self._walk_the_maze(context, horizon, actions)
        return apply_rule(
            rules.get(self.rule, rules["oracle"]), context, context.shape[1] + np.arange(horizon), actions
        )

    def _walk_the_maze(self, context, horizon, actions):
        maze = self.world.control
        agents, tiles = np.divmod(maze._kinds(context[:, -1]), KINDS)
        states = np.c_[tiles, agents.argmax(axis=1)]
        frames = []
        for step in range(horizon):
            states = maze.step(states, actions[:, step])
            frames.append(maze.frames(states))
        return np.stack(frames, axis=1)


class Forgets(Oracle):
    rule = "remembers_16"  # the other worlds need fewer frames than that


class TakesTheLikeliest(Oracle):
    rule = "likeliest"  # in the other worlds there is only one move


class IgnoresActions(Oracle):
    def predict(self, context, horizon, actions=None):
        if actions is not None:
            actions = actions.copy()
            future = actions[:, context.shape[1] - 1 :]
            future[:] = np.arange(future.shape[1]) % 4
        return super().predict(context, horizon, actions)


class Drifts(Oracle):
    def predict(self, context, horizon, actions=None):
        frames = super().predict(context, horizon, actions).copy()
        frames[:, 60:] = frames[:, 59:60]
        return frames


class GoesBlank(Oracle):
    def predict(self, context, horizon, actions=None):
        frames = super().predict(context, horizon, actions).copy()
        frames[:, 1:] = 0
        return frames


class KnowsTrainingSpeeds(Oracle):
    def predict(self, context, horizon, actions=None):
        if not hasattr(self.world, "pucks"):
            return super().predict(context, horizon, actions)
        tables = self.world._last_tables(context)
        known = np.array(PARTS["seen"][0])
        speeds = known[np.abs(np.abs(tables[..., VELOCITY, None]) - known).argmin(axis=-1)]
        tables[..., VELOCITY] = np.sign(tables[..., VELOCITY]) * speeds
        return paint(tables[..., SIZE], np.stack([simulate(table, horizon).positions[1:] for table in tables]))


class WrapsTheOracle(nn.Module):
    """It trains like any method, and uses nothing of what it learnt."""

    def __init__(self, spec):
        super().__init__()
        self.oracle = Oracle(spec)
        self.unused = nn.Linear(3, 3)

    def loss(self, clip):
        return self.unused(clip.frames.mean(dim=(3, 4))).square().mean()

    def rollout(self, context, horizon):
        shown = (255 * context.frames).round().byte().permute(0, 1, 3, 4, 2).numpy()
        actions = None if context.actions is None else context.actions.numpy()
        return torch.tensor(self.oracle.predict(shown, horizon, actions)).permute(0, 1, 4, 2, 3) / 255
