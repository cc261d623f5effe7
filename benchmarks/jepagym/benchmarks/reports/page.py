"""Self-contained HTML pages, in the leaderboard's style."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from jepagym.benchmarks.reports.pictures import data_url
from jepagym.core import files
from jepagym.leaderboards.schema import Results
from jepagym.leaderboards.tables import Table


@cache
def _templates() -> Environment:
    loader = ChoiceLoader([PackageLoader(__package__), PackageLoader("jepagym.leaderboards")])
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined)


def render_report(
    folder: Path,
    results: Results,
    summary: Sequence[Table],
    details: Sequence[Table],
    plots: Mapping[str, bytes],
    template: str = "report.html",
    **values: Any,
) -> str:
    """A run's report. Each plot is also written to the run's `pictures`, under its title, which must be ours."""
    for title, png in plots.items():
        files.write(folder / "pictures" / f"{title.lower().replace(' ', '_')}.png", png)
    embedded = {title: data_url(png, "png") for title, png in plots.items()}
    return (
        _templates()
        .get_template(template)
        .render(results=results, summary=summary, details=details, plots=embedded, **values)
    )
