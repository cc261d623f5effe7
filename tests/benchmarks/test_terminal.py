import io
import re
from contextlib import redirect_stdout

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jepagym.benchmarks.reports.terminal import show
from jepagym.leaderboards.tables import Cell, Table

HEADINGS = ["event accuracy @1000", "colour accuracy @1000", "survival", "MSE @1000", "LPIPS @1000", "parameters"]


def board(names, headings):
    """No two figures are equal, and none is the start of another."""
    rows = [
        [
            Cell(str(row + 1), row + 1),
            Cell(name),
            Cell(f"0.{row}999", 1.0, f"[0.{row}998, 0.{row}997]"),
            *(Cell(f"{row}.{column:02}1234", 1.0) for column in range(len(headings))),
        ]
        for row, name in enumerate(names)
    ]
    return Table("A long title " * 12, ["rank", "name", "event accuracy", *headings], rows, ["A long note. " * 20])


@pytest.fixture(scope="module")
def printed():
    def call(table, columns=80):
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as stream:
            patch.setenv("COLUMNS", str(columns))
            show([table])
        return stream.getvalue()

    return call


@given(lengths=st.lists(st.integers(1, 200), min_size=1, max_size=4), count=st.integers(0, 20))
def test_a_table_fits_and_each_figure_is_whole_or_named_as_left_out(printed, lengths, count):
    table = board(["ß" * length for length in lengths], [f"metric{place:02}" for place in range(count)])
    text = printed(table)
    grid, _, left_out = text.partition("Left out")
    assert max(map(len, text.splitlines())) <= 100 and grid.count("ß") == sum(lengths)
    assert all(str(row[2]) in grid for row in table.rows)
    for place, heading in enumerate(table.columns[3:], start=3):
        assert {str(row[place]) in grid for row in table.rows} == {heading in grid} == {heading not in left_out}


def test_single_factors_go_first_then_the_last_columns_and_a_wide_terminal_shows_all(printed):
    table = board(["a_tokenizer+a_world_model"], HEADINGS)
    note = re.sub(r"\s+", " ", printed(table))
    assert "Left out for width: colour accuracy @1000, parameters. See them in" in note
    assert "Left out" not in printed(table, columns=150)


def test_a_table_that_cannot_fit_overflows_and_cuts_no_figure(printed):
    figure = Cell("1" * 120, 1.0)
    assert str(figure) in printed(Table("", ["model", "figure"], [[Cell("mine"), figure]]))
