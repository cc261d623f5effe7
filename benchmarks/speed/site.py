"""The leaderboard with 500 submissions on one track. It needs Playwright, and `chromium` on the PATH."""

import json
import shutil
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from jepagym.benchmarks.commands.leaderboard import OUR_RESULTS, leaderboard

from .timing import Timing

TRACK = "blinking_ball"


def timings() -> Iterator[Timing]:
    (few_build, few_load), (build, load) = map(_seconds, (50, 500))
    yield Timing("verifying 500 files and building the site", "s", build, "50 files", few_build)
    yield Timing("their track's page, until its chart is drawn", "s", load, "50 files", few_load)


def _seconds(count: int) -> tuple[float, float]:
    ours = [json.loads(path.read_bytes()) for path in sorted((OUR_RESULTS / TRACK).glob("*.json"))]
    with TemporaryDirectory() as root, sync_playwright() as playwright:
        (files := Path(root, "files")).mkdir()
        models = [submission for submission in ours if submission["entry"]["kind"] != "reference"]
        for number, submission in zip(range(count), cycle(models)):
            (files / f"{number}.json").write_text(json.dumps(submission | {"name": f"model {number}"}))
        start = time.perf_counter()
        leaderboard(files, html=Path(root, "site"))
        build = time.perf_counter() - start

        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(Path(root, "site", f"{TRACK}.html").as_uri())
        page.wait_for_function("Chart.getChart(document.querySelector('canvas'))?.data.datasets.length > 0")
        return build, time.perf_counter() - start
