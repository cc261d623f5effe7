"""The manual builds, and what it tells a reader to type works."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import gymnasium
import pytest

from jepagym.benchmarks.cli.parser import make_parser
from jepagym.benchmarks.store.run_folder import open_run
from tests.benchmarks.tiny import tinted
from tests.conftest import EXAMPLES, ROOT, TINY, TINY_FLAGS

PAGES = sorted([ROOT / "README.md", ROOT / "CONTRIBUTING.md", *(ROOT / "docs").rglob("*.md")])
BLOCK = re.compile(r'^```(\w+)(?: title="(.+)")?\n((?s:.*?))^```$', re.MULTILINE)
BROKEN_FLAGS = """() => [...document.querySelectorAll("code, code *")].flatMap(element => [...element.childNodes])
    .filter(node => node.nodeType === Node.TEXT_NODE)
    .flatMap(node => [...node.data.matchAll(/--[a-z-]+/g)].filter(flag => {
        const range = new Range();
        range.setStart(node, flag.index);
        range.setEnd(node, flag.index + flag[0].length);
        return new Set([...range.getClientRects()].map(box => box.top)).size > 1;
    }).map(flag => flag[0]))"""


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, *languages):
    return [block for block in BLOCK.findall(page.read_text(encoding="utf-8")) if block[0] in languages]


def lines(text):
    return [words for line in text.replace("\\\n", " ").splitlines() if (words := shlex.split(line, comments=True))]


def at_smoke_size(words):
    """A later flag wins over an earlier one."""
    verb = words[0]
    planning = bool({"switch_maze", "two_rooms"} & set(words))
    if "--dry-run" in words:
        return words
    if verb in ("export", "score"):
        return [*words, "--episodes", "2", *([] if planning else ["--horizon", "10"])]
    if verb == "collect":
        return [*words, "--episodes", "10"]
    if verb not in ("run", "suite", "sweep"):
        return words
    if "imagenet" in words:
        return [*words, "--preset", "smoke", "--set", "data.workers=0"]
    if "control" in words:
        return [*words, "--preset", "smoke"]
    words = [*words, "--preset", "smoke", "--workers", "1", "--episodes", "1" if planning or "--data" in words else "6"]
    if planning:
        return [*words, "--set", "planning.blame=0"]
    trains_methods = "--method" in words or "--config" in words
    small = {"method.train.steps": 2, "method.train.batch_size": 2, "scoring.lpips": "off"} if trains_methods else TINY
    if verb == "sweep":  # its jobs have processes of their own
        small = {key: value for key, value in small.items() if not key.startswith("probe")}
    settings = [] if {"--model", "--agent"} & set(words) else ["--set", *(f"{k}={v}" for k, v in small.items())]
    return [*words, "--horizon", "10", *settings]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh", "python")], ids=name_of)
def test_a_page_works_from_top_to_bottom(page, cli, here, request, monkeypatch):
    monkeypatch.delitem(gymnasium.registry, "BouncingSquare-v0", raising=False)  # another test may have registered it
    shutil.copy(EXAMPLES / "predict_files.py", here)
    for language, file, text in blocks(page, "sh", "python"):
        if file:
            Path(file).write_text(text)
        elif language == "python":
            if "stable_worldmodel" in text:
                request.getfixturevalue("swm")
            exec(compile(text, name_of(page), "exec"), {})
        else:
            for program, *words in lines(text):
                if program == "jepagym":
                    cli("", *at_smoke_size(words))
                    assert "--out" not in words or Path(words[words.index("--out") + 1]).exists()
                else:
                    assert program == "python"
                    subprocess.run([sys.executable, *words], check=True)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_that_are_not_run_have_real_flags(page):
    (verbs,) = (action.choices for action in make_parser()._actions if action.dest == "verb")
    inline = re.findall(r"`(jepagym [^`]+)`", BLOCK.sub("", page.read_text(encoding="utf-8")))
    commands = [command.replace("\n", " ") for command in inline]
    commands += [text for _, _, text in blocks(page, "shell")]
    for words in lines("\n".join(commands)):
        if "jepagym" in words[:-1]:
            verb, *rest = words[words.index("jepagym") + 1 :]
            assert {word for word in rest if word.startswith("--")} <= verbs[verb]._option_string_actions.keys()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere_in_a_clone(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_architecture_names_real_files_and_follows_a_run_through_at_most_fifteen():
    text = (ROOT / "docs/reference/architecture.md").read_text(encoding="utf-8")
    for package, path in re.findall(r"`(\w+)/([\w/]+\.(?:py|bib))`", text):
        folder = ROOT / "tests" if package == "tests" else ROOT / package / "jepagym" / package
        assert (folder / path).is_file()
    assert 0 < len(re.findall(r"^\| \d+ \| `", text, re.MULTILINE)) <= 15


def test_every_page_is_in_the_manuals_menu():
    listed = re.findall(r": ([\w/-]+\.md)$", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(ROOT / "docs" / name for name in listed) == sorted((ROOT / "docs").rglob("*.md"))


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """Built in a copy, since Zensical writes its site and its cache beside its settings."""
    copy = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / "docs", copy / "docs")
    shutil.copytree(EXAMPLES, copy / "examples")
    shutil.copy(ROOT / "mkdocs.yml", copy)
    done = subprocess.run([sys.executable, "-m", "zensical", "build"], cwd=copy, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return copy / "site" / "manual"


@pytest.mark.parametrize("width", [390, 1280])
def test_the_manuals_search_leads_to_the_flag_or_key_that_was_typed(manual, page, width):
    """A search needs a server, so this opens a page of its own, which may reach that and nothing else."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=manual.parent)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        home = f"http://127.0.0.1:{server.server_port}/"
        reader = page.context.browser.new_page(viewport={"width": width, "height": 800})
        reader.route(lambda url: not url.startswith(home), lambda route: route.abort())
        try:
            reader.goto(f"{home}manual/index.html")
            reader.get_by_role("button", name="Search").click()
            for typed in ("--seeds", "--data", "lr", "weight_decay", "rssm.free_nats"):
                reader.get_by_role("combobox").fill(typed)
                found = reader.locator(f"a[href*='generated/'][href*='h={typed}#'] h2", has_text=typed).first
                found.wait_for()
            found.click()
            reader.wait_for_url("**/settings.html*")
            assert 0 <= reader.locator("h4", has_text=typed).bounding_box()["y"] < 800
            reader.goto(f"{home}manual/404.html")
            assert "system-ui" in reader.evaluate("getComputedStyle(document.body).fontFamily")
        finally:
            reader.close()
            server.shutdown()


@pytest.mark.parametrize("width", [390, 1280])
def test_the_manual_fits_the_window_and_breaks_no_line_inside_a_flag(manual, page, width):
    reader = page.context.browser.new_page(viewport={"width": width, "height": 800}, java_script_enabled=False)
    try:
        for path in manual.rglob("*.html"):
            reader.goto(path.as_uri())
            assert reader.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
            assert reader.evaluate(BROKEN_FLAGS) == [], path
    finally:
        reader.close()


def test_the_manual_builds_without_a_warning_and_has_its_reference(manual):
    expected = {
        "commands": "--seed-arg",
        "settings": "rssm.free_nats",
        "interfaces": "Forecaster",
        "glossary": "0.6814",
    }
    for name, word in expected.items():
        assert word in (manual / "generated" / f"{name}.html").read_text(encoding="utf-8")
    assert "quantizer.temperature" in (manual / "generated" / "settings.html").read_text(encoding="utf-8")
    assert "law_overlap" in (manual / "search.json").read_text(encoding="utf-8")
    assert "generated/examples.html#methodpy" in (manual / "how-to" / "methods.html").read_text(encoding="utf-8")


@pytest.mark.real_plots
def test_the_papers_figures_are_made_from_runs(cli):
    cli("", *at_smoke_size(["run", "--track", "blinking_ball", "--tokenizer", "discrete_jepa", "--out", "balls"]))
    cli(
        f"run --preset smoke --episodes 6 --horizon 10 --out sprites {TINY_FLAGS} --config",
        EXAMPLES / "global_tokens.toml",
    )
    assert "pool" in open_run("sprites").results.entries[0].diagnostics
    runpy.run_path(str(EXAMPLES / "paper_figures.py"))["main"]("figures", "balls", "sprites")
    assert sorted(path.name for path in Path("figures").iterdir()) == [f"figure_{number}.png" for number in (3, 4, 5)]


def test_the_recipe_for_photographs_trains_the_vit_of_twins(cli):
    tiny = "--preset smoke --tokenizer mae ijepa simmim --set tokenizer.train.flops=3e9 --out small --data"
    cli(f"run {tiny}", tinted("data", 12), "--config", EXAMPLES / "small_vit.toml")
    settings = open_run("small").results.entry("mae").provenance.settings
    assert (settings["tokenizer.encoder.depth"], settings["tokenizer.masks.kind"]) == (6, "random")


def test_the_recipe_for_hard_clutter_runs_with_a_token_for_each_small_patch(cli):
    cli(f"run --episodes 2 --horizon 4 --split val --out fine {TINY_FLAGS} --config", EXAMPLES / "fine_tokens.toml")
    assert open_run("fine").results.entry("discrete_jepa+i2i").provenance.settings["tokenizer.semantic.slots"] == 64
