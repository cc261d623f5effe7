"""The docs' tables of results say what the shipped submissions do."""

import re

import pytest

from docs import tables


@pytest.mark.parametrize("page", tables.pages(), ids=lambda page: page.relative_to(tables.ROOT).as_posix())
def test_no_page_is_stale(page):
    text = page.read_text(encoding="utf-8")
    starts = re.findall(r"<!-- ?(?:table|score)", text)
    assert len(starts) == len(tables.REGION.findall(text)), "A mark is mistyped, or lacks its end."
    assert text == tables.refreshed(text), "Run `make tables`."


def test_every_table_is_on_one_page():
    regions = [region for page in tables.pages() for region in tables.REGION.findall(page.read_text(encoding="utf-8"))]
    assert sorted(name for kind, name in regions if kind == "table") == sorted(tables.TABLES)


def test_a_wrong_figure_is_replaced_and_the_text_around_it_is_kept():
    page = "It has <!-- score: blinking_ball/oracle -->{}<!-- end -->, as it should."
    assert tables.refreshed(page.format("0.5")) == page.format("1.000 [1.000, 1.000]")
