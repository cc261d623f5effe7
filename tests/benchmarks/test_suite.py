"""A suite's score, its flags, and the planning suite. The profile has tests of its own."""

import json
from dataclasses import replace

import numpy as np
import pytest

from jepagym.benchmarks import compare, suite, verify
from jepagym.benchmarks.commands.leaderboard import OUR_RESULTS
from jepagym.benchmarks.metrics.suite_score import suite_differences, suite_score
from jepagym.leaderboards.ranking import Items
from jepagym.leaderboards.suite_board import suite_rank
from jepagym.leaderboards.suites import PLANNING, SEQUENCES, Scale

SETTINGS = {"data.episodes": 4, "data.statistics_sample": 2, "method.train.steps": 2, "method.train.batch_size": 2}
TWO = replace(
    SEQUENCES, scales={"first": Scale(rule="rule", floor=0.5), "second": Scale(rule="rule", floor=0.2, oracle=0.8)}
)


def items(*seeds):
    values = np.array(seeds, float)[..., None]
    return Items({"ranked": values}, np.arange(values.shape[1])[:, None])


@pytest.mark.parametrize(
    ("first", "second", "wanted"), [(0.75, 0.35, 0.375), (0.1, 0.8, 0.5), (1.0, 0.95, 1.0), (0.5, 0.0, 0.0)]
)
def test_each_track_runs_from_its_floor_to_its_oracle_and_no_further(first, second, wanted):
    total = suite_score(TWO, {"first": items([first] * 8), "second": items([second] * 8)}).total
    assert [total.mean, *total.ci95, *total.per_seed] == pytest.approx([wanted] * 4)


def test_the_interval_is_over_episodes_and_seeds_and_a_lacking_track_gives_no_score():
    steady = items([0.5] * 400)
    episodes = np.random.default_rng(0).normal(0.75, 0.1, 400)
    low, high = suite_score(TWO, {"first": items(episodes), "second": steady}).total.ci95
    assert high - low == pytest.approx(2 * 1.96 * episodes.std() / 20 / 0.5 / 2, rel=0.1)
    by_seed = suite_score(TWO, {"first": items([0.5] * 8, [1.0] * 8), "second": steady}).total
    assert by_seed.ci95 == pytest.approx([0.25, 0.75]) and by_seed.per_seed is None
    assert suite_score(TWO, {"second": steady}).total is None


def test_a_difference_of_scores_pairs_the_episodes_and_draws_the_seeds_apart():
    steady = items([0.5] * 400)
    episodes = np.random.default_rng(0).normal(0.7, 0.1, 400)
    worse, better = ({"first": items(episodes + gain), "second": steady} for gain in (0, 0.1))
    paired = suite_differences(TWO, better, worse).total
    assert [paired.mean, *paired.ci95] == pytest.approx([0.1] * 3)
    unsteady = {"first": items([0.5] * 8, [1.0] * 8), "second": steady}
    assert suite_differences(TWO, unsteady, unsteady).total.ci95 == pytest.approx([-0.5, 0.5])
    assert suite_differences(TWO, better, {"second": steady}).total is None


def test_whole_suites_are_compared_by_score_and_on_each_track(here):
    baseline = OUR_RESULTS / "planning_suite/lewm.json"
    model = baseline.with_stem("ijepa+conv")
    ours, theirs = (json.loads(path.read_text()) for path in (model, baseline))
    score, *others = compare(baseline, model).differences
    assert score.metric == "suite_score" and score.mean == pytest.approx(
        ours["score"]["mean"] - theirs["score"]["mean"]
    )
    assert {other.model.split()[-1] for other in others} == {part["track"] for part in ours["tracks"]}


def test_the_floors_and_oracles_of_planning_are_the_reference_rows_of_the_board(board):
    for track, scale in PLANNING.scales.items():
        submissions = next(of_track for of_track in board.boards if of_track.track == track).submissions
        rules = {verified.submission.entry.name: verified.score for verified in submissions if verified.reference}
        assert rules.pop("oracle") == pytest.approx(scale.oracle, abs=5e-5)
        assert max(rules.values()) == rules[scale.rule] == pytest.approx(scale.floor, abs=5e-5)


def test_our_profiles_keep_to_the_rules_and_a_tuned_planning_row_says_so(board):
    profiles, planning = board.suites
    for verified in profiles.submissions:
        assert verified.row.unranked is None and verified.submission.command
    assert any("tuned for each track" in verified.row.remarks for verified in planning.submissions)


@pytest.mark.parametrize("flops", [None, 0.0])
def test_a_row_whose_flops_are_unknown_is_not_ranked(here, flops):
    data = json.loads((OUR_RESULTS / "planning_suite/lewm.json").read_text())
    data["tracks"][1]["entry"]["flops"] = flops
    (here / "mine.json").write_text(json.dumps(data))
    row = verify("mine.json").row
    assert suite_rank(row, [row]) is None and f"FLOPs on {data['tracks'][1]['track']} are unknown" in row.unranked


def test_a_model_with_two_planners_has_a_row_for_each(here):
    options = {"method": "rssm", "preset": "smoke", "settings": SETTINGS, "episodes": 1}
    done = suite(**options, planner=["search", "cem"], tracks="switch_maze", out="out")
    assert {row.name for row in done.rows} == {"rssm+search", "rssm+cem"}


def test_a_model_that_fails_on_the_last_track_stops_the_suite_before_any_training(here, cli):
    (here / "mine.py").write_text(
        "from method import BlockNet\n"
        "def make(spec):\n"
        "    model = BlockNet(spec)\n"
        "    model.clip_length = 0 if spec.track == 'billiards' else spec.context + spec.block\n"
        "    return model\n"
    )
    assert "On billiards: The clip_length" in cli("suite --method mine:make --out out", status=2)
    assert not list(here.glob("out/*/stages"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Name a model"),
        ("--method simvp --tracks blinking_ball", "Unknown track of a suite"),
        ("--method simvp --tracks two_rooms memory", "two suites"),
        ("--method simvp --tracks sequences", "can no longer be run"),
        ("--method simvp --tracks planning --draft", "--draft is for the profile"),
        ("--method simvp --preset quick --draft", "Drop --preset"),
        ("--method simvp --set simvp.wdth=3 --dry-run", "wdth"),
        ("--method simvp --set world.balls=3", "a suite's are fixed"),
    ],
)
def test_bad_flags(cli, flags, message):
    assert message in cli(f"suite {flags} --out out", status=2)


def test_planning_has_a_score_under_one_name_whatever_its_planner(here):
    done = suite(method="rssm", tracks="planning", preset="smoke", settings=SETTINGS, episodes=1, out="out")
    (row,) = done.rows
    assert {entry.name for entry in row.entries.values()} == {"rssm+search", "rssm+cem"}
    assert row.name == "rssm" and 0 <= row.score.total.mean <= 1 and row.unranked == "it is a smoke run"
