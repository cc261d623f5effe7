"""The profile: it finds planted faults, keeps to the rules for a rank, and goes from a command to the board."""

import json
import shlex
import shutil
import sys
import tomllib
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from jepagym.benchmarks import compare, leaderboard, run, submit, suite, table, verify
from jepagym.benchmarks.catalogue import track_named
from jepagym.benchmarks.cli.parser import make_parser
from jepagym.benchmarks.commands.leaderboard import OUR_RESULTS
from jepagym.benchmarks.commands.suite_rows import TrackResult
from jepagym.benchmarks.metrics.suite_score import counted_metric
from jepagym.benchmarks.reports.plots import Plot
from jepagym.benchmarks.store.readouts import RunReadouts
from jepagym.benchmarks.tasks.forecast.abilities import AbilityEvidence
from jepagym.core.errors import InputError
from jepagym.envs import BlinkingBall
from jepagym.envs.world import span
from jepagym.leaderboards.glossary import NO_FLOORS
from jepagym.leaderboards.profile import Bar, Leader, leaders_of
from jepagym.leaderboards.schema import Estimate
from jepagym.leaderboards.suite_board import suite_rank, suite_table
from jepagym.leaderboards.suites import PROFILE, Scale
from tests.conftest import EXAMPLES, ROOT, flags_of
from tests.leaderboards.test_reports import overfull_lines
from tests.leaderboards.test_site import SCREENS, check_fit, show

PLANTED = "tests.benchmarks.planted"
SETTINGS = {"data.episodes": 4, "data.statistics_sample": 2, "method.train.steps": 2, "method.train.batch_size": 2}
SETTINGS |= {"scoring.lpips": "off", "scoring.ssim": "off"}
SMALL = {"method": "method:BlockNet", "args": {"width": 2}, "settings": SETTINGS}
TRACKS = {ability.name: track for track, ability in PROFILE.abilities.items()}
# Each fault, the abilities that need the faulty skill, and what the first of them says.
FAULTS = {
    "Oracle": ([], None),
    "Forgets": (["Memory"], "Forgets after about 16 steps."),
    "IgnoresActions": (["Actions", "Memory"], "Ignores its actions"),
    "TakesTheLikeliest": (["Chance"], "Always takes the likelier move"),
    "Drifts": (["Rules", "Generalisation", "Chance", "Actions"], "Keeps the rule for about 60 steps."),
    "KnowsTrainingSpeeds": (["Physics"], "It learnt the speeds that it saw"),
}


@contextmanager
def without_plots():
    """As the fixture `here` does, for fixtures that outlast a test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        patch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)
        patch.setattr("jepagym.benchmarks.tasks.forecast.report.line_panels", lambda *_, **__: Plot())
        patch.setattr("jepagym.benchmarks.tasks.forecast.report.strip_pages", lambda strips: b"")
        patch.setattr("jepagym.benchmarks.reports.plots._page_for_each", lambda *_: b"")
        yield patch


def shrink_the_official_test(patch):
    patch.setattr("jepagym.benchmarks.tasks.forecast.track.OFFICIAL_EPISODES", 4)
    for world in (BlinkingBall, *(type(track_named(track).world) for track in TRACKS.values())):
        patch.setattr(world, "horizon", 12)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    with without_plots() as patch:
        for world in (BlinkingBall, type(track_named(TRACKS["Actions"]).world)):
            patch.setattr(world, "horizon", 100)
        models = [f"{PLANTED}:{name}" for name in FAULTS]
        settings = {"scoring.lpips": "off", "scoring.ssim": "off"}
        return suite(model=models, episodes=12, settings=settings, out=tmp_path_factory.mktemp("planted"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A user's network with three seeds, on a tiny official test."""
    folder = tmp_path_factory.mktemp("trained")
    with without_plots() as patch:
        shrink_the_official_test(patch)
        done = suite(**SMALL, seeds=[0, 1, 2], out=folder / "mine")
        submit(done, name="Mine", out=folder / "mine.json")
    return done


@pytest.fixture
def official(here, trained, monkeypatch):
    shrink_the_official_test(monkeypatch)
    monkeypatch.setattr("jepagym.benchmarks.commands.leaderboard.OUR_RESULTS", here / "ours")
    shutil.copytree(trained.folder.parent, here, dirs_exist_ok=True)


def edited(change, out="edited.json"):
    data = json.loads(Path("mine.json").read_text())
    change(data)
    Path(out).write_text(json.dumps(data))
    return verify(out)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named_by_its_own_ability_and_spares_the_others(planted, fault):
    needs, sentence = FAULTS[fault]
    by_name = {profile.row.name.partition(":")[2]: profile for profile in planted.profiles}
    bars, perfect = ({bar.ability.name: bar for bar in by_name[name].bars} for name in (fault, "Oracle"))
    for name in bars.keys() - needs:
        assert bars[name].length > 0.95 and bars[name].passes, name
        assert bars[name].sentence == perfect[name].sentence or fault == "Drifts"
    if needs:
        assert sentence in bars[needs[0]].sentence and sentence not in perfect[needs[0]].sentence
    if fault != "KnowsTrainingSpeeds":  # the score of physics is on the speeds of training
        assert all(bars[name].length < 0.95 for name in needs)
    if fault in ("Forgets", "IgnoresActions", "TakesTheLikeliest"):
        assert not bars[needs[0]].passes
    assert ("Loses its way" in bars["Memory"].sentence) == (fault == "IgnoresActions")  # whose memory is perfect


def test_a_sentence_never_denies_an_ability_that_passes_however_narrowly(here):
    done = suite(model=f"{PLANTED}:GoesBlank", tracks=["rules", "actions"], episodes=24, horizon=200)
    rules, actions = done.profiles[0].bars
    assert not rules.passes and "can't be read" in rules.sentence
    assert actions.passes and actions.length < 0.1 and actions.sentence == "Follows its actions for one step."


@pytest.mark.parametrize(("width", "scheme"), SCREENS[::3])
def test_the_page_draws_each_bar_and_leads_to_the_failing_episodes(planted, page, width, scheme):
    show(page, planted.folder / "profile.html", width, scheme)
    check_fit(page, scheme)
    memory = page.locator(".profile").nth(1).locator(".ability", has_text="Memory")
    bar = planted.profiles[1].bars[4]
    whole, length, mark = (memory.locator(part).bounding_box() for part in (".bar", ".length", ".mark"))
    assert length["width"] / whole["width"] == pytest.approx(bar.length, abs=0.01)
    assert (mark["x"] - whole["x"]) / whole["width"] == pytest.approx(bar.mark, abs=0.01)
    assert "FAIL" in memory.inner_text() and "Forgets after" in memory.inner_text()
    memory.get_by_role("link").click()
    page.wait_for_url("**/gallery/report.html*")
    assert page.inner_text(":target") == "Truth beside prediction"


def test_the_markdown_has_the_bars_and_links_that_lead_somewhere(planted):
    text = (planted.folder / "suite.md").read_text()
    assert "Memory          FAIL  [####" in text and "[Memory](gallery/report.html#episodes)" in text
    assert json.loads((planted.folder / "suite.json").read_text())["models"][f"{PLANTED}:Forgets"]["passes"] == {
        track: track != "gallery" for track in TRACKS.values()
    }


def test_compare_says_which_abilities_changed_and_can_fail(planted, cli):
    for name in ("Oracle", "Forgets"):
        submit(planted, entry=f"{PLANTED}:{name}", name=name, out=f"{name}.json")
    comparison = compare("Oracle.json", "Forgets.json")
    (worse,) = comparison.worse
    assert worse.metric == "memory" and worse.low < worse.mean < worse.high < -0.3
    changes = {row[0].text: row[2].text for row in comparison.tables[0].rows}
    assert changes.pop("memory") == changes.pop("suite score") == "worse" and {*changes.values()} == {"no clear change"}
    assert "Worse: memory." in cli("compare Oracle.json Forgets.json --fail-if-worse", status=1)
    cli("compare Oracle.json Forgets.json --fail-if-worse 0.8")
    assert "better" in cli("compare Forgets.json Oracle.json --fail-if-worse")
    assert "Only profiles" in cli("compare Oracle.json", planted.folder / "gallery", "--fail-if-worse", status=2)


def test_compare_says_when_an_ability_has_no_interval(official):
    comparison = compare("mine", "mine.json")
    assert {difference.mean for difference in comparison.differences} == {0} and not comparison.worse
    assert "its mean decides" in comparison.tables[0].notes[-1]


def test_profiles_give_one_table_that_fits_a_paper(planted, official):
    text = table(planted, rename={f"{PLANTED}:Forgets": "Forgetful"})
    (row,) = (line for line in text.splitlines() if line.startswith("| Forgetful"))
    memory = planted.profiles[1].bars[4].score
    assert f"| {memory.mean:.2f} \\[{memory.ci95[0]:.2f}, " in row and text.count("###") == 1
    assert "Forgetful doesn't compete, since its training FLOPs" in text and "| simple_rules |" in text
    assert "±" in table("mine", spread="sd") and "recall" in table("mine.json", metrics=["recall"])
    both = table("mine", "mine.json", format="latex")
    assert (
        "BlockNet &" in both
        and "Mine &" in both
        and "Each 95\\% interval lies within" in table(planted, format="latex")
    )
    assert overfull_lines(both) == overfull_lines(table(planted, format="latex")) == []


def test_a_saved_model_is_checked_untrained_too(official):
    again = run("gallery", model="mine/gallery", method=SMALL["method"], args=SMALL["args"], preset="suite")
    assert again.results.entries[0].untrained == verify("mine.json").row.entries["gallery"].untrained


def test_an_ability_passes_only_if_its_whole_interval_is_above_the_mark():
    def passes(**value):
        scale = Scale(rule=None, floor=0, mark_rule="rule", mark=0.5)
        return Bar("gallery", PROFILE.abilities["gallery"], scale, Estimate(), Estimate(**value), "", None).passes

    assert passes(mean=0.6, ci95=[0.51, 0.7]) and passes(mean=0.51)
    assert not passes(mean=0.6, ci95=[0.49, 0.7]) and not passes(mean=0.50004)


@pytest.mark.parametrize(("split", "unjudged"), [("val", ["Generalisation"]), ("test", [])])
def test_the_oracle_never_fails_even_where_a_simple_rule_is_perfect(here, split, unjudged):
    done = suite(model=f"{PLANTED}:Oracle", draft=True, split=split, horizon=64, settings={"scoring.lpips": "off"})
    (profile,) = done.profiles
    assert [bar.verdict for bar in profile.bars] == ["n/a" if name in unjudged else "pass" for name in TRACKS]
    assert f"It passes {6 - len(unjudged)} of {6 - len(unjudged)} abilities" in profile.summary
    (stored,) = json.loads((done.folder / "suite.json").read_text())["models"].values()
    assert [name for name, track in TRACKS.items() if stored["passes"][track] is None] == unjudged
    for text in (profile.text(), *((done.folder / name).read_text() for name in ("suite.md", "profile.html"))):
        assert ("Generalisation has no verdict" in text) == bool(unjudged)


def test_the_leader_is_chosen_for_each_ability():
    scores = {"a": {"x": 0.2, "y": 0.9, "z": 0.0}, "b": {"x": 0.5, "y": 0.1, "z": 0.0}}
    models = [(name, {key: Estimate(mean=mean) for key, mean in means.items()}) for name, means in scores.items()]
    assert leaders_of(models) == {"x": Leader("b", 0.5), "y": Leader("a", 0.9)}


@pytest.mark.parametrize("track", PROFILE.scales)
def test_the_scales_are_the_values_of_the_shipped_reference_rows(track):
    values = {}
    for path in (OUR_RESULTS / track).glob("*.json"):
        if json.loads(path.read_text())["entry"]["kind"] == "reference":
            verified = verify(path)
            part = verified.submission
            result = TrackResult(PROFILE, part, part.entry, RunReadouts.of(verified, part.entry.name))
            values[part.entry.name] = round(counted_metric(result.items).mean, 4)
    scale = PROFILE.scales[track]
    assert values.keys() == track_named(track).rules().keys()
    assert (values.get(scale.rule, 0), values.get("oracle", 1)) == (scale.floor, scale.oracle)
    assert values[scale.mark_rule] == scale.mark == max(values[name] for name in values.keys() - NO_FLOORS)


def test_profiles_that_are_checked_in_turn_share_their_episodes():
    tracks = [track_named(name) for name in PROFILE.scales]
    first = [track.eval_set("test", 8, 10).episodes for track in tracks]
    assert all(track.eval_set("test", 8, 10).episodes is kept for track, kept in zip(tracks, first, strict=True))


def test_a_method_that_wraps_the_oracle_has_no_rank(official):
    (row,) = suite(method=f"{PLANTED}:WrapsTheOracle", settings=SETTINGS, tracks=["rules", "memory"], out="out").rows
    assert [score.mean for score in row.score.tracks.values()] == [1, 1]
    assert "built-in knowledge: before any training it scores 1.00 on rules" in row.unranked


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"untrained": [0.9, 0.9, 0.9]}, "it has built-in knowledge"),
        ({"untrained": None}, "its untrained network was not scored on gallery"),
        ({"flops": None}, "its training FLOPs on gallery are unknown"),
        ({"flops": 1.04e13}, "over the budget"),
        ({"uses_labels": True}, "it had help"),
        ({"command": "jepagym run --track gallery --method other --preset suite --seeds 0 1 2"}, "one recipe"),
        ({"preset": "quick"}, "under the preset quick"),
        ({"preset": "draft"}, "it is a draft"),
    ],
)
def test_a_row_that_breaks_a_rule_has_no_rank_and_says_why(official, change, reason):
    def apply(data):
        part = data["tracks"][4]
        (part if change.keys() <= part.keys() else part["entry"]).update(change)

    row = edited(apply).row
    assert suite_rank(row, [row]) is None and reason in row.unranked and ";" not in row.unranked


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data["score"].update(mean=0.9), "score.mean is 0.9"),
        (lambda data: data["track_scores"]["gallery"].update(mean=0.9), "track_scores.gallery.mean is 0.9"),
        (lambda data: data["tracks"].pop(), "needs each of its tracks once"),
        (lambda data: data["tracks"][1]["entry"].update(name="other"), "different models"),
        (lambda data: data["tracks"][4]["entry"]["metrics"]["recall"].update(mean=1.0), "tracks.4: entry"),
        (lambda data: data.update(version="v3"), "Upgrade"),
    ],
)
def test_an_edited_file_fails(official, change, message):
    with pytest.raises(InputError, match=message):
        edited(change)


def test_a_file_gives_the_row_of_its_folder_and_a_command_that_repeats_it(official, trained):
    verified = verify("mine.json")
    assert verified.row.score == trained.rows[0].score and suite_rank(verified.row, [verified.row]) == 1
    flags = vars(make_parser().parse_args(shlex.split(verified.submission.command)[1:]))
    assert flags == SMALL | {"verb": "suite", "method": [SMALL["method"]], "seeds": [0, 1, 2]}


def test_a_row_with_fewer_seeds_is_provisional_and_below_the_ranked_ones(trained):
    (ranked,) = trained.rows
    entries = {track: entry.model_copy(update={"seeds": [0, 1]}) for track, entry in ranked.entries.items()}
    better = replace(ranked, name="two", entries=entries, score=replace(ranked.score, total=Estimate(mean=0.99)))

    def listed(*rows):
        return [(row[0].text, row[1].text) for row in suite_table(PROFILE, rows, {}).rows]

    assert listed(better, ranked) == [("ref", "simple_rules"), ("1", ranked.name), ("-", "two")]
    assert listed(better) == [("-", "two"), ("ref", "simple_rules")]
    assert better.remarks == ["provisional: a rank needs 3 seeds, and it has 2"]


def test_runs_of_single_tracks_and_seeds_are_submitted_as_a_profile(official):
    others = [f"mine/{track}" for track in TRACKS.values() if track != "billiards"]
    with pytest.raises(InputError, match="lacks billiards"):
        submit(*others, name="Mine", out="pooled.json")
    apart = [run("billiards", preset="suite", seeds=seeds, **SMALL) for seeds in ([2], [0, 1])]
    pooled = submit(*apart, *others, name="Mine", out="pooled.json")
    whole = verify("mine.json")
    assert pooled.row.is_ranked and pooled.row.score == whole.row.score
    assert pooled.submission.command == whole.submission.command


def test_seeds_added_to_a_submission_give_the_file_of_one_run_with_all_of_them(official):
    first, rest = (suite(**SMALL, seeds=seeds) for seeds in ([0], [1, 2]))
    assert not submit(first, name="Mine", declare={"authors": "A lab"}, out="first.json").row.is_ranked
    submit("first.json", rest, name="Mine", out="added.json")
    added, whole = verify("added.json"), verify("mine.json")
    assert added.row.is_ranked and added.row.score == whole.row.score
    assert added.submission.command == whole.submission.command
    for ours, theirs in zip(added.submission.tracks, whole.submission.tracks, strict=True):
        assert ours.authors == "A lab" and ours.evidence == theirs.evidence
        assert (ours.entry.provenance, ours.entry.untrained) == (theirs.entry.provenance, theirs.entry.untrained)
        for (*where, figure), (*expected, true) in zip(ours.entry.figures(), theirs.entry.figures(), strict=True):
            assert where == expected and figure.per_seed == true.per_seed and figure.mean == pytest.approx(true.mean)

    submit(first.folder / "billiards", name="Mine", out="track.json")
    refusals = {
        "share a seed": ["mine.json", rest],
        "at most one submission": ["first.json", "mine.json", rest],
        "Name the folder": ["first.json"],
        "lacks blinking_ball_hard": ["first.json", rest.folder / "billiards"],
        "The file is of one track": ["track.json", rest],
    }
    for message, sources in refusals.items():
        with pytest.raises(InputError, match=message):
            submit(*sources, name="Mine", out="refused.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"args": {"width": 3}}, "arguments: method.width"),
        ({"split": "val"}, "not scored on the same test"),
        ({"method": None, "args": {}, "settings": {}, "model": f"{PLANTED}:Drifts"}, "only if jepagym trained"),
    ],
)
def test_seeds_of_another_model_or_test_are_not_added_to_a_submission(official, change, message):
    submit("mine/billiards", name="Mine", out="track.json")
    other = run("billiards", preset="suite", seeds=[3], **SMALL | change)
    with pytest.raises(InputError, match=message):
        submit("track.json", other, name="Mine", out="refused.json")


def test_a_suite_goes_on_from_where_it_was_until_its_code_changes(here, cli):
    shutil.copy(EXAMPLES / "method.py", "mine.py")
    command = f"suite --method mine:BlockNet --draft --episodes 2 --horizon 4 --workers 1 {flags_of(SETTINGS)} --tracks"
    assert "it is a draft; it lacks" in cli(command, "physics")
    (results,) = here.glob("runs/profile/draft-*/billiards/results.json")
    written = results.stat().st_mtime_ns
    printed = cli(command, "physics", "blinking_ball_hard")
    assert "billiards: already scored" in printed and "blinking_ball_hard: scored" in printed
    assert results.stat().st_mtime_ns == written
    assert "another configuration: seeds" in cli(
        command, "physics", "--seeds", 1, "--out", results.parents[1], status=2
    )
    Path("mine.py").write_text(Path("mine.py").read_text().replace("nn.GELU()", "nn.ReLU(True)"))
    del sys.modules["mine"]
    assert "billiards: scored" in cli(command, "physics")


def test_a_draft_has_an_eighth_of_the_budget_and_32_episodes(here):
    options = SMALL | {"tracks": "physics", "horizon": 2}
    options["settings"] = {key: value for key, value in SETTINGS.items() if "steps" not in key}
    options["settings"] |= {"method.train.flops": 1.6e8}
    draft = suite(**options, draft=True).runs["billiards"].results
    full = suite(**options, episodes=2).runs["billiards"].results
    assert draft.episodes == 32 and draft.entries[0].flops == pytest.approx(full.entries[0].flops / 8, rel=0.15)


def test_the_site_opens_a_models_profile_and_says_why_another_has_none(official, here, page):
    edited(lambda data: [part.update(name="<b>Theirs") for part in data["tracks"]], "theirs.json")
    alone = run("billiards", model=f"{PLANTED}:Drifts")
    submit(alone, name="Alone", out="alone.json")
    leaderboard("theirs.json", "alone.json", html="site")
    for width, scheme in SCREENS[::3]:
        show(page, "site/index.html", width, scheme)
        page.get_by_text("Why is a model missing").click()
        assert page.locator(".absent dt").all_inner_texts() == [f"{PLANTED}:Drifts"]
        assert page.locator("td.name").first.inner_text().startswith("simple_rules")
        check_fit(page, scheme)
        page.get_by_role("link", name="<b>Theirs").click()
        page.wait_for_url("**/profiles/*")
        assert page.inner_text("h1") == "The profile of <b>Theirs" and page.locator(".ability").count() == 6
        check_fit(page, scheme)
    assert page.inner_text("pre").startswith("jepagym suite --method method:BlockNet")
    assert verify(here / "site/profiles" / page.get_by_text("Download its file").get_attribute("href")).row.is_ranked
    page.locator(".ability a").last.click()
    page.get_by_text("this model's profile").click()
    page.wait_for_url("**/profiles/*")


@pytest.mark.real_plots
def test_a_file_is_drawn_against_the_best_on_the_board(official, here, cli):
    assert "* the best" not in cli("verify mine.json")
    data = json.loads(Path("mine.json").read_text())
    data["track_scores"]["gallery"]["mean"] = 0.5
    (here / "ours/profile_suite").mkdir(parents=True)
    (here / "ours/profile_suite/best.json").write_text(json.dumps(data))
    (memory,) = (line for line in cli("verify mine.json --plot mine.png").splitlines() if line.startswith("Memory"))
    assert memory.partition("[")[2].index("*") == 15 and Path("mine.png").read_bytes().startswith(b"\x89PNG")
    assert "not one" in cli("verify --plot other.png", ROOT / "tests/release/stored/submission.json", status=2)


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_draft_has_enough_episodes_for_an_interval_on_every_ability(split):
    for name, dry_run in suite(method="simvp", draft=True, split=split, dry_run=True).items():
        eval_set = track_named(name).eval_set(split, tomllib.loads(dry_run.text)["episodes"], 64)
        truth = eval_set.world.events(eval_set.episodes, span(eval_set.count, 0, 64) + eval_set.world.context)
        readouts = truth[None, ..., : eval_set.event_columns].astype(np.int16)
        assert counted_metric(AbilityEvidence(PROFILE.abilities[name], eval_set, readouts).items).figure().ci95, name
