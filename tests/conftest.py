import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from jepagym.benchmarks.cli import main
from jepagym.benchmarks.reports.plots import Plot
from jepagym.core import recipes
from tests.benchmarks.tiny import IMAGES, METHODS, REPAIR, SEQUENCES
from tests.release.commands import RUNS, STOPPED, SWEEP

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
STORED_ROWS = ROOT / "tests/release/stored_rows"  # submissions that earlier releases shipped

# Under the preset `smoke`, for tests that need every stage to run and not to learn.
TINY = {"data.episodes": 8, "data.statistics_sample": 8, "scoring.lpips": "off"}
TINY |= {"tokenizer.encoder.width": 8, "tokenizer.encoder.depth": 1, "world_model.width": 8, "world_model.depth": 1}
TINY |= {"tokenizer.quantizer.codes": 32, "decoder.width": 8, "decoder.depth": 1}
TINY |= {
    f"{stage}.train.{key}": 2
    for stage in ("tokenizer", "world_model", "decoder", "probe")
    for key in ("steps", "batch_size")
}


def flags_of(settings, but=()):
    """`but` names the stages that a run lacks, for one in another process, which `shrinking_any_stage` can't reach."""
    return "--set " + " ".join(f"{key}={value}" for key, value in settings.items() if not key.startswith(but))


TINY_FLAGS = flags_of(TINY)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("torch finds no CUDA GPU")


def plots_shown(page):
    """How many of a report's plots the browser can decode."""
    decoded = "images => Promise.all(images.map(image => image.decode().then(() => 1, () => 0)))"
    return sum(page.eval_on_selector_all("svg image", decoded))


def shared(relative):
    """Real data and weights that can't be shipped with the project. Tests that need them skip where they are absent."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"{relative} is not beside the repository")
    return path


@pytest.fixture(scope="session", autouse=True)
def no_downloads(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_HOME", str(tmp_path_factory.mktemp("torch")))
        patch.setenv("JEPAGYM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("JEPAGYM_LPIPS_WEIGHTS", raising=False)
        patch.setattr("jepagym.benchmarks.network.reachable", lambda url: False)
        yield


@pytest.fixture(scope="session", autouse=True)
def shrinking_any_stage():
    """The shared tiny settings name every stage, so that they serve whichever a test trains. No other may go unread."""
    shared = [TINY, *(options["settings"] for options in (SEQUENCES, METHODS, IMAGES, REPAIR))]
    shared += [
        options["settings"] for options in (*RUNS.values(), STOPPED, SWEEP)
    ]  # as the first release was given them
    require_read = recipes.require_read

    def but_for_those(settings, uses):
        others = {key: value for key, value in settings.items() if all(tiny.get(key, ...) != value for tiny in shared)}
        require_read(others, uses)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipes, "require_read", but_for_those)
        yield


@pytest.fixture
def here(tmp_path, monkeypatch, request):
    """An empty working folder. Plug-ins imported from it are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(EXAMPLES)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    if not request.node.get_closest_marker("real_plots"):  # laying one out takes longer than a tiny run's other work
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)
        monkeypatch.setattr("jepagym.benchmarks.tasks.forecast.report.line_panels", lambda *_, **__: Plot())
        monkeypatch.setattr("jepagym.benchmarks.tasks.forecast.report.strip_pages", lambda strips: b"")
        monkeypatch.setattr("jepagym.benchmarks.reports.plots._page_for_each", lambda *_: b"")
    yield tmp_path
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.fixture
def cli(here, capsys):
    """Run the command in `here`, check its status, and return what it printed."""

    def call(line, *more, status=0):
        capsys.readouterr()
        found = main([*line.split(), *map(str, more)])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed.out + printed.err

    return call


@pytest.fixture
def swm(here):
    if folder := os.environ.get("JEPAGYM_STABLE_WORLDMODEL"):
        sys.path.append(folder)
    return pytest.importorskip("stable_worldmodel", reason="stable-worldmodel is not installed; .ci/run shows how")


@pytest.fixture(scope="session")
def board(tmp_path_factory):
    """Our own results, verified once. Their site is in `board_site`."""
    from jepagym.benchmarks import leaderboard

    return leaderboard(html=tmp_path_factory.getbasetemp() / "site")


@pytest.fixture(scope="session")
def board_site(board, tmp_path_factory):
    return tmp_path_factory.getbasetemp() / "site"


@pytest.fixture(scope="session")
def page():
    """A page in a real browser, which fails the test on any script error or request to the network."""
    from shutil import which

    from playwright.sync_api import sync_playwright

    if not which("chromium"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=which("chromium"), args=["--disable-quic"])
        opened = browser.new_page()
        problems = []
        opened.on("pageerror", problems.append)
        opened.on("console", lambda message: message.type == "error" and problems.append(message.text))
        opened.on("requestfailed", lambda request: problems.append(request.url))
        opened.route("http*://**", lambda route: (problems.append(route.request.url), route.abort()))
        yield opened
        browser.close()
    assert not problems


@pytest.fixture
def tiny_official_test(monkeypatch):
    monkeypatch.setattr("jepagym.benchmarks.tasks.forecast.track.OFFICIAL_EPISODES", 2)
    monkeypatch.setattr("jepagym.envs.BlinkingBall.horizon", 8)
