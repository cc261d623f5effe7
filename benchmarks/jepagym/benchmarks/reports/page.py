"""Self-contained HTML pages, in the leaderboard's style."""

from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined


def render_page(template: str, **values: Any) -> str:
    loader = ChoiceLoader([PackageLoader(__package__), PackageLoader("jepagym.leaderboards")])
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template(template).render(values)
