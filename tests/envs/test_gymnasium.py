import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common import env_checker

import jepagym.envs  # noqa: F401
from jepagym.core.errors import InputError

IDS = [name for name, spec in gymnasium.registry.items() if spec.entry_point == "jepagym.envs.gym_env:SequenceEnv"]
BALLS = "jepagym/BlinkingBall-v1"
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("mode", ["observed", "blind"])
@pytest.mark.parametrize("name", IDS)
def test_both_checkers_pass_without_warnings(name, mode):
    check_env(gymnasium.make(name, mode=mode, render_mode="rgb_array").unwrapped)
    check_env(gymnasium.make(name, mode=mode, action="frame", reveal=True).unwrapped)
    warnings.filterwarnings("ignore", "The minimal resolution for an image is 36x36")  # for its default CNN
    env_checker.check_env(gymnasium.make(name, mode=mode, render_mode="rgb_array"), skip_render_check=False)


@pytest.mark.parametrize("name", IDS)
def test_a_spec_survives_json(name):
    spec = gymnasium.make(name, horizon=3).spec
    assert gymnasium.make(type(spec).from_json(spec.to_json())).unwrapped.game.horizon == 3


@pytest.mark.parametrize("action", ["factors", "frame"])
@pytest.mark.parametrize("name", IDS)
def test_the_truth_earns_every_reward_after_the_context(name, action):
    env = gymnasium.make(name, action=action, split="test", horizon=70, reveal=True)
    world = env.unwrapped.game.world
    episode = world.episodes("test", np.array([5]))
    times = np.arange(world.context + 70)[None]
    frames = world.frames(episode, times)[0]
    factors = world.events(episode, times)[0, :, : len(world.factors)]
    assert np.array_equal(env.reset(options={"episode": 5})[0], frames[0])
    observations, rewards, terminated, truncated, infos = zip(
        *map(env.step, (frames if action == "frame" else factors)[1:]), strict=True
    )
    assert np.array_equal(observations, frames[1:])
    assert np.array_equal([info["factors"] for info in infos], factors[1:])
    assert rewards == (0.0,) * (world.context - 1) + (1.0,) * 70
    assert not any(terminated) and np.flatnonzero(truncated).tolist() == [len(frames) - 2]
    env.reset(options={"episode": 5})
    assert not any(env.step(stale)[1] for stale in (frames if action == "frame" else factors)[:-1])


@pytest.mark.parametrize("name", IDS)
@given(seed=st.integers(0, 10**6))
def test_blind_mode_shows_nothing_after_the_context(name, seed):
    env = gymnasium.make(name, mode="blind", horizon=66, render_mode="rgb_array").unwrapped
    context = env.game.world.context
    action = env.action_space.sample()
    told = set() if env.game.world.action_space is None else {"action"}
    assert env.reset(seed=seed)[1].keys() == told
    for time in range(1, context + 66):
        observation, *_, info = env.step(action)
        assert info.keys() == told and observation.any() == env.render().any() == (time < context)


@pytest.mark.parametrize(("name", "mode"), list(zip(IDS, ["observed", "blind", "observed"], strict=False)))
def test_native_sync_and_spawned_vector_envs_agree_across_resets(name, mode):
    kinds = {"vector_entry_point": {}, "sync": {}, "async": {"context": "spawn"}}
    envs = [
        gymnasium.make_vec(name, 2, kind, options, mode=mode, horizon=9, reveal=True) for kind, options in kinds.items()
    ]
    try:
        results = [[env.reset(seed=3)] for env in envs]
        guess = results[0][0][1]["factors"]
        for env, transitions in zip(envs, results, strict=True):
            transitions += [env.step(guess) for _ in range(50)]
    finally:
        for env in envs:
            env.close()
    np.testing.assert_equal(results[0], results[1])
    np.testing.assert_equal(results[0], results[2])
    steps = results[0][1:]
    assert sum(step[1].sum() for step in steps) > 0
    ends = [time for time, step in enumerate(steps[:-1]) if step[3].all()]
    assert len(ends) == 3 and not any(steps[end + 1][1].any() for end in ends)


@pytest.mark.parametrize("limit", [1, 7, 99, None, -1])
@pytest.mark.parametrize(
    ("seed", "options"),
    [
        ((1, 2), {}),
        (range(5, 7), {}),
        ([None, 2], {}),
        (None, {"episode": 3}),
        (4, {"reset_mask": np.array([False, True])}),
        (None, {"reset_mask": np.array([True, False]), "episode": 3}),
    ],
)
def test_the_native_vector_env_takes_the_limits_seeds_and_masks_that_sync_takes(limit, seed, options):
    def play(kind):
        env = gymnasium.make_vec(
            BALLS, 2, kind, horizon=4, reveal=True, max_episode_steps=limit, disable_env_checker=True
        )
        guess = env.reset(seed=0)[1]["factors"]
        before = [env.step(guess) for _ in range(3)]
        return [*before, env.reset(seed=seed, options=dict(options)), *(env.step(guess) for _ in range(24))]

    np.testing.assert_equal(play("vector_entry_point"), play("sync"))


def test_numpy_seeds_and_bad_ones():
    env = gymnasium.make_vec(BALLS, 2)
    for seed in (np.int64(1), np.array([1, 2])):
        np.testing.assert_equal(env.reset(seed=seed), env.reset(seed=[1, 2]))
    for seed in ([1], (1, 2, 3), 0.5, [1, 0.5]):
        with pytest.raises(InputError, match="seed"):
            env.reset(seed=seed)


def test_seeding_again_gives_the_bytes_of_a_new_environment():
    used = gymnasium.make(IDS[1])
    new = gymnasium.make(IDS[1])
    used.reset(seed=1)
    for _ in range(7):
        used.step([0, 0])[0][:] = 9  # a caller may do as it likes with its observation
    np.testing.assert_equal([used.reset(seed=1), used.step([0, 0])], [new.reset(seed=1), new.step([0, 0])])


def test_steps_before_reset_and_after_the_end():
    env = gymnasium.make(BALLS, horizon=1).unwrapped
    for unready in (env, gymnasium.make_vec(BALLS, 1)):
        with pytest.raises(ResetNeeded):
            unready.step([0, 0])
    env.reset()
    while not env.step([0, 0])[3]:
        pass
    with pytest.raises(ResetNeeded):
        env.step([0, 0])


@pytest.mark.parametrize("action", [[4, 0], [0, 5], [-1, 0], [0.5, 1.0], [0], 0, None, "up", [[0], [0, 1]]])
def test_actions_outside_the_space(action):
    for env, given_action in [(gymnasium.make(BALLS).unwrapped, action), (gymnasium.make_vec(BALLS, 1), [action])]:
        env.reset()
        with pytest.raises(InputError, match="outside the action space"):
            env.step(given_action)


@pytest.mark.parametrize(
    "settings", [{"mode": "x"}, {"action": "x"}, {"split": "x"}, {"horizon": 0}, {"balls": 99}, {"ball": 3}]
)
def test_bad_settings(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        gymnasium.make(BALLS, **settings)
