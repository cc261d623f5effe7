"""What 4ef42d3 stored must open in every later release, and give what it gave. Never write `stored_4ef42d3/` again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from jepagym.benchmarks import compare, load_run, run, submit, suite, table, verify
from jepagym.benchmarks.store.run_folder import open_run
from jepagym.core.errors import InputError
from jepagym.envs import BlinkingBall, BlinkingBallChance
from tests.release.commands_4ef42d3 import FORECAST, PIXELS, RUNS, STOPPED, SUITE
from tests.release.test_stored import assert_same_figures, weights

STORED = Path(__file__).parent / "stored_4ef42d3"


@pytest.mark.parametrize(
    ("name", "world"),
    [("method", BlinkingBall()), ("causal", BlinkingBallChance()), ("pixels", BlinkingBall(size=16, radius=2))],
)
def test_its_models_give_the_frames_that_they_gave(here, name, world):
    context = world.clip(world.episodes("val", np.arange(2)), 0, world.context)
    for entry, frames in np.load(STORED / f"{name}_predictions.npz").items():
        model = load_run(STORED / name, entry, plugins=["method:BlockNet"])
        torch.manual_seed(0)
        assert (abs(model.predict(context, 3).astype(int) - frames) <= 1).mean() > 0.9995, entry


def test_a_method_is_scored_again_and_only_the_plug_in_loses_its_rank(here):
    again = run("blinking_ball", model=STORED / "method", method="method:BlockNet", **FORECAST).results
    assert_same_figures(again, open_run(STORED / "method").results)
    assert [bool(entry.provenance.edited) for entry in again.entries[:2]] == [False, True]


def test_the_other_methods_are_scored_again_with_the_settings_that_they_had(here):
    settings = {key: value for key, value in PIXELS["settings"].items() if key.startswith(("world.", "scoring."))}
    again = run("blinking_ball", model=STORED / "pixels", settings=settings, **FORECAST).results
    assert_same_figures(again, open_run(STORED / "pixels").results)
    assert load_run(STORED / "pixels", "rssm").method.model.config.cutoff == 0.15


def test_a_planning_run_is_scored_again(here):
    settings = {"search.calls": 64, "planning.blame": 0}
    again = run("switch_maze", model=STORED / "planning", episodes=3, settings=settings).results
    stored = open_run(STORED / "planning").results
    assert again.fingerprint == stored.fingerprint
    # Its planner went on at random once its plans were used up, so some of what it gave was luck.
    assert 0.2 < again.entries[0].metrics["spl"].mean <= stored.entries[0].metrics["spl"].mean + 0.07


@pytest.mark.parametrize(("name", "entry"), [("method", "method:BlockNet"), ("causal", None), ("planning", None)])
def test_a_run_is_tabled_and_submitted(here, name, entry):
    stored = open_run(STORED / name).results
    assert stored.entries[0].name in table(STORED / name)
    chosen = stored.entry(entry) if entry else stored.entries[0]
    assert submit(STORED / name, entry=entry, name="x", out="x.json").score == next(iter(chosen.metrics.values())).mean


def test_its_submissions_verify_and_its_suite_gives_the_same_file(here):
    assert verify(STORED / "planning_submission.json").score == pytest.approx(0.3644, abs=1e-4)
    stored = verify(STORED / "suite_submission.json").submission
    assert submit(STORED / "suite", name="stored", out="suite.json").submission.score == stored.score
    assert compare(STORED / "method").differences


def test_a_suite_of_v1_opens_and_loses_nothing_though_it_can_no_longer_be_run(here):
    shutil.copytree(STORED / "suite", "suite")
    before = weights("suite/blinking_ball_hard")
    with pytest.raises(InputError, match="can no longer be run"):
        suite(**SUITE, tracks="blinking_ball_hard", out="suite")
    assert weights("suite/blinking_ball_hard") == before and "dancing_sprites" in table("suite")
    assert compare("suite", STORED / "suite_submission.json").differences[0].metric == "suite_score"
    options = {"episodes": 6, "horizon": 8, "settings": {"scoring.lpips": "off"}}
    scored = run("blinking_ball_hard", model="suite/blinking_ball_hard", **options)
    assert_same_figures(scored.results, open_run(STORED / "suite/blinking_ball_hard").results)


@pytest.mark.parametrize("name", RUNS)
def test_a_recipe_gives_the_settings_that_its_run_had(here, name):
    named_again = {"method": RUNS[name]["method"]} if name == "method" else {}
    listed = run(config=STORED / name / "recipe.toml", **named_again, dry_run=True).settings
    then = {"causal": {"world_model.cutoff": 0.2, "decoder.skip": True}}.get(name, {})  # presets have changed since
    then |= {} if name == "method" else {"decoder.scene": True}
    assert listed == run(**RUNS[name] | {"settings": RUNS[name]["settings"] | then}, dry_run=True).settings
    assert json.loads((STORED / name / "config.json").read_text())["settings"] == RUNS[name]["settings"]


def test_a_recipe_may_list_keys_that_its_model_no_longer_has(here):
    lines = [
        "format_version = 1",
        'track = "blinking_ball"',
        "[settings]",
        "r2r_plain.blend = 0.0",
        "r2r_concat.blend = 0.3",
    ]
    Path("recipe.toml").write_text("\n".join(lines))
    listed = {setting.key: setting.value for setting in run(config="recipe.toml", dry_run=True).settings}
    assert listed["world_model.blend"] == 0.3


def test_a_half_finished_run_ends_in_its_default_folder_and_loses_nothing(here, capsys):
    shutil.copytree(STORED / "stopped", "runs")
    (folder,) = Path("runs/blinking_ball").iterdir()
    before = weights(folder)
    assert run(**STOPPED).folder == folder and before.items() < weights(folder).items()
    assert "an earlier release did not record its code" in capsys.readouterr().err
