import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from jepagym.benchmarks import collect
from tests.envs.recorded import contents, opened

pytestmark = pytest.mark.usefixtures("here")


class Dimmer(gymnasium.Env):
    """A frame's level is the sum of the actions so far, and an episode ends at 12."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}
    observation_space = gymnasium.spaces.Discrete(20)
    action_space = gymnasium.spaces.Discrete(3, start=1)

    def __init__(self, render_mode=None, grey=False):
        self.render_mode, self.shape = render_mode, (8, 16) if grey else (8, 16, 3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = 0
        return self.level, {}

    def step(self, action):
        self.level += int(action)
        return self.level, 0.0, self.level >= 12, False, {}

    def render(self):
        return np.full(self.shape, self.level, np.uint8)


gymnasium.register("Dimmer-v0", Dimmer, disable_env_checker=True)


@pytest.mark.parametrize("kind", ["npz", "png", "hdf5", "minari"])
def test_each_action_leads_from_its_frame_to_the_next(kind):
    world = opened(collect("Dimmer-v0", "out", episodes=6, size=8, format=kind))
    assert world.frame_shape == (4, 8, 3) and world.action_space.n == 3
    for frames, actions in contents(world):
        assert np.diff(frames[:, 0, 0, 0]).tolist() == (actions + 1).tolist() and frames[-1].min() >= 12


def test_a_seed_repeats_and_a_users_policy_is_followed():
    def levels(folder, **options):
        collect("Dimmer-v0", folder, episodes=4, horizon=5, **options)
        return [np.load(path)["frames"][:, 0, 0, 0].tolist() for path in sorted(Path(folder).glob("*.npz"))]

    assert levels("a") == levels("b") != levels("c", seed=1)
    assert levels("d", agent=lambda: lambda level: 1 + level % 2) == [[0, 1, 3, 5, 7, 9]] * 4
    assert json.loads(Path("a/manifest.json").read_text())["format_version"] == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--env Nothing-v0", "Nothing-v0 can't be made"),
        ("--env Dimmer-v0 --arg grey=true", "doesn't render uint8 frames"),
        ("--env Dimmer-v0 --agent wild:make", "not among the actions"),
        ("--env Dimmer-v0 --format mp4", "Unknown format"),
    ],
)
def test_what_cannot_be_recorded_leaves_nothing(cli, flags, cause):
    Path("wild.py").write_text("def make():\n    return lambda observation: 7\n")
    assert cause in cli(f"collect {flags} --episodes 2 --out out", status=2)
    assert not Path("out").exists()
