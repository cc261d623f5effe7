"""Against the real package, which `.ci/run` puts in the folder that JEPAGYM_STABLE_WORLDMODEL names."""

from types import SimpleNamespace

import numpy as np
import torch
from gymnasium.spaces import Discrete

from jepagym.benchmarks import run
from jepagym.core.interfaces import Clip
from jepagym.envs import TwoRooms
from jepagym.worldmodels.planners.stable_worldmodel import Costable


def test_its_solver_plans_with_our_dynamics_in_our_environment(swm):
    from dynamics import OpenFloor

    class Bounded(swm.policy.WorldModelPolicy):
        """Its solvers ignore the bounds of the action space, and our environments don't."""

        def get_action(self, info):
            return super().get_action(info).clip(-1, 1)

    solver = swm.solver.CEMSolver(Costable(OpenFloor(), TwoRooms.action_space), num_samples=32, n_steps=3, topk=6)
    world = swm.World("jepagym/TwoRooms-v1", num_envs=2, image_shape=(64, 64), distance=2, split="val")
    world.set_policy(Bounded(solver, swm.PlanConfig(horizon=3, receding_horizon=1)))
    assert world.evaluate(episodes=6, seed=0)["episode_successes"].tolist() == [1] * 6


def test_its_solver_of_discrete_actions_too(swm):
    class Counter:
        def encode(self, clip):
            return clip.frames.mean(dim=(1, 2, 3, 4))[:, None] * 10

        def step(self, state, action):
            return state + action[:, None] - 1

    solver = swm.solver.CategoricalCEMSolver(Costable(Counter(), Discrete(3)), num_samples=64, n_steps=3, topk=4)
    solver.configure(action_space=Discrete(3), n_envs=2, config=swm.PlanConfig(horizon=3, receding_horizon=1))
    grey = torch.ones(2, 1, 3, 4, 4)
    plans = solver.solve({"pixels": 0.5 * grey, "goal": torch.tensor([0.7, 0.4]).view(2, 1, 1, 1, 1) * grey})
    np.testing.assert_equal(plans["actions"][..., 0].numpy(), [[2, 2, 1], [0, 1, 1]])


def test_its_model_is_scored_here(swm):
    from dynamics import OpenFloor
    from stable_worldmodel.wm.lewm.lewm import LeWM

    class Encoder(torch.nn.Linear):
        def forward(self, pixels, interpolate_pos_encoding):
            return SimpleNamespace(last_hidden_state=OpenFloor().encode(Clip(pixels[:, None]))[:, None])

    class Predictor(torch.nn.Module):
        def forward(self, embeddings, actions):
            return embeddings + 4 * actions

    class Short(TwoRooms):
        distances = (2,)

    model = LeWM(Encoder(1, 1), Predictor(), torch.nn.Identity()).eval()
    settings = {"cem.horizon": 1, "cem.commit": 1, "cem.plans": 16, "cem.rounds": 2, "cem.elites": 2}
    metrics = run(Short, model=model, split="val", episodes=3, settings=settings).results.entries[0].metrics
    assert metrics["success"].mean == 1 and metrics["model_calls"].mean >= 32
