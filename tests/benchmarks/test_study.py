"""benchmarks/study.py: its statistics against known answers, and how it stops and goes on."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from benchmarks import study
from jepagym.core import cache
from tests.conftest import ROOT

FAMILIES = list(study.FAMILIES[:5])
FLAGS = ["--out", "out", "--families", *FAMILIES]


def test_spearman_and_its_interval_match_a_worked_example():
    """The squared differences of rank add up to 10, so r = 1 - 60 / 990, and atanh(r) = ln(32) / 2."""
    found = study.spearman(np.exp(np.arange(10)), [1, 0, 3, 2, 5, 4, 7, 6, 9, 8])
    assert found.mean == pytest.approx(31 / 33)
    assert found.ci95 == pytest.approx([0.6877, 0.9895], abs=1e-4)


def test_ties_get_their_mean_rank_and_missing_values_are_left_out():
    first, second = np.random.default_rng(0).integers(5, size=(2, 12)).astype(float)
    found = study.spearman([*first, math.nan, 9], [*second, 9, math.nan])
    assert found.mean == pytest.approx(stats.spearmanr(first, second).statistic)
    assert study.spearman([0] * 10, range(10)).mean is None


def test_a_perfect_order_is_not_certain_and_one_family_above_nine_zeros_has_no_interval():
    low, high = study.spearman(range(10), range(10)).ci95
    assert 0.9 < low < 0.97 and high == pytest.approx(1)
    assert study.spearman(range(10), range(10, 0, -1)).ci95 == pytest.approx([-high, -low])
    lone = study.spearman([0] * 9 + [1], [0] * 9 + [1])
    assert lone.mean == pytest.approx(1) and lone.ci95 is None


@pytest.mark.parametrize("pearson", [0, 0.8])
def test_the_interval_of_ten_families_holds_the_truth_95_times_in_100(pearson):
    truth = 6 / math.pi * math.asin(pearson / 2)  # of a normal pair
    samples = np.random.default_rng(0).multivariate_normal([0, 0], [[1, pearson], [pearson, 1]], (500, 10))
    intervals = np.array([study.spearman(*sample.T).ci95 for sample in samples])
    assert 0.93 <= np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])) <= 0.98


@pytest.fixture
def measured(here, monkeypatch):
    """The jobs that ran. The full budget adds to every value, so a correlation across budgets would be positive."""
    jobs = []

    def measure(job, options):
        jobs.append(job)
        place = FAMILIES.index(job.family)
        more = 10.0 * (job.budget == "full")
        if job.track == "profile":
            values = dict.fromkeys(study.PROFILE_VALUES, more + place)
            return values | {"Memory": 0.0, "Physics": more + (place if more else -place)}
        earned = more + {"minatar_asterix": [1, 0, 2, 3, 4][place]}.get(job.track, place if more else -place)
        return {"learnt_return": earned, "scaled_return": earned, "step_mse": -earned, "fork_accuracy": -earned}

    monkeypatch.setattr(study, "measure", measure)
    monkeypatch.setattr(study, "check", lambda job, options: None)
    return jobs


@pytest.mark.real_plots
def test_each_column_correlates_within_its_own_game_and_budget(measured):
    table = study.study(Path("out"), FAMILIES, False, {})
    rows = {row[0].text: [cell.value for cell in row[1:]] for row in table.rows}
    assert table.columns[1:] == ["Breakout, full", "Breakout, draft", "Asterix, full", "draft against full"]
    assert len(rows) == 9 and rows["suite score"] == pytest.approx([1, -1, 0.9, 1])
    assert rows["Physics"] == pytest.approx([1, 1, 0.9, -1]) and rows["Memory"] == [None] * 4
    assert rows["one-step MSE, negated"][:3] == pytest.approx([1] * 3)
    assert rows["fork accuracy"][:3] == pytest.approx([-1] * 3)
    assert Path("out/study.md").read_text() == table.markdown() and "Warning" not in table.markdown()
    assert Path("out/study.png").read_bytes().startswith(b"\x89PNG")


def test_a_stopped_study_does_only_what_is_left_and_says_that_the_code_changed(measured, monkeypatch):
    measure = study.measure

    def stopped_at_the_first_game(job, options):
        if job.track != "profile":
            raise KeyboardInterrupt
        return measure(job, options)

    monkeypatch.setattr(study, "measure", stopped_at_the_first_game)
    assert study.main(FLAGS) == 130 and len(measured) == 10
    monkeypatch.setattr(study, "measure", measure)
    monkeypatch.setattr(cache, "CODE", "edited")
    assert study.main(FLAGS) == 0 and len(measured) == len(set(measured)) == 25
    assert "2 versions" in Path("out/study.md").read_text()
    with pytest.raises(SystemExit):
        study.main([*FLAGS, "--smoke"])


def test_the_board_gives_seed_0_of_the_full_profiles_that_it_has(measured, monkeypatch):
    shipped = study.OUR_RESULTS / "profile_suite/simvp.json"
    Path("ours/profile_suite").mkdir(parents=True)
    shutil.copy(shipped, "ours/profile_suite")
    monkeypatch.setattr(study, "OUR_RESULTS", Path("ours"))
    assert study.main([*FLAGS, "--board"]) == 0
    assert set(study.jobs_of(FAMILIES)) - set(measured) == {study.Job("simvp", "profile", "full")}
    stated = json.loads(shipped.read_text())
    values = json.loads(Path("out/study.json").read_text())["jobs"]["profile/full/simvp"]["values"]
    assert values["suite score"] == pytest.approx(stated["score"]["per_seed"][0])
    assert values["Memory"] == pytest.approx(stated["track_scores"]["gallery"]["per_seed"][0])
    assert (
        "leaderboard's rows: 1." in Path("out/study.md").read_text()
        and "Warning" not in Path("out/study.md").read_text()
    )


def test_our_record_gives_the_study_without_a_job_and_has_the_boards_profiles(here, monkeypatch):
    monkeypatch.setattr(study, "measure", None)
    Path("out").mkdir()
    shutil.copy(ROOT / "docs/results/study.json", "out")
    assert study.main(["--out", "out"]) == 0 and "Warning" not in Path("out/study.md").read_text()
    jobs = json.loads(Path("out/study.json").read_text())["jobs"]
    for family in study.FAMILIES:
        row = json.loads((study.OUR_RESULTS / f"profile_suite/{family}.json").read_text())
        assert jobs[f"profile/full/{family}"]["values"][study.SCORE] == pytest.approx(row["score"]["per_seed"][0])


@pytest.mark.parametrize(
    ("families", "message"),
    [
        ("simvp rssm", "3 families"),
        ("simvp rssm simvp", "twice"),
        ("all simvp rssm", "one METHOD"),
        ("patch_codes+ simvp rssm", "one METHOD"),
        ("simvp simvq rssm", "simvq"),
        ("ijepa+i2i simvp rssm", "needs codes"),
    ],
)
def test_a_bad_family_is_refused_before_any_job(here, monkeypatch, capsys, families, message):
    monkeypatch.setattr(study, "measure", None)
    with pytest.raises(SystemExit, match="2"):
        study.main(["--smoke", "--families", *families.split()])
    assert message in capsys.readouterr().err


def test_each_job_of_the_real_study_has_its_budget():
    for job in study.jobs_of(["patch_codes+ssm"]):
        options = study._options(job, Path("out"), False, {})
        assert options["preset"] == {"full": "suite", "draft": "draft"}[job.budget]
        study.check(job, options)
