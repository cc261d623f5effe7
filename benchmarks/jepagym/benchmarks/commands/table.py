"""`jepagym table`: results as Markdown, LaTeX or tidy CSV."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import stdev

from jepagym.benchmarks.commands.profile_table import profile_table
from jepagym.benchmarks.commands.scored import Scored, open_scored
from jepagym.benchmarks.commands.table_marks import LEFT_OUT, SPREADS, with_best
from jepagym.benchmarks.store.run_folder import AnyPath
from jepagym.core import files
from jepagym.core.csv_text import csv_text
from jepagym.core.errors import require, unknown
from jepagym.leaderboards.latex import latex
from jepagym.leaderboards.metrics import about, is_detail, place
from jepagym.leaderboards.ranking import VerifiedSubmission, unfair
from jepagym.leaderboards.schema import Entry, Results
from jepagym.leaderboards.tables import WINDOWS_NOTE, Cell, Column, Table, count_cell, headline_columns, number

FORMATS = {".md": "markdown", ".tex": "latex", ".csv": "csv"}
TIDY = ("source", "track", "split", "model", "kind", "metric", "step", "mean", "low", "high", "seeds")
ARROWS = {"higher": " ↑", "lower": " ↓", "neither": ""}
OF_PIXELS = ("mse", "lpips")


def table(
    *runs: AnyPath,
    format: str | None = None,
    metrics: Sequence[str] = (),
    spread: str = "interval",
    rename: Mapping[str, str] | None = None,
    out: AnyPath | None = None,
) -> str:
    """One table for each test, from runs, suites, sweeps, submissions, and our own rows by name.

    `format` is markdown, latex or csv, and by default follows the suffix of `out`. A metric is a name, for its mean
    over all steps, or as `mse@10` for the ten steps that end there. `spread` is interval, sd (over seeds) or none.
    `rename` gives rows other names. Profiles give one table of their abilities, unless `metrics` are named.
    """
    if spread not in SPREADS:
        raise unknown("spread", spread, SPREADS)
    format = format or FORMATS.get(Path(out or "").suffix.lower(), "markdown")
    if format not in FORMATS.values():
        raise unknown("format", format, FORMATS.values())
    scored = open_scored(runs)
    columns = [_column(text, scored) for text in ([metrics] if isinstance(metrics, str) else metrics)]
    if format == "csv":
        require(spread == "interval" and not rename, "--spread and --rename don't apply to CSV. Leave them out.")
        wanted = {(column.metric, column.step) for column in columns}
        rows = (
            row
            for row in tidy_rows(scored)
            if not wanted or (row[TIDY.index("metric")], row[TIDY.index("step")]) in wanted
        )
        text = csv_text([TIDY, *rows])
    elif not columns and all(run.suite and run.suite.abilities for run in scored):
        (profiles,) = _renamed([profile_table(scored, spread, format == "latex")], rename or {})
        text = latex(profiles, "profile") if format == "latex" else profiles.markdown()
    else:
        groups = _by_test(scored)
        tables = _renamed([_table(group, columns, spread, format == "latex") for group in groups], rename or {})
        if format == "latex":
            tracks = [re.sub(r"\W+", "-", group[0].results.track) for group in groups]
            labels = [track + f"-{place + 1}" * (tracks.count(track) > 1) for place, track in enumerate(tracks)]
            text = "\n".join(map(latex, tables, labels))
        else:
            text = "\n".join(map(Table.markdown, tables))
    if out is not None:
        files.write(Path(out), text)
    return text


def tidy_rows(scored: Sequence[Scored]) -> Iterator[Sequence[object]]:
    """A row for each figure. Its step is None for a mean over all steps, and on a planning track a distance."""
    for run in scored:
        for entry in run.results.entries:
            about_it = (run.label, run.results.track, run.results.split, entry.name, entry.kind)
            for name, step, figure in entry.figures():
                yield *about_it, name, step, figure.mean, *(figure.ci95 or (None, None)), len(entry.seeds)


def _column(text: str, scored: Sequence[Scored]) -> Column:
    rows = (dict(zip(TIDY, row, strict=True)) for row in tidy_rows(scored))
    known = dict.fromkeys(row["metric"] if row["step"] is None else f"{row['metric']}@{row['step']}" for row in rows)
    if text not in known:
        raise unknown("metric", text, map(str, known))
    name, _, step = text.partition("@")
    return Column(name, int(step) if step else None, interval=True)


def _by_test(scored: Sequence[Scored]) -> list[list[Scored]]:
    groups: list[list[Scored]] = []
    for run in scored:
        for group in groups:
            if not any(run.results.difference(other.results) for other in group):
                group.append(run)
                break
        else:
            groups.append([run])
    return groups


def _table(group: list[Scored], columns: Sequence[Column], spread: str, is_narrow: bool) -> Table:
    """A narrow one is for a paper's column. It has few metrics, unless they are named."""
    results = group[0].results
    pairs = [(run, entry) for run in group for entry in run.results.entries]
    models = [(run, entry) for run, entry in pairs if entry.kind != "reference"]
    shown = models + _without_repeats([(run, entry) for run, entry in pairs if entry.kind == "reference"])
    names = [entry.name for _, entry in shown]
    named = [
        (f"{entry.name} ({run.label})" if names.count(entry.name) > 1 else entry.name, entry) for run, entry in shown
    ]
    entries = [entry for _, entry in named]
    if not columns:
        columns = [column for column in _usual(entries, results) if _has_figures(column, entries)]
        columns = _fewest(columns) if is_narrow else columns
    columns = [column for column in columns if _has_figures(column, entries)]
    by_column = [_with_best(column, entries, results.track) for column in columns]
    rows = [
        [
            Cell(name),
            *(
                _with_spread(cells[row], column, entry, spread)
                for column, cells in zip(columns, by_column, strict=True)
            ),
            count_cell(len(entry.seeds)),
        ]
        for row, (name, entry) in enumerate(named)
    ]
    headers = [f"{column}{ARROWS[about(column.metric).better]}" for column in columns]
    notes = [SPREADS[spread]] if SPREADS[spread] else []
    if any(cell.best for row in rows for cell in row):
        notes.append("The best model is in bold; reference rows don't compete.")
    notes += dict.fromkeys(
        run.source.data_note for run in group if isinstance(run.source, VerifiedSubmission) and run.source.data_note
    )
    for name, entry in named:
        if entry.kind != "reference" and (reason := unfair(entry, results.track)):
            notes.append(f"{name}{LEFT_OUT}{reason}.")
    if any(column.step for column in columns):
        notes.append(
            "@N is the mean of the ten steps that end at N."
            if results.axis == "step"
            else f"@N is at {results.axis} N."
        )
    if any(column.over_windows for column in columns):
        notes.append(WINDOWS_NOTE)
    if any(run.results.preset == "smoke" for run in group):
        notes.append("It has a smoke run, which is not a result.")
    return Table(_title(results), ["model", *headers, "seeds"], rows, notes)


def _fewest(columns: list[Column]) -> list[Column]:
    """The ranked metric with its spread, and two more without."""
    ranked, *others = columns
    preferred = [column for column in others if column.metric in OF_PIXELS]
    return [ranked, *(replace(column, interval=False) for column in (preferred or others)[:2])]


def _with_spread(cell: Cell, column: Column, entry: Entry, spread: str) -> Cell:
    estimate = column.estimate(entry)
    if spread == "interval" or not column.interval or estimate is None:
        return cell
    seeds = estimate.per_seed or []
    return replace(
        cell, interval=f"± {number(stdev(seeds), column.metric)}" if spread == "sd" and len(seeds) > 1 else ""
    )


def _renamed(tables: list[Table], names: Mapping[str, str]) -> list[Table]:
    present = dict.fromkeys(row[0].text for table in tables for row in table.rows)
    for name in names.keys() - present.keys():
        raise unknown("row to rename:", name, present)

    def renamed(table: Table) -> Table:
        rows = [[Cell(str(names.get(row[0].text, row[0].text))), *row[1:]] for row in table.rows]
        notes = [note.partition(LEFT_OUT) for note in table.notes]
        return replace(table, rows=rows, notes=[f"{names.get(name, name)}{middle}{why}" for name, middle, why in notes])

    return list(map(renamed, tables))


def _without_repeats(references: list[tuple[Scored, Entry]]) -> list[tuple[Scored, Entry]]:
    """Most reference rows are the same in every run, but a control such as `random_init` is its own run's."""
    kept: list[tuple[Scored, Entry]] = []
    for run, entry in references:
        if not any(_has_all_figures(other, entry) for _, other in kept):
            kept = [(source, other) for source, other in kept if not _has_all_figures(entry, other)]
            kept.append((run, entry))
    return kept


def _has_all_figures(entry: Entry, of: Entry) -> bool:
    """It may have more, since another run may have left a metric out."""
    figures = list(entry.figures())
    return entry.name == of.name and all(figure in figures for figure in of.figures())


def _usual(entries: list[Entry], results: Results) -> list[Column]:
    """The ranked metric and the common ones: over all steps, or where only windows are taken, over those."""
    names = [headline_columns(entries, results)[0].metric]
    present = sorted({name for entry in entries for name in entry.metrics}, key=place)
    names += [name for name in present if name not in names and not is_detail(name)]
    columns = [Column(name, interval=True) for name in names]
    return [column if _has_figures(column, entries) else replace(column, over_windows=True) for column in columns]


def _has_figures(column: Column, entries: list[Entry]) -> bool:
    return any(column.cell(entry).value is not None for entry in entries)


def _with_best(column: Column, entries: list[Entry], track: str) -> list[Cell]:
    cells = [column.cell(entry) for entry in entries]
    return with_best(cells, [not unfair(entry, track) for entry in entries], about(column.metric).better)


def _title(results: Results) -> str:
    changes = "".join(f", {key}={value}" for key, value in results.changes.items())
    if results.images:
        return f"{results.track}{changes}: " + ", ".join(
            f"{count:,} {split} images" for split, count in results.images.items()
        )
    if results.axis is None and results.episodes:
        return f"{results.track}{changes}: {results.episodes} {results.split} episodes"
    if results.axis is None or results.episodes is None:
        return f"{results.track}{changes}, on {results.split}"
    extent = f"to step {results.horizon:,}" if results.task == "forecast" else f"at each {results.axis}"
    return f"{results.track}{changes}: {results.episodes} {results.split} episodes {extent}"
