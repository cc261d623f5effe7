"""The site and the report, in a real browser."""

import json
from pathlib import Path

import numpy as np
import pytest

from jepagym.benchmarks import leaderboard, run, verify
from jepagym.benchmarks.commands.leaderboard import OUR_RESULTS
from jepagym.envs import BlinkingBall
from jepagym.leaderboards.curves import COLOURS

SCREENS = [(width, scheme) for width in (390, 1280) for scheme in ("light", "dark")]
PAGES = [
    "index",
    "blinking_ball",
    "blinking_ball_chance",
    "gallery",
    "billiards",
    "switch_maze",
    "minatar_breakout",
    "tiny_imagenet",
    "glossary",
    "submit",
]
# A table's title explains the headings that are places on an axis.
UNEXPLAINED = """() => [...document.querySelectorAll("table.sortable th:not([title])")]
    .map(heading => heading.textContent).filter(text => !/^((step|lag|distance|layer) )?[0-9]/.test(text))"""
MARKUP = "</script><img src=x onerror=alert(1)> <b>&amp;"

# What sticks out of the window, or is cut off by its own box. Tables may scroll, inside theirs.
CUT_OFF = """() => [...document.querySelectorAll("body, body *")].filter(each => {
    if (each.closest(".scroll, select, script, svg") || !each.checkVisibility()) return false;
    const box = each.getBoundingClientRect(), clips = getComputedStyle(each).overflowX !== "visible";
    return box.right > innerWidth + 0.5 || box.left < 0 || (clips && each.scrollWidth > each.clientWidth + 1);
}).map(each => each.outerHTML.slice(0, 80))"""
LINES = """canvas => Chart.getChart(canvas).data.datasets.filter(set => !set.isBand)
    .map(set => ({name: set.label, colour: set.borderColor, width: set.borderWidth, points: set.data}))"""


def show(page, path, width=1280, scheme="light"):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    page.goto(Path(path).resolve().as_uri())


def lines(page):
    return {line["name"]: line for line in page.locator("canvas").first.evaluate(LINES)}


def check_fit(page, scheme):
    assert page.evaluate(CUT_OFF) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate(UNEXPLAINED) == []
    level = page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/[0-9]+/)[0]")
    assert (level < 64) == (scheme == "dark")


class RightForSixSteps:
    def predict(self, context, horizon):
        frames = BlinkingBall().rules()["oracle"](context, 6 + np.arange(horizon))
        frames[:, 6:] = 0
        return frames


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    options = {"episodes": 24, "horizon": 200, "settings": {"scoring.lpips": "off"}}
    return (
        run("blinking_ball", model=RightForSixSteps, out=tmp_path_factory.mktemp("run"), **options).folder
        / "report.html"
    )


@pytest.mark.parametrize(("width", "scheme"), SCREENS)
def test_every_kind_of_page_fits_the_window(page, board_site, report, width, scheme):
    entry = max((board_site / "entries").iterdir(), key=lambda path: path.stat().st_size)
    for path in (*(board_site / f"{name}.html" for name in PAGES), entry, report):
        show(page, path, width, scheme)
        check_fit(page, scheme)
        if width == 1280 and path.stem in PAGES[:5]:
            assert page.evaluate(
                "[...document.querySelectorAll('.scroll')].every(box => box.scrollWidth <= box.clientWidth)"
            ), path


def test_a_rows_name_stays_in_sight_on_a_phone(page, board_site):
    show(page, board_site / "blinking_ball.html", 390)
    assert page.locator(".scroll").first.evaluate("box => (box.scrollLeft = 1000, box.scrollLeft)") > 100
    assert 0 <= page.locator("td.name").first.bounding_box()["x"] < 40


def test_every_link_leads_to_a_file_of_the_site(page, board_site):
    for name in PAGES:
        show(page, board_site / f"{name}.html")
        for link in set(page.eval_on_selector_all("a", "links => links.map(link => link.getAttribute('href'))")):
            assert (board_site / link.partition("#")[0]).is_file(), link


def test_the_first_page_ranks_and_an_entry_has_its_command_and_a_file_that_verifies(page, board, board_site):
    show(page, board_site / "index.html")
    assert page.locator("table").count() == len(board.suites) == 2
    rows = [verified.row for verified in board.suites[1].submissions]
    best = max((row for row in rows if not row.unranked), key=lambda row: row.total)
    first = page.locator("table").last.locator("td.name a").first
    assert first.inner_text() == best.name
    first.press("Enter")
    page.wait_for_url("**/entries/*")
    assert page.inner_text("pre").startswith("jepagym run --track") and "Training TFLOPs" in page.inner_text("main")
    assert page.get_by_text("Download its file").get_attribute("download").startswith(best.name.split()[0])
    whole = page.get_by_text("its whole suite's").get_attribute("href")
    assert verify(board_site / "entries" / whole).row.total == best.total


def test_a_track_states_its_floor_its_oracle_and_any_sample(page, board_site):
    show(page, board_site / "dancing_sprites.html")
    assert "event accuracy 0.7951, by loop_shortest" in page.inner_text("main")
    show(page, board_site / "tiny_imagenet.html")
    assert "sample, of 2,000 training and 400 test images, in 20 of its 200 classes" in page.inner_text(".warning")
    page.locator("td.name a").first.click()
    assert "sample, of 2,000 training" in page.locator(".warning").first.inner_text()
    assert "sample, of 2,000 training" in (board_site / "tables/tiny_imagenet.csv").read_text()


def test_tables_sort_and_filter_by_keyboard(page, board_site):
    show(page, board_site / "dancing_sprites.html")
    table = page.locator("table").first
    column = 1 + table.locator("th").all_inner_texts().index("survival")
    for descending in (True, False):
        table.get_by_role("button", name="survival").press("Enter")
        values = table.locator(f"td:nth-child({column})").evaluate_all(
            "cells => cells.map(cell => +cell.dataset.value)"
        )
        assert values == sorted(values, reverse=descending) and len(set(values)) > 2
    page.get_by_role("searchbox").press_sequentially("LASt")
    names = table.locator("td.name:visible").all_inner_texts()
    assert names and all("last" in name for name in names)
    page.get_by_role("searchbox").press_sequentially("z")
    assert page.inner_text(".filtered output") == "No model has that in its name."
    table.get_by_role("button", name="MSE").press("Enter")
    assert table.locator("th", has_text="MSE").get_attribute("aria-sort") == "ascending"  # the best first


def test_no_rule_is_level_with_the_oracle_in_a_default_column(page, board_site):
    show(page, board_site / "blinking_ball_periods.html")
    oracle, rule = (
        page.locator("tr", has_text=name).first.locator("td").all_inner_texts() for name in ("oracle", "loop_shortest")
    )
    assert len(oracle) > 6 and all(
        ours != theirs or ours == "-" for ours, theirs in zip(oracle[1:-2], rule[1:-2], strict=True)
    )


def test_nor_is_it_in_the_terminal_or_in_markdown(board):
    (periods,) = (of_track for of_track in board.boards if of_track.track == "blinking_ball_periods")
    table = periods.tables()[0]
    oracle, rule = (next(row for row in table.rows if row[1].text == name) for name in ("oracle", "loop_shortest"))
    scores = table.columns[2 : table.columns.index("seeds")]
    level = [name for place, name in enumerate(scores, start=2) if oracle[place].text == rule[place].text != "-"]
    assert "LPIPS @all†" in scores and level == ["position accuracy"]  # which it has right in every step


def test_a_number_that_the_window_cuts_cannot_be_misread(page, board_site):
    show(page, board_site / "dancing_sprites.html", 390)
    box = page.locator(".scroll").first
    for left in (0, 37, 1000):
        box.evaluate(f"box => {{ box.scrollLeft = {left}; return new Promise(done => setTimeout(done, 100)) }}")
        readable = box.evaluate("""box => [...box.querySelectorAll("td.name ~ td.number:not(.cut)")].map(cell => {
            const text = document.createRange(), name = box.querySelector("th.name").getBoundingClientRect();
            text.selectNodeContents(cell);
            const edges = text.getBoundingClientRect();
            return edges.left >= name.right - 1 && edges.right <= box.getBoundingClientRect().right + 1;
        })""")
        assert all(readable) and box.locator(".cut").count() > 0
    assert readable


@pytest.mark.parametrize("width", [390, 1280])
def test_after_back_the_controls_agree_with_what_is_drawn(page, board_site, report, width):
    def leave_and_come_back():
        page.goto((board_site / "submit.html").as_uri())
        page.go_back()

    show(page, board_site / "dancing_sprites.html", width)
    page.get_by_role("button", name="None").click()
    page.get_by_label("copy_last").check()
    page.get_by_role("combobox").select_option(index=1)
    leave_and_come_back()
    ticked = page.locator(".legend label:has(:checked)").all_inner_texts()
    assert sorted(text.split(maxsplit=1)[1] for text in ticked) == sorted(lines(page))
    assert page.evaluate("document.querySelector('select').value").startswith(
        page.locator("canvas").get_attribute("aria-label").partition(" by ")[0]
    )
    show(page, report, width)
    page.get_by_role("slider").first.press("ArrowLeft")
    leave_and_come_back()
    sample = page.locator(".sample").first
    step = json.loads(sample.get_attribute("data-steps"))[int(sample.get_by_role("slider").input_value())]
    assert sample.locator("output").inner_text().startswith(f"Step {step}:")


def test_two_lines_never_share_a_colour_and_one_without_data_is_named(page, here):
    data = json.loads((OUR_RESULTS / "dancing_sprites/copy_last.json").read_text())
    data["entry"] |= {"kind": "model", "flops": 1e12}
    for place in range(len(COLOURS) + 1):
        Path(f"{place}.json").write_text(json.dumps(data | {"name": f"model {place}"}))
    leaderboard(".", html="site")
    show(page, "site/dancing_sprites.html")
    series = json.loads(page.locator("figure.chart script").text_content())["series"]
    first, second = next(
        (a, b) for a in range(len(series)) for b in range(a) if series[a]["colour"] == series[b]["colour"]
    )
    page.get_by_role("button", name="None").click()
    for place in (first, second):
        page.locator(".legend input").nth(place).check()
    assert len({line["colour"] for line in lines(page).values()}) == 2
    page.get_by_label("copy_last").check()
    page.get_by_role("combobox").select_option(label="event accuracy against compute")
    assert "no data for" in page.inner_text("figure.chart figcaption") and "copy_last" not in lines(page)


def test_curves_are_chosen_by_keyboard_and_keep_their_colours(page, board_site):
    show(page, board_site / "blinking_ball.html")
    assert {"oracle", "loop_shortest"} <= lines(page).keys() and "copy_last" not in lines(page)
    page.get_by_role("button", name="None").press("Enter")
    page.get_by_label("copy_last").press("Space")
    (line,) = lines(page).values()
    assert [point["x"] for point in line["points"]][:3] == [1, 2, 3]
    page.get_by_role("combobox").press_sequentially("MSE")
    assert 0.03 < lines(page)["copy_last"]["points"][-1]["y"] < 0.04
    show(page, board_site / "dancing_sprites.html")
    page.get_by_role("button", name="All models").press("Enter")
    assert len(lines(page)) == page.locator(".legend input").count()
    page.get_by_role("button", name="None").press("Enter")
    page.get_by_label("copy_last").press("Space")
    assert lines(page)["copy_last"]["colour"] == line["colour"]


def test_markup_in_a_name_stays_text_in_tables_and_charts(page, here):
    data = json.loads((OUR_RESULTS / "dancing_sprites/copy_last.json").read_text())
    data |= dict.fromkeys(("name", "authors", "description", "command"), MARKUP)
    data["entry"]["kind"] = "model"
    Path("mine.json").write_text(json.dumps(data))
    leaderboard("mine.json", html="site")
    show(page, "site/dancing_sprites.html")
    page.get_by_label(MARKUP).check()
    assert MARKUP in lines(page) and page.locator("img[src=x]").count() == 0
    page.get_by_role("link", name=MARKUP).click()
    assert page.inner_text("h1") == page.inner_text("pre") == MARKUP and page.locator("img").count() == 0


def test_the_report_says_what_was_found_and_shows_the_first_wrong_step(page, report):
    show(page, report)
    assert "It drifts" in page.inner_text(".findings") and report.stat().st_size < 10_000_000
    sample = page.locator(".sample", has_text="The typical")
    assert (
        "The first wrong step is 7" in sample.inner_text() and sample.locator("output").inner_text() == "Step 7: wrong"
    )
    place = sample.locator(".prediction").evaluate("screen => screen.style.backgroundPosition")
    sample.get_by_role("slider").press("ArrowLeft")
    assert sample.locator("output").inner_text() == "Step 6: right" and "is-wrong" not in sample.get_attribute("class")
    assert sample.locator(".prediction").evaluate("screen => screen.style.backgroundPosition") != place


def test_the_reports_plot_shows_a_model_that_is_right_only_at_first(here, monkeypatch):
    from jepagym.benchmarks.reports.plots import Plot

    drawn = {}
    monkeypatch.setattr(
        "jepagym.benchmarks.tasks.forecast.report.line_panels",
        lambda panels, *_, **__: drawn.update(panels) or Plot(),
    )
    run(
        "blinking_ball",
        model=RightForSixSteps,
        episodes=24,
        settings={"scoring.lpips": "off"},
    )
    line = drawn["event accuracy"][0]
    assert list(line.x[:7]) == [1, 2, 3, 4, 5, 6, 7] and min(line.y[:6]) == 1 and max(line.y[6:]) == 0
    assert list(line.band[0][:7]) == [1] * 6 + [0]
