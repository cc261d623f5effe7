"""The leaderboard as static pages, which need no server and load nothing from elsewhere."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import resources
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from jepagym.leaderboards.columns import explain
from jepagym.leaderboards.glossary import REFERENCE_ROWS, words_for
from jepagym.leaderboards.metrics import METRICS, Metric, about, place
from jepagym.leaderboards.profile import leaders_of
from jepagym.leaderboards.ranking import Board, group_table
from jepagym.leaderboards.site import charts, entries, tables
from jepagym.leaderboards.suite_board import SuiteBoard, VerifiedSuite
from jepagym.leaderboards.suites import FEWEST_SEEDS, MOST_FLOPS


def pages(
    boards: Sequence[Board],
    suites: Sequence[SuiteBoard] = (),
    pictures: Mapping[str, bytes] | None = None,
    with_manual: bool = False,
    descriptions: Mapping[str, str] = REFERENCE_ROWS,
) -> dict[str, str | bytes]:
    """Each file by its path. Paths come from our track names and from checksums, never from a submission's text.

    `pictures` has a GIF of each track's world, and under `drift` one for the first page. `with_manual` links
    to the manual, in the folder `manual`. `descriptions` says what each of our models is.
    """
    pictures = pictures or {}
    styles = charts.styles(boards, suites)
    wholes = [whole for suite in suites for whole in suite.submissions]
    profiles = [whole for whole in wholes if whole.suite.abilities]
    whole_of = {part.checksum: whole for whole in wholes for part in whole.tracks}
    templates = Environment(loader=PackageLoader("jepagym.leaderboards"), autoescape=True, undefined=StrictUndefined)
    templates.globals |= {"boards": boards, "pictures": pictures, "root": "", "explain": explain}
    templates.globals["with_manual"] = with_manual

    def page(name: str, **values: Any) -> str:
        return templates.get_template(f"site/{name}.html").render(**values)

    rankings = [
        (suite_board.suite, replace(suite_board.table(), notes=[]), charts.of_suite(suite_board, styles))
        for suite_board in suites
    ]
    site: dict[str, str | bytes] = {
        "index.html": page(
            "index", rankings=rankings, fewest_seeds=FEWEST_SEEDS, without_profile=_without_profile(boards, profiles)
        ),
        "glossary.html": page("glossary", models=descriptions, metrics=METRICS.values()),
        "submit.html": page("submit", most_flops=MOST_FLOPS),
    }
    site |= {f"tables/{suite_board.suite.name}_suite.csv": tables.suite_csv(suite_board) for suite_board in suites}
    for board in boards:
        groups = [
            (
                group[0].data_note,
                tables.landmarks(group),
                group_table(group, brief=True),
                charts.of_group(group, styles),
            )
            for group in board.groups()
        ]
        site[f"{board.track}.html"] = page(
            "track",
            board=board,
            groups=groups,
            unranked=board.unranked_table(),
            metrics=_metrics(board),
            models=words_for([verified.submission.entry.name for verified in board.submissions], descriptions),
        )
        site[f"tables/{board.track}.csv"] = tables.track_csv(board)
        for verified in board.submissions:
            described = entries.described(verified, whole_of.get(verified.checksum), descriptions)
            site[verified.page] = page("entry", root="../", **described)
            site[entries.file_path(verified)] = verified.submission.model_dump_json(indent=1)
    leaders = leaders_of((whole.row.name, whole.row.score.tracks) for whole in profiles if not whole.row.unranked)
    for whole in profiles:
        site[whole.page] = page("profile", root="../", **entries.described_profile(whole, leaders, descriptions))
    site |= {entries.file_path(whole): whole.submission.model_dump_json(indent=1) for whole in wholes}
    site |= {f"worlds/{name}.gif": picture for name, picture in pictures.items()}
    return site | dict(_static())


def _static() -> Iterator[tuple[str, bytes]]:
    for file in resources.files("jepagym.leaderboards").joinpath("static").iterdir():
        yield f"static/{file.name}", file.read_bytes()


def _metrics(board: Board) -> list[Metric]:
    names = {
        name for verified in board.submissions for name, metric in verified.submission.entry.metrics.items() if metric
    }
    return [about(name) for name in sorted(names, key=place)]


def _without_profile(boards: Sequence[Board], profiles: Sequence[VerifiedSuite]) -> dict[str, list[Board]]:
    """Each model that predicts frames on some track and has no profile, with the boards that it is on."""
    profiled = {whole.submission.tracks[0].entry.name for whole in profiles}
    models: dict[str, list[Board]] = {}
    for board in boards:
        entries_there = [verified.submission for verified in board.submissions if not verified.reference]
        for name in {submission.entry.name for submission in entries_there if submission.task == "forecast"} - profiled:
            models.setdefault(name, []).append(board)
    return dict(sorted(models.items()))
