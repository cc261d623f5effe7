import base64
import csv
import io
import json
import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

from jepagym.benchmarks import export, leaderboard, run, score, submit, verify
from jepagym.benchmarks.commands import verified_once as once
from jepagym.benchmarks.commands.leaderboard import OUR_RESULTS
from jepagym.benchmarks.commands.verify import check_file
from jepagym.benchmarks.store.run_folder import open_run
from jepagym.core.csv_text import csv_text
from jepagym.core.errors import InputError
from jepagym.envs import BlinkingBall
from jepagym.leaderboards.ranking import rank
from jepagym.leaderboards.submission import PackedEvidence, json_schema
from jepagym.leaderboards.tables import markdown_text, number
from tests.conftest import EXAMPLES, ROOT, STORED_ROWS

AWKWARD = "<b>x</b> | =1+1 [red] :smile: $a$"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The documented route of an outside model, on the official test set."""
    folder = tmp_path_factory.mktemp("example")
    export("dancing_sprites", "test", folder / "contexts", context_only=True)
    subprocess.run([sys.executable, EXAMPLES / "predict_files.py", "contexts", "predictions"], cwd=folder, check=True)
    scored = score("dancing_sprites", folder / "predictions", folder / "scored")
    submit(scored, name="Looper", out=folder / "looper.json", declare={"uses_labels": False, "authors": "A lab"})
    return folder


@pytest.fixture
def edited(example, here):
    def write(change, name="edited.json"):
        data = json.loads((example / "looper.json").read_text())
        change(data)
        Path(name).write_text(json.dumps(data))
        return name

    return write


def test_files_score_as_the_same_rule_does_through_run_and_then_rank(example, cli):
    cli("run --track dancing_sprites --model forecaster:Looper --out live")
    assert open_run("live").results.entries[0].metrics == open_run(example / "scored").results.entries[0].metrics
    lines = cli("verify", example / "looper.json").splitlines()
    assert [line.split()[-1] for line in lines if line.startswith(("event", "MSE"))] == ["recomputed", "reported"]
    (group,) = leaderboard(example / "looper.json").boards[0].groups()
    assert next(rank(verified, group) for verified in group if verified.submission.name == "Looper") >= 1


def test_predictions_recompute_the_pixel_metrics(example, edited):
    flattered = edited(lambda data: data["entry"]["metrics"]["mse"].update(mean=0.0))
    assert "mse" not in verify(flattered).recomputed
    with pytest.raises(InputError, match=r"mse\.mean is 0\.0"):
        verify(flattered, predictions=example / "predictions")


def metric(data, name="event_accuracy"):
    return data["entry"]["metrics"][name]


BOMB = base64.b64encode(zlib.compress(bytes(20_000_000))).decode()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda data: metric(data).update(mean=0.99), "event_accuracy.mean"),
        (lambda data: metric(data).update(mean=None), "event_accuracy.mean"),
        (lambda data: metric(data).update(ci95=[0.9, 1.0]), "event_accuracy.ci95"),
        (lambda data: metric(data, "survival").update(per_seed=[200.0]), "survival.per_seed"),
        (lambda data: metric(data, "colour_accuracy")["at"]["50"].update(mean=1.0), "colour_accuracy.at.50.mean"),
        (lambda data: metric(data)["at"].update({"7": {"mean": 1.0}}), "event_accuracy.at.7"),
        (lambda data: metric(data, "mse").update(mean=-1.0), "metrics.mse"),
        (lambda data: metric(data).update(mean=float("nan")), "event_accuracy.mean"),
        (lambda data: metric(data).update(mean="1"), "event_accuracy.mean"),
        (lambda data: data["entry"]["metrics"].update(charm={"mean": 1.0}), "charm"),
        (lambda data: data["entry"].update(seeds=[0, 1]), "entry.seeds"),
        (lambda data: data.update(extra=1), "extra"),
        (lambda data: data.update(schema_version=2), "schema_version 2"),
        (lambda data: data.update(schema_version="1"), "schema_version must be a whole number"),
        (lambda data: data.update(protocol="v9"), "protocol"),
        (lambda data: data.update(track="os:getcwd"), "track"),
        (lambda data: data.update(split="val"), "fingerprint"),
        (lambda data: data.update(url="javascript:alert(1)"), "url"),
        (lambda data: data.update(evidence=None), "evidence"),
        (lambda data: data["evidence"].update(shape=[200, 200, 3]), "incomplete"),
        (lambda data: data["evidence"].update(shape=[10**6, 10**6]), "evidence: it unpacks to more than the limit"),
        (lambda data: data["evidence"].update(per_seed=[BOMB]), "evidence.per_seed.0"),
        (lambda data: data["evidence"].update(per_seed=["é"]), "evidence.per_seed.0"),
    ],
)
def test_an_edit_is_refused_by_name(edited, cli, change, named):
    assert named in cli("verify", edited(change), status=2)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda text: text.replace('"seconds": null', '"seconds": 1e999'), "entry.seconds"),
        (lambda text: text.replace('"name":', '"name": "a", "name":', 1), "'name' is repeated"),
        (lambda text: text + " " * 2**25, "limit of 32 MB"),
        (lambda text: text[:-99], "not usable JSON"),
        (lambda text: "[" * 100_000, "not usable JSON"),
        (lambda text: "[]", "no schema_version"),
    ],
)
def test_bad_json_is_refused_and_keeps_no_other_file_off_the_board(example, cli, change, named):
    shutil.copy(example / "looper.json", "good.JSON")
    Path("bad.json").write_text(change(Path("good.JSON").read_text()))
    assert named in cli("verify bad.json", status=2)
    if named == "entry.seconds":
        Path("._good.json").write_text("junk")
        printed = cli("leaderboard .")
        assert "Looper" in printed and printed.count("Refused") == 1


def test_saving_the_file_again_changes_nothing(example, here):
    data = json.loads(
        (example / "looper.json").read_text(),
        parse_float=lambda text: int(float(text)) if text.endswith(".0") else float(text),
    )
    text = json.dumps(data, indent="\t", sort_keys=True).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        Path("again.json").write_bytes(text.encode(encoding))
        assert verify("again.json") == verify(example / "looper.json")
    orders = [leaderboard(path).tables for path in ("again.json", example / "looper.json")]
    assert orders[0] == orders[1]


def test_a_users_reference_row_takes_no_rank_and_does_not_pass_for_one_of_ours(edited):
    path = edited(lambda data: data["entry"].update(kind="reference"))
    (mine,) = (verified for verified in leaderboard(path).boards[0].submissions if verified.submission.name == "Looper")
    assert (mine.unranked, mine.reference, mine.is_listed) == ("a reference row", False, False)


@pytest.mark.parametrize("key", ["clip_length", "parameters", "seeds", "seconds", "horizon"])
def test_a_huge_number_leaves_only_its_own_file_off_the_board(example, edited, key):
    path = edited(
        lambda data: (data if key == "horizon" else data["entry"]).update(
            {key: [10**400] if key == "seeds" else 10**400}
        )
    )
    result = leaderboard(path, example / "looper.json", html="site")
    assert [refused.name for refused in result.refused] == [path] and key in str(result.refused.values())
    assert "Looper" in result.tables[0].markdown()


def test_a_name_in_any_script_shows_as_typed(edited, cli):
    name = "世界\u3000モデル\u00a02 می\u200cرود"
    assert f"{name} on dancing_sprites passes" in cli("verify", edited(lambda data: data.update(name=name)))


def test_what_is_never_ranked(edited, here):
    assert "incomplete" in verify(edited(lambda data: metric(data)["at"].pop("200"))).unranked
    assert "smoke" in verify(edited(lambda data: data.update(preset="smoke"))).unranked
    cases = {"incomplete": {}, "val": {"split": "val"}, "world.balls=3": {"settings": {"world.balls": 3}}}
    for index, (why, options) in enumerate(cases.items()):
        done = run("blinking_ball", model="oracle", episodes=2, horizon=5, **options)
        assert why in submit(done, entry="oracle", name="x", out=f"{index}.json").unranked


class Shuffler:
    def __init__(self, period=4):
        self.period = period

    def predict(self, context, horizon):
        return context[:, np.random.randint(self.period, size=horizon)]


def test_several_runs_count_as_seeds(here):
    options = {"model": Shuffler, "episodes": 6, "horizon": 12}
    first, second, both = (run("blinking_ball", seeds=seeds, **options) for seeds in ([0], [1], np.arange(2)))
    joined = submit(first, second, name="x", out="x.json").submission.entry
    assert (joined.seeds, joined.metrics) == ([0, 1], both.results.entries[0].metrics)
    other = run("blinking_ball", seeds=[2], args={"period": 2}, **options)
    refusals = {
        "share a seed": [first, both],
        "twice": [first, first],
        "more than their seeds": [first, other],
        "exists": [first],
    }
    for message, runs in refusals.items():
        with pytest.raises(InputError, match=message):
            submit(*runs, name="x", out="x.json" if message == "exists" else "y.json")
    with pytest.raises(InputError, match="Unknown --declare key 'params'"):
        submit(first, name="x", out="y.json", declare={"params": 1})


def test_random_readouts_stay_under_a_megabyte_and_unpack_exactly():
    world = BlinkingBall()
    sizes = [size + 1 for size in (*world.factors.values(), world.balls)]
    readouts = (np.random.default_rng(0).integers(0, sizes, (1, 256, 1000, 3)) - [1, 1, 0]).astype(np.int16)
    evidence = PackedEvidence(**PackedEvidence.pack(readouts))
    assert len(evidence.model_dump_json()) < 900_000 and np.array_equal(evidence.unpack(), readouts)


def test_names_stay_text_and_make_no_path(edited, cli, here, page):
    def renamed(data):
        data["name"] = "../x"

    files = [edited(lambda data: data.update(name=AWKWARD + "\x1b[2J"), "a.json"), edited(renamed, "b.json")]
    printed = cli("leaderboard --html site --markdown board.md", *files)
    assert AWKWARD + r"\x1b[2J" in printed and "\x1b" not in printed
    assert r"&lt;b&gt;x&lt;/b&gt; \| =1+1 \[red\]" in Path("board.md").read_text()
    assert {path.name for path in here.iterdir()} == {"a.json", "b.json", "board.md", "site"}

    page.goto((here / "site/dancing_sprites.html").as_uri())
    table = page.locator("table").first
    ranks = [table.locator("tr", has_text=name).locator("td").first.inner_text() for name in (AWKWARD, "../x")]
    assert ranks[0] == ranks[1] != "-" and table.locator("b").count() == 0  # equal figures share a rank
    assert "Quoted" in page.inner_text(".quoted")


def test_a_terminal_without_unicode_still_gets_the_table(edited):
    command = [sys.executable, "-m", "jepagym", "verify", edited(lambda data: data.update(name="Zoë"))]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert rb"Zo\xeb on dancing_sprites passes" in done.stdout


def test_text_in_csv_and_markdown_and_rounding():
    assert next(csv.reader(io.StringIO(csv_text([["=1+1", " @x", "a,b", -1.5]])))) == ["'=1+1", "' @x", "a,b", "-1.5"]
    assert markdown_text("discrete_jepa _x_\n") == r"discrete_jepa \_x\_\\n"
    assert [number(0.99999), number(1.0), number(1e-7, "mse"), number(0.0, "mse")] == [
        ">0.9999",
        "1.0000",
        "<0.00001",
        "0.00000",
    ]


def test_our_own_results_verify_and_are_ranked(board):
    submissions = [verified for of_track in board.boards for verified in of_track.submissions]
    parts = [len(json.loads(path.read_text()).get("tracks", [path])) for path in OUR_RESULTS.rglob("*.json")]
    assert len(submissions) == sum(parts) > 0
    assert [verified.submission.name for verified in submissions if not verified.is_listed] == []


def test_an_earlier_releases_rows_verify_and_are_ranked_unless_they_had_help():
    submissions = [verify(path) for path in STORED_ROWS.rglob("*.json")]
    unranked = {verified.submission.name: verified.unranked for verified in submissions if not verified.is_listed}
    assert unranked.pop("true_factors+i2i") == "the model is handed the truth"
    assert unranked.keys() == {"discrete_jepa+gru", "ijepa_kmeans+i2i"}
    assert all(reason.startswith("it had help") for reason in unranked.values())


def test_the_json_schema_in_the_repository_is_current():
    assert json.loads((ROOT / "leaderboards/submission.schema.json").read_text()) == json.loads(json_schema())


def test_the_board_verifies_a_content_once_and_again_when_it_or_the_code_changes(here, monkeypatch):
    monkeypatch.setenv("JEPAGYM_CACHE", str(here / "cache"))
    checked = []
    monkeypatch.setattr(once, "check_file", lambda *given: checked.append(given) or check_file(*given))
    for ours in (OUR_RESULTS / "blinking_ball/copy_last.json", min(OUR_RESULTS.glob("planning_suite/*.json"))):
        assert once.verified_once(ours) == once.verified_once(ours) == verify(ours)
    assert len(checked) == 2

    data = json.loads((OUR_RESULTS / "blinking_ball/copy_last.json").read_text())
    (here / "copy.json").write_text(json.dumps(data))
    once.verified_once(here / "copy.json")
    assert len(checked) == 2
    for kept in (here / "cache/verified").iterdir():
        kept.write_bytes(kept.read_bytes().replace(b'"score":0', b'"score":1'))
    once.verified_once(here / "copy.json")
    monkeypatch.setattr("jepagym.core.cache.CODE", "edited")
    once.verified_once(here / "copy.json")
    assert len(checked) == 4

    data["entry"]["metrics"]["event_accuracy"]["mean"] = 1.0
    (here / "copy.json").write_text(json.dumps(data))
    with pytest.raises(InputError, match="the evidence gives"):
        once.verified_once(here / "copy.json")
