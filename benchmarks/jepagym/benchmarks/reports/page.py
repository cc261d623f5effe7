"""Self-contained HTML pages, in the leaderboard's style."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from jepagym.benchmarks.reports.pictures import data_url
from jepagym.benchmarks.reports.plots import Plot
from jepagym.benchmarks.store.recipe_file import read_command
from jepagym.leaderboards.columns import explain
from jepagym.leaderboards.metrics import about
from jepagym.leaderboards.schema import Results
from jepagym.leaderboards.tables import BUDGET_COLUMNS, Cell, Table, budget_cells


@cache
def _templates() -> Environment:
    loader = ChoiceLoader([PackageLoader(__package__), PackageLoader("jepagym.leaderboards")])
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    templates.globals |= {"static": _static, "captions": {}, "data_url": data_url, "explain": explain}
    return templates


def _static(name: str) -> Markup:
    return Markup(resources.files("jepagym.leaderboards").joinpath("static", name).read_text(encoding="utf-8"))


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


def render_report(
    folder: Path,
    results: Results,
    summary: Sequence[Table],
    details: Sequence[Table],
    plots: Mapping[str, Plot],
    template: str = "report.html",
    **values: Any,
) -> str:
    """A run's report. Each plot is also written to the run's `pictures`, under its title, which must be ours."""
    for title, plot in plots.items():
        plot.save(folder / "pictures" / title.lower().replace(",", "").replace(" ", "_"))
    summary = [_best_first(summary[0], results), *summary[1:]]
    values |= {
        "results": results,
        "summary": summary,
        "details": details,
        "plots": plots,
        "command": read_command(folder),
    }
    return render(template, **values)


def budget_tables(results: Results) -> list[Table]:
    """One, unless the run has only reference rows."""
    rows = [[Cell(entry.name), *budget_cells(entry)] for entry in results.entries if entry.kind != "reference"]
    return [Table("Budget", ["model", *BUDGET_COLUMNS], rows)] if rows else []


def _best_first(table: Table, results: Results) -> Table:
    if results.ranked is None or about(results.ranked).label not in table.columns:
        return table
    metric = about(results.ranked)
    column = table.columns.index(metric.label)
    sign = 1 if metric.better == "lower" else -1

    def order(row: Sequence[Cell]) -> float:
        value = row[column].value
        return math.inf if value is None else sign * value

    return replace(table, rows=sorted(table.rows, key=order))
