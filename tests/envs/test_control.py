import copy
from itertools import combinations

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box, MultiDiscrete
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import PPO
from stable_baselines3.common import env_checker

from jepagym.core.errors import InputError
from jepagym.envs import SwitchMaze, SwitchMazeHard, TwoRooms, check_world, random_play
from jepagym.envs import switch_maze as maze
from jepagym.envs import two_rooms as rooms
from jepagym.envs.world import SPLITS, span

WORLDS = [SwitchMaze, SwitchMazeHard, TwoRooms]
IDS = [f"jepagym/{world.__name__}-v1" for world in WORLDS]
NUMBERS = st.integers(0, 2**31 - 1)
TILES = ".#RBrb12"  # floor, wall, the doors shut and open, the switches


def reachable(world, start):
    """A plain breadth-first search by `step`: each state, and the steps to it."""
    steps = {tuple(start): 0}
    frontier = [start]
    while frontier:
        depth = steps[tuple(frontier[0])] + 1
        after = world.step(np.repeat(frontier, 4, axis=0), np.tile(np.arange(4), len(frontier))).tolist()
        frontier = [state for state in dict.fromkeys(map(tuple, after)) if state not in steps]
        steps |= dict.fromkeys(frontier, depth)
    return np.array([*steps]), np.array([*steps.values()])


@pytest.mark.parametrize("world", WORLDS)
def test_built_in_worlds_pass_check_world(world):
    """Which follows the oracle from each start, and so shows that none is solved and that the oracle wastes no step."""
    check_world(world)


def test_the_rules_of_the_maze():
    def state(top_row, agent):
        return [*map(TILES.index, top_row.ljust(64, "#")), agent]

    moves = [
        (state(".1.Rrb", 0), 0, state(".1.Rrb", 0)),  # the edge
        (state(".1.Rrb", 0), 2, state(".1.Rrb", 0)),  # a wall
        (state(".1.Rrb", 2), 1, state(".1.Rrb", 2)),  # a shut door
        (state(".1.Rrb", 0), 1, state(".1.rRb", 1)),
        (state(".2.Rrb", 2), 3, state(".2.RrB", 1)),
        (state(".1.Rrb", 1), 0, state(".1.Rrb", 1)),  # standing on a switch doesn't press it
        (state(".1.rRb", 2), 1, state(".1.rRb", 3)),
    ]
    before, actions, after = map(np.array, zip(*moves, strict=True))
    np.testing.assert_equal(SwitchMaze().step(before, actions), after)


@given(number=NUMBERS, distance=st.sampled_from(SwitchMaze.distances))
def test_a_maze_agrees_with_a_plain_search(number, distance):
    world = SwitchMaze()
    starts, goals = world.tasks("test", np.array([number]), distance)
    states, steps = reachable(world, starts[0].tolist())
    assert steps[(states == goals).all(axis=1)].tolist() == [distance]
    np.testing.assert_equal(world.distance(starts.repeat(12, axis=0), states[-12:]), steps[-12:])
    assert len(np.unique(states[:, :64], axis=0)) == 4  # every setting of the doors
    frames = world.frames(states)
    assert len({frame.tobytes() for frame in frames}) == len(states)
    np.testing.assert_equal(world.read(starts, frames[None])[0], world.events(states))
    assert len(np.unique(world.events(states), axis=0)) == len(states)


def test_mazes_have_13_tiles_and_no_switch_beside_a_door():
    world = SwitchMaze()
    states = world.starts("train", np.arange(1000))
    cells = world.frames(states).reshape(-1, 8, 8, 8, 24).swapaxes(2, 3).reshape(-1, 192)
    kinds = states[:, :64] + 8 * (np.arange(64) == states[:, 64:])
    pairs = set(zip(kinds.ravel().tolist(), map(bytes, cells), strict=True))
    assert len(pairs) == len(dict(pairs)) == len({picture for _, picture in pairs}) == 13
    for tiles in states[:200, :64].reshape(-1, 8, 8):
        doors = np.argwhere((tiles >= 2) & (tiles < 6))
        switches = np.argwhere(tiles >= 6)
        assert len(switches) == 2 and np.abs(doors[:, None] - switches).sum(axis=2).min() > 1


@pytest.mark.parametrize("world", WORLDS)
def test_splits_share_no_layout(world):
    def layouts(split):
        numbers = np.arange(300)
        states = np.r_[world().starts(split, numbers), world().tasks(split, numbers, 4)[0]]
        shut = np.array([0, 1, 2, 3, 2, 3, 6, 7])
        return set(states[:, 2].tolist() if world is TwoRooms else map(bytes, shut[states[:, :64]]))

    assert all(one.isdisjoint(other) for one, other in combinations(map(layouts, SPLITS), 2))


def test_the_hard_maze_is_the_same_maze_under_fresh_noise():
    hard = SwitchMazeHard(noise=20)
    numbers = np.arange(64)
    starts, goals = hard.tasks("val", numbers, 8)
    np.testing.assert_equal((hard.key(starts), hard.key(goals)), SwitchMaze().tasks("val", numbers, 8))
    after = hard.step(starts, np.zeros(64, int))
    blocked = hard.reached(after, starts)
    assert blocked.any() and all(map(np.any, (hard.frames(after) != hard.frames(starts))[blocked]))
    added = hard.frames(starts).astype(int) - SwitchMazeHard(noise=0).frames(starts)
    assert np.unique(added).tolist() == [*range(21)]
    assert np.unique(starts[:, 65:67]).tolist() == [*range(9)]


def test_unreadable_frames_of_the_maze():
    world = SwitchMaze()
    starts = world.starts("val", np.arange(1))
    frame = world.frames(starts)[0]
    cell, doors = world.events(starts)[0]
    moved = starts.copy()
    moved[0, 64] = np.flatnonzero(starts[0, :64] == maze.FLOOR)[-1]
    two_agents = np.maximum(frame, world.frames(moved)[0])
    frames = np.stack([frame, two_agents, np.zeros_like(frame)])
    assert world.read(starts, frames[None])[0].tolist() == [[cell, doors], [-1, doors], [-1, -1]]


def test_the_rules_of_the_rooms():
    moves = [  # x, y and the door in px; the action; x and y after
        ((10, 10, 40), (1, 0), (14, 10)),
        ((10, 10, 40), (1, 1), (12.8125, 12.8125)),  # cut to length 1: 45 / 64 each way
        ((4, 60, 40), (-0.5, 0.5), (3, 61)),
        ((26, 10, 40), (0.5, 0.5), (27, 12)),  # it slides along the wall
        ((38, 10, 40), (-1, 0), (37, 10)),
        ((26, 43, 40), (1, 0), (30, 43)),
        ((32, 43, 40), (0, 1), (32, 44)),
    ]
    before, actions, after = map(np.array, zip(*moves, strict=True))
    np.testing.assert_equal(TwoRooms().step(16 * before, actions.astype(np.float32))[:, :2] / 16, after)


@given(seed=NUMBERS)
def test_the_disc_stays_out_of_the_wall_and_its_cost_is_the_shortest_path(seed):
    world = TwoRooms()
    play = random_play(world)
    states = play.states(play.episodes("train", seed // 2 + np.arange(16)), span(16, 0, 100))
    x, y, door = states.reshape(-1, 3).T
    assert not ((x > rooms.LEFT) & (x < rooms.RIGHT) & (np.abs(y - door) > rooms.SLACK)).any()

    starts, goals = world.tasks("train", seed // 2 + np.arange(4), 14)
    for start, goal, cost in zip(starts, goals, world.cost(starts, goals), strict=True):
        (x0, y0, door), (x1, y1, _) = sorted([start.tolist(), goal.tolist()])
        if x0 <= rooms.LEFT and x1 >= rooms.RIGHT:
            first, second = door + np.mgrid[-64:65, -64:65]
            legs = np.hypot(rooms.LEFT - x0, first - y0) + np.hypot(x1 - rooms.RIGHT, y1 - second)
            assert 64 * cost == pytest.approx((legs + np.hypot(160, second - first)).min(), abs=0.01)


@pytest.mark.parametrize("world", WORLDS)
def test_random_play_is_what_its_logged_actions_do(world):
    control = world()
    play = random_play(control, horizon=40)
    check_world(play)
    episodes = play.episodes("val", np.arange(64))
    states = episodes[:, :-1]
    actions = play.actions(episodes, span(64, 0, 40))
    for time in range(40):
        states = control.step(states, actions[:, time])
        if time % 7 == 0:  # goes on from where the last call began
            np.testing.assert_equal(play.clip(episodes, time + 1, time + 3)[:, 0], control.frames(states))
    repeats = (actions[:, 1:] == actions[:, :-1]).mean()
    assert repeats == pytest.approx(0.75 if world is TwoRooms else 0.5 + 0.5 / 4, abs=0.03)


def test_random_play_gives_the_same_states_in_any_order_of_calls():
    play = random_play(SwitchMaze(), horizon=60)
    episodes = play.episodes("val", np.arange(5))
    whole = random_play(SwitchMaze(), horizon=60).states(episodes, span(5, 0, 60))
    for number, start in np.random.default_rng(0).integers(0, (5, 50), (60, 2)):
        found = play.states(episodes[number, None], span(1, start, start + 10))
        np.testing.assert_equal(found[0], whole[number, start : start + 10])


def broken(**members):
    return type("Broken", (TwoRooms,), members)


@pytest.mark.parametrize(
    ("world", "message"),
    [
        (broken(action_space=MultiDiscrete([2, 2])), "action_space is"),
        (broken(action_space=Box(-np.inf, np.inf, (2,))), "action_space is"),
        (broken(distances=(4, 2)), "distances is"),
        (broken(frames=lambda self, states: TwoRooms().frames(states) / 255), "frames returns float64"),
        (broken(tasks=lambda self, split, numbers, d: TwoRooms().tasks(split, numbers, d + 1)), "distance gives"),
        (broken(tasks=lambda self, split, numbers, d: TwoRooms().tasks("val", numbers, d)), "not disjoint"),
        (broken(tasks=lambda self, s, numbers, d: TwoRooms().tasks(s, numbers.argsort(), d)), "not deterministic"),
        (type("Broken", (SwitchMaze,), {"step": lambda self, states, actions: states}), "Work on a copy"),
        (type("Broken", (SwitchMaze,), {"events": lambda self, states: 0 * states[:, :2]}), "readout disagrees"),
    ],
)
def test_check_world_names_the_fault(world, message):
    with pytest.raises(InputError, match=f"Broken: .*{message}"):
        check_world(world)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", IDS)
def test_both_checkers_pass_and_ppo_steps(name):
    check_env(gymnasium.make(name, render_mode="rgb_array", reveal=True).unwrapped)
    env_checker.check_env(gymnasium.make(name, render_mode="rgb_array"), skip_render_check=False)
    agent = PPO("CnnPolicy", gymnasium.make(name, distance=2), n_steps=10, batch_size=10, n_epochs=1, device="cpu")
    assert agent.learn(10).ep_info_buffer  # an episode has ended


@pytest.mark.parametrize("name", IDS)
def test_an_episode_ends_on_success_or_at_its_budget(name):
    env = gymnasium.make(name, split="test", reveal=True).unwrapped
    _, info = env.reset(options={"distance": 4, "episode": 7})
    idler = copy.deepcopy(env)
    episodes = env.episodes
    np.testing.assert_equal(info["goal"], episodes.world.frames(episodes.world.tasks("test", np.array([7]), 4)[1])[0])
    steps = [env.step(episodes.world.best_actions(episodes.states, episodes.goals)[0]) for _ in range(4)]
    assert [(*step[1:4], step[4]["distance"]) for step in steps] == [
        *((0.0, False, False, left) for left in (3, 2, 1)),
        (1.0, True, False, 0),
    ]
    ends = [idler.step(0 * env.action_space.sample())[2:4] for _ in range(12)]
    assert ends == [(False, False)] * 11 + [(False, True)]
    for ended in (env, idler):
        with pytest.raises(ResetNeeded):
            ended.step(env.action_space.sample())
    assert gymnasium.make(name).reset()[1].keys() == {"goal"}


@pytest.mark.parametrize(("name", "limit"), list(zip(IDS, [None, 3, 2], strict=True)))
@settings(max_examples=2)
@given(seed=NUMBERS)
def test_the_vector_environment_is_gymnasiums_own(name, limit, seed):
    results = []
    for mode in ("vector_entry_point", "sync"):
        env = gymnasium.make_vec(name, 3, mode, max_episode_steps=limit, distance=2, reveal=True)
        env.action_space.seed(seed)
        transitions = [env.reset(seed=seed), env.reset(seed=(seed, None, 5))]
        transitions += [env.step(env.action_space.sample()) for _ in range(12)]
        transitions += [env.reset(options={"reset_mask": np.array([False, True, False]), "distance": 4})]
        results.append(transitions + [env.step(env.action_space.sample()) for _ in range(2)])
    np.testing.assert_equal(*results)


@pytest.mark.parametrize(
    ("name", "action"),
    [(IDS[0], action) for action in (4, -1, 1.0, [1], None, "up", True)]
    + [(IDS[2], action) for action in ([1.01, 0], [np.nan, 0], [0], 0, [[0], [0, 1]], ["a", "b"])],
)
def test_actions_outside_the_space(name, action):
    for env, given_action in [(gymnasium.make(name).unwrapped, action), (gymnasium.make_vec(name, 1), [action])]:
        env.reset(options={"distance": 2})
        with pytest.raises(InputError, match="outside the action space"):
            env.step(given_action)


@pytest.mark.parametrize("settings", [{"split": "x"}, {"distance": 0}, {"noise": 128}, {"nosie": 3}])
def test_bad_settings(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        gymnasium.make(IDS[1], **settings)


def test_a_distance_that_no_task_has():
    with pytest.raises(InputError, match="shorter distance"):
        gymnasium.make(IDS[2]).reset(options={"distance": 99})
