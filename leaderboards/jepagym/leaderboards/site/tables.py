"""The site's tables. They have fewer columns than the terminal's, and link to each entry's page for the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from jepagym.core.csv_text import csv_text
from jepagym.leaderboards.glossary import FULL_SETS, TRACK_WORDS
from jepagym.leaderboards.metrics import about
from jepagym.leaderboards.ranking import Board, Standing, ranks
from jepagym.leaderboards.site.entries import Files
from jepagym.leaderboards.suite_board import SuiteBoard, suite_rank
from jepagym.leaderboards.tables import (
    Cell,
    Column,
    Table,
    count_cell,
    figure_cell,
    headline_columns,
    number,
    teraflops_cell,
)

MOST_FIGURES = 7  # so that a table fits a laptop's screen


def of_suite(board: SuiteBoard, files: Files) -> Table:
    rows, tracks = [standing.row for standing in board.standings], board.suite.scales
    lines = []
    for standing in sorted(board.standings, key=lambda each: (each.row.unranked is not None, -each.row.total)):
        row, pages = standing.row, {part.submission.track: files.page(part) for part in standing.tracks}
        lines.append(
            [
                count_cell(suite_rank(row, rows)),
                Cell(row.name, link=pages[next(iter(tracks))], detail="; ".join(row.marks)),
                figure_cell(row.score.total, "suite_score", interval=True),
                *(replace(figure_cell(row.score.tracks[track], "suite_score"), link=pages[track]) for track in tracks),
                count_cell(row.seeds),
                teraflops_cell(row.flops),
            ]
        )
    titles = [TRACK_WORDS[track].title for track in tracks]
    return Table("", ["rank", "model", "score", *titles, "seeds", "TFLOPs a track"], lines)


def of_group(group: Sequence[Standing], files: Files) -> Table:
    columns, recomputed = _columns(group), {name for standing in group for name in standing.recomputed}
    rows = []
    for standing, place in zip(group, ranks(group), strict=True):
        entry = standing.submission.entry
        rows.append(
            [
                count_cell(place),
                _name(standing, files),
                *(column.cell(entry) for column in columns),
                count_cell(len(entry.seeds)),
                teraflops_cell(entry.flops),
            ]
        )
    headers = [_header(column) + ("" if column.metric in recomputed else " †") for column in columns]
    notes = ["Small figures are 95% intervals. † is as reported; the rest is recomputed from each file's evidence."]
    if any(standing.lacks_provenance for standing in group):
        notes.append("‡ has no record of what it was trained on, so that is not checked.")
    return Table("", ["rank", "model", *headers, "seeds", "TFLOPs"], rows, notes)


def unranked(board: Board, files: Files) -> Table | None:
    rows = [[_name(each, files), Cell(each.unranked or "")] for each in board.standings if not each.is_listed]
    return Table("", ["model", "why"], rows) if rows else None


def landmarks(group: Sequence[Standing]) -> dict[str, str]:
    """The two reference rows against which a figure is read. The group has the best first."""
    found: dict[str, str] = {}
    for standing in group:
        if standing.reference and standing.score is not None:
            name, metric = standing.submission.name, standing.recomputed[0]
            text = f"{about(metric).label} {number(standing.score, metric)}"
            if name == "oracle":
                found["The oracle, which knows the rule"] = text
            else:
                found.setdefault("The floor, which is the best rule that learns nothing", f"{text}, by {name}")
    return found


def data_note(group: Sequence[Standing]) -> str:
    first = group[0].submission
    if first.images is None or first.track not in FULL_SETS:
        return ""
    train, test, classes = FULL_SETS[first.track]
    used = first.images.get("train", 0), first.images.get("test", 0)
    if used == (train, test):
        return ""
    covered = f", in {group[0].classes:,} of its {classes:,} classes" if group[0].classes not in (None, classes) else ""
    return (
        f"These figures are on a sample, of {used[0]:,} training and {used[1]:,} test images{covered}. "
        f"The full set has {train:,} and {test:,}, so they can't be set beside published ones."
    )


def track_csv(board: Board) -> str:
    return csv_text([["name", "authors", "test_set", "metric", "at", "mean", "low", "high"], *_figure_rows(board)])


def suite_csv(board: SuiteBoard) -> str:
    rows = [
        [each.row.name, track, figure.mean, *(figure.ci95 or (None, None))]
        for each in board.standings
        for track, figure in {"suite": each.row.score.total, **each.row.score.tracks}.items()
        if figure
    ]
    return csv_text([["name", "track", "score", "low", "high"], *rows])


def _figure_rows(board: Board) -> Iterator[list[object]]:
    for own in (standing.submission for standing in board.standings if standing.is_listed):
        for metric, step, figure in own.entry.figures():
            bounds = figure.ci95 or (None, None)
            yield [own.name, own.authors or "", own.fingerprint, metric, step or "", figure.mean, *bounds]


def _name(standing: Standing, files: Files) -> Cell:
    submission = standing.submission
    by = f"by {submission.authors}" if submission.authors not in (None, "jepagym") else ""
    name = submission.name + (" ‡" if standing.lacks_provenance else "")
    return Cell(name, link=files.page(standing), detail="learns nothing" if standing.reference else by)


def _columns(group: Sequence[Standing]) -> list[Column]:
    """Without the accuracy of each factor, or a column that nobody has."""
    entries = [standing.submission.entry for standing in group]
    return [
        column
        for column in headline_columns(entries, group[0].submission.horizon)
        if column.metric == "event_accuracy" or not column.metric.endswith("_accuracy")
        if any(column.cell(entry).value is not None for entry in entries)
    ][:MOST_FIGURES]


def _header(column: Column) -> str:
    return about(column.metric).label + (f" at step {column.step:,}" if column.step else "")
