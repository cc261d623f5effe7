import json
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from jepagym.benchmarks import WindowDataset, compare, export, run, submit, table, verify
from jepagym.benchmarks.catalogue import control, track_named
from jepagym.benchmarks.commands.leaderboard import OUR_RESULTS
from jepagym.benchmarks.metrics import detection
from jepagym.benchmarks.store.results import read_submission
from jepagym.benchmarks.tasks.control.imagined import Imagination
from jepagym.benchmarks.tasks.control.recording import splits
from jepagym.benchmarks.tasks.control.references import TrueGame
from jepagym.benchmarks.tasks.control.true_steps import fork_cells
from jepagym.core.errors import InputError
from jepagym.envs.simulator import Play, open_loop
from jepagym.leaderboards.submission import PackedEvidence
from jepagym.worldmodels.stepping import PredictWindow

ENVS = "tests.benchmarks.control_envs"
SMOKE = "run --track control --preset smoke --env"


def means(entry):
    return {name: metric.mean for name, metric in entry.metrics.items() if metric}


def test_a_true_model_teaches_as_the_game_does_and_a_planted_flaw_is_exploited(here, monkeypatch):
    quick = replace(control.USERS_LEARNER, copies=32, steps_an_update=8, epochs=4, lr=5e-3, checks=2, cloning_steps=50)
    monkeypatch.setattr(control, "USERS_LEARNER", replace(quick, outcome_steps=200))
    models = [f"{ENVS}:CatchRule", f"{ENVS}:magnet", "ignores_actions"]
    settings = {"world.learner_steps": 8192, "world.data_steps": 2000, "world.context": 1}
    done = run("control", env="catch:Catch-v0", model=models, settings=settings)
    right, flawed, ignoring = (means(done.results.entry(name)) for name in models)
    assert means(done.results.entry("oracle"))["learnt_return"] > 0.8
    assert abs(right["scaled_return"] - 1) < 0.2 and abs(right["exploitation"]) < 0.2
    assert right["reward_f1"] == right["end_f1"] == 1 and right["step_mse"] == 0
    assert flawed["imagined_return"] > 0.9 and flawed["scaled_return"] < 0.3 and flawed["exploitation"] > 0.7
    assert flawed["reward_f1"] < 0.9 and flawed["end_f1"] == 1 and abs(ignoring["scaled_return"]) < 0.3
    assert means(done.results.entry("random_play"))["scaled_return"] == pytest.approx(0)
    report = (done.folder / "report.html").read_text()
    assert report.count("has found a way to be paid") == 1 and "They agree to the end" in report
    assert "They part at step 5: the frames differ" in report
    assert done.results.entry(models[1]).diagnostics["learning"]["steps"] == [0, 4096, 8192]
    gaps = {gap.metric: gap for gap in compare(done).differences if gap.model == models[1]}
    assert gaps["learnt_return"].high < 0


@pytest.mark.parametrize("game", ["breakout", "asterix", "space_invaders"])
def test_forks_are_all_right_in_the_true_game_and_all_wrong_without_the_actions(game):
    track = track_named(f"minatar_{game}")
    few = control.Stream.of(control.replay(track.world.simulator, track.plays()["val"][:6], "val"))
    world = control.PlayWorld(track.world.simulator, track.world.context, lambda split: few)
    eval_set = replace(track, world=world).eval_set("val", 6)
    forks = eval_set.forks
    assert forks.kept[..., 0].sum() > 8 and forks.kept[..., 1].sum() > 2
    for stepper, expected in [
        (TrueGame(world.simulator), 1),
        (TrueGame(world.simulator, ignores_actions=True), 0),
        (PredictWindow(lambda context, horizon: context[:, -1:], "still"), 0),
    ]:
        cells = fork_cells(Imagination("it", stepper, world, None), eval_set, forks)
        assert np.nanmean(forks.accuracy(cells)) == expected
    one_wrong_cell = forks.truth.copy()
    episode, slot, length, _, cell = np.argwhere(forks.judged)[0]
    one_wrong_cell[episode, slot, length, -1, cell] += 1
    assert np.argwhere(forks.wrong(one_wrong_cell)).tolist() == [[episode, slot, length]]
    assert not forks.wrong(forks.truth * forks.judged).any()


def test_the_true_game_is_replayed_only_once_an_action_departs_from_the_data(monkeypatch):
    track = track_named("minatar_asterix")
    game = track.world.simulator
    play = track.plays()["val"][0]
    stream = control.Stream.of(control.replay(game, track.plays()["val"][:2], "val"))
    world = control.PlayWorld(game, 1, lambda split: stream)

    def last_frame(actions):
        true_game = TrueGame(game)
        state = true_game.start(world, world.contexts("val", np.array([0])))
        for action in actions:
            step = true_game.step(state, np.array([action]))
            state = step.state
        return step.frames[0]

    departing = np.append(play.actions[:5], (play.actions[5:8] + 1) % 5)
    expected = game.draw(open_loop(game.make(), play.seed, departing).screens[-1])
    assert (last_frame(departing) == expected).all() and (expected != game.draw(stream.screens[8])).any()
    monkeypatch.setattr(control.Stream, "restore", None)
    past_the_end = np.append(play.actions, [0, 1])
    assert (last_frame(past_the_end) == game.draw(stream.screens[len(play.actions)])).all()


def test_f1_pools_counts_and_is_missing_without_a_true_event():
    counts = detection.counts(np.array([True, True, False, False, True]), np.array([True, False, True, False, True]))
    assert counts.sum(axis=0).tolist() == [2, 1, 1] and detection.f1(counts.sum(axis=0)) == pytest.approx(2 / 3)
    assert np.isnan(detection.f1(np.array([0.0, 3, 0])))


def test_the_splits_are_even_samples_of_the_learners_run_and_share_no_episode():
    groups = splits([Play(number, np.zeros(10)) for number in range(4000)], data_steps=10_000, episodes=256)
    assert [len(groups[split]) for split in ("train", "val", "test")] == [1000, 256, 256]
    seeds = {split: [play.seed for play in plays] for split, plays in groups.items()}
    assert len({seed for of_split in seeds.values() for seed in of_split}) == 1512
    assert all(abs(np.mean(of_split) - 2000) < 200 for of_split in seeds.values())


@pytest.fixture(scope="module")
def breakout(tmp_path_factory):
    out = tmp_path_factory.mktemp("breakout")
    settings = {"method.train.batch_size": 2, "world_model.train.batch_size": 2}
    models = {"method": "rssm", "tokenizer": "patch_codes", "world_model": ["conv", "block_causal"]}
    return run("minatar_breakout", preset="smoke", episodes=6, out=out, settings=settings, **models)


def test_a_run_has_every_metric_and_only_models_with_heads_have_their_own(breakout):
    entries = {entry.name: means(entry).keys() for entry in breakout.results.entries}
    assert list(entries)[3:] == ["oracle", "cloned", "best_constant", "random_play"]
    assert {"learnt_return", "scaled_return", "exploitation", "fork_accuracy", "end_f1"} <= entries["patch_codes+conv"]
    assert [name for name, metrics in entries.items() if "own_end_f1" in metrics] == [
        "patch_codes+block_causal",
        "rssm",
    ]
    assert len(breakout.results.entry("oracle").seeds) == 3
    assert "A fork that it got wrong" in (breakout.folder / "report.html").read_text()
    assert "young2019minatar" in (breakout.folder / "references.bib").read_text()
    assert "learnt return" in table(breakout)
    for log in breakout.folder.glob("stages/method-*/log.csv"):
        assert {"reward", "end"} <= set(log.read_text().splitlines()[0].split(","))


def edited(path, change):
    submission = json.loads(Path(path).read_text())
    readouts = PackedEvidence(**submission["evidence"]).unpack().copy()
    change(submission["entry"]["metrics"], readouts[0, :, :, 0])
    Path("edited.json").write_text(json.dumps(submission | {"evidence": PackedEvidence.pack(readouts)}))
    return "edited.json"


def a_higher_return(metrics, readouts):
    metrics["learnt_return"]["mean"] += 0.5


def a_higher_fork_accuracy(metrics, readouts):
    metrics["fork_accuracy"]["mean"] += 0.1


def other_actions(metrics, readouts):
    readouts[:, :256][readouts[:, :256] >= 0] = 2


def an_action_after_the_end(metrics, readouts):
    readouts[0, 255] = 1


def an_unknown_action(metrics, readouts):
    readouts[0, 0] = 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (a_higher_return, "learnt_return.mean is"),
        (a_higher_fork_accuracy, "fork_accuracy.mean is"),
        (other_actions, "doesn't end with the last"),
        (an_action_after_the_end, "after an episode has ended"),
        (an_unknown_action, "that the game lacks"),
    ],
)
def test_verify_replays_a_submission_and_catches_an_edit(breakout, here, change, message):
    verified = submit(breakout, entry="patch_codes+conv", name="mine", out="mine.json")
    assert verified.recomputed == ["learnt_return", "scaled_return", "fork_accuracy"]
    assert verified.submission.command.startswith("jepagym run --track minatar_breakout --tokenizer patch_codes")
    verify(edited("mine.json", lambda metrics, readouts: None))
    with pytest.raises(InputError, match=message):
        verify(edited("mine.json", change))


def test_without_minatar_the_board_builds_and_names_what_it_could_not_replay(breakout, cli, monkeypatch):
    submit(breakout, entry="rssm", name="mine", out="mine.json")
    monkeypatch.setitem(sys.modules, "minatar", None)
    monkeypatch.setenv("JEPAGYM_CACHE", "empty")
    ours = OUR_RESULTS / "switch_maze" / "random_walk.json"
    printed = cli("leaderboard mine.json", ours, "--html", "site")
    assert "mine.json fails" in printed and "pip install 'jepagym[minatar]'" in printed
    assert Path("site/switch_maze.html").exists()
    assert "jepagym[minatar]" in cli("run --track minatar_asterix --preset smoke", status=2)


def test_rewards_and_ends_go_through_export_to_a_users_loss_and_windows(here):
    stream = track_named("minatar_breakout").world.stream("val")
    export("minatar_breakout", "val", "played", episodes=12)
    with np.load("played/episode_00001.npz") as episode:
        steps = slice(stream.firsts[1], stream.firsts[1] + stream.lengths[1])
        assert episode["rewards"].tolist() == stream.rewards[steps].tolist() and episode["terminations"][-1]
    seen = []

    class Method(nn.Linear):
        def loss(self, clip):
            seen.append(clip)
            return self.weight.sum()

        def rollout(self, context, horizon):
            assert context.rewards is None
            return context.frames[:, -1:].expand(-1, horizon, -1, -1, -1)

    settings = {"world.context": 2, "scoring.lpips": "off"}
    run("sequences", data="played", preset="smoke", method=Method(1, 1), settings=settings)
    assert all(clip.rewards.shape == clip.ends.shape == clip.actions.shape for clip in seen)
    ended = torch.cat([clip.frames[:, 1:][clip.ends] for clip in seen])
    assert len(ended) and (ended[:, :, -4:] == 1).all(dim=1).flatten(1).any(dim=1).all()  # the ball is at the bottom

    windows = WindowDataset("minatar_breakout", "val", length=12, actions=True, rewards=True)
    frames, _, rewards, ends = map(torch.stack, zip(*(windows[index] for index in range(64)), strict=True))
    bricks = (frames == torch.tensor([255, 0, 0])).all(dim=-1).sum(dim=(2, 3))
    assert rewards.any() and ends.any() and (bricks.diff()[rewards > 0] <= 0).all()
    with pytest.raises(InputError, match="has no rewards"):
        WindowDataset("switch_maze", rewards=True)


def test_a_users_world_model_gets_the_rewards_that_it_names(here):
    seen = {}

    class Copying(nn.Linear):
        predicts = "indices"

        def loss(self, clip, ends, rewards):
            seen.update(ends=ends, rewards=rewards, frames=clip.indices.shape[1])
            return self.weight.sum()

        def predict(self, context):
            return context.indices[:, -1:]

    run("control", env="catch:Catch-v0", preset="smoke", tokenizer="patch_codes", world_model=Copying(1, 1))
    assert seen["ends"].dtype == torch.bool and seen["rewards"].shape[1] == seen["frames"] - 1
    assert seen["ends"].any() and not seen["rewards"][~seen["ends"]].any()


@pytest.mark.parametrize(
    ("env", "frames", "lacks"),
    [
        (f"{ENVS}:Dot-v0 --set world.make.pay=-2", "observation", "most steps have one"),
        (f"{ENVS}:InDictionary-v0 --method simvp", "camera", "read back exactly"),
        ("minigrid:MiniGrid-Empty-5x5-v0 --set world.size=20 world.max_steps=30", "render", "read back exactly"),
    ],
)
def test_other_kinds_of_environment_run(cli, env, frames, lacks):
    assert lacks in " ".join(cli(f"{SMOKE} {env} --out out").split())
    with np.load("out/play.npz") as stored:
        assert json.loads(str(stored["about"]))["frames"] == frames and stored["screens"].max() > 100
        assert (stored["rewards"].min() < 0) == ("pay" in env)
    assert "has no leaderboard" in cli("submit out --name mine --out mine.json", status=2)
    assert "never imported unasked" in cli("run --config out/recipe.toml", status=2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{ENVS}:Blind-v0", "has no frames"),
        (f"{ENVS}:Dot-v0 --set world.make.pay=0", "gave no reward"),
        (f"{ENVS}:Endless-v0", "world.max_steps=N"),
        (f"{ENVS}:Unseeded-v0", "same seed and actions"),
        (f"{ENVS}:Switches-v0", "a Discrete, or a Box"),
        (f"{ENVS}:InDictionary-v0 --set world.frames=place", "Choose from: camera"),
        (f"{ENVS}:Dot-v0 --set world.sise=8", "world.size"),
        (f"{ENVS}:Dot-v0 --set world.context=30", "truncated after 20 steps"),
        (f"{ENVS}:Dot-v0 --episodes 65", "from 1 to 64"),
        (f"{ENVS}:Dot-v0 --model builtins:object", "can't be stepped"),
        (f"{ENVS}:Dot-v0 --model {ENVS}:CatchRule", "in a step, fails"),
        (f"{ENVS}:Dot-v0 --set conv.widht=3", "no effect"),
        (f"{ENVS}:Dot-v0 --track minatar_breakout", "--env doesn't apply"),
        ("Nowhere-v0", "can't be made"),
    ],
)
def test_bad_input_is_named_before_the_learner_starts(cli, monkeypatch, flags, message):
    monkeypatch.setattr("jepagym.benchmarks.tasks.control.recording.record", None)
    monkeypatch.setattr("jepagym.benchmarks.tasks.control.users_env.PATIENCE", 500)
    monkeypatch.setenv("JEPAGYM_CACHE", "empty")
    assert message in cli(f"{SMOKE} {flags}", status=2)
    assert not Path("runs").exists()


@pytest.mark.parametrize("game", ["breakout", "asterix", "space_invaders"])
def test_every_tokenizer_has_a_code_for_nearly_every_patch_of_a_game(game):
    track = track_named(f"minatar_{game}")
    recipe = track.presets["suite"]
    frames = track.world.simulator.draw(track.world.stream("val").screens[::20])
    for patch, codes in [
        (recipe["patch_codes.patch"], recipe["patch_codes.codes"]),
        (recipe["tokenizer.encoder.patch"], recipe["tokenizer.quantizer.codes"]),
    ]:
        across = frames.shape[1] // patch
        patches = frames.reshape(-1, across, patch, across, patch, 3).swapaxes(2, 3).reshape(-1, 3 * patch**2)
        commonest = Counter(map(bytes, patches)).most_common(codes)
        assert sum(count for _, count in commonest) > 0.999 * len(patches)


@pytest.mark.parametrize("game", ["breakout", "asterix", "space_invaders"])
def test_no_policy_exploits_the_outcome_model_in_our_rows_of_the_true_game(game):
    row = read_submission(OUR_RESULTS / f"minatar_{game}" / "true_game.json")
    low, high = row.entry.metrics["exploitation"].ci95
    assert row.protocol == track_named(row.track).protocol and low < 0 < high
