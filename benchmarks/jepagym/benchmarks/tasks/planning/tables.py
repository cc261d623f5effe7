"""The tables of a planning run."""

from collections.abc import Iterator
from typing import Any

from jepagym.leaderboards.schema import Results
from jepagym.leaderboards.tables import Cell, Column, Table, headline_columns, label, marked_if_smoke


def distances(results: Results) -> list[int]:
    spl = results.entries[0].metrics["spl"]
    return [int(distance) for distance in spl.at] if spl else []


def summary(results: Results) -> list[Table]:
    columns = headline_columns(results.entries, results)
    rows = [[Cell(entry.name), *(column.cell(entry) for column in columns)] for entry in results.entries]
    title = f"{results.track}: {results.episodes} {results.split} episodes at each distance"
    notes = [f"{entry.name}: {note}" for entry in results.entries for note in entry.notes]
    scores = Table(marked_if_smoke(title, results.preset), ["model", *map(str, columns)], rows, notes)
    return [scores, _by_distance(results, "spl"), *_blame(results)]


def details(results: Results) -> list[Table]:
    metrics = [column.metric for column in headline_columns(results.entries, results)[1:]]
    return [_by_distance(results, name) for name in metrics]


def _by_distance(results: Results, metric: str) -> Table:
    columns = [Column(metric, distance) for distance in distances(results)]
    entries = [entry for entry in results.entries if metric in entry.metrics]
    rows = [[Cell(entry.name), *(column.cell(entry) for column in columns)] for entry in entries]
    return Table(f"{label(metric)} at each distance", ["model", *(str(column.step) for column in columns)], rows)


def _blame(results: Results) -> Iterator[Table]:
    splits: dict[str, Any] = {
        entry.name: entry.diagnostics["blame"] for entry in results.entries if "blame" in entry.diagnostics
    }
    if not splits:
        return
    rows = [
        [
            Cell(name),
            *(Cell(f"{value:.2f}", value) for value in (*parts["success"].values(), *parts["shares"].values())),
        ]
        for name, parts in splits.items()
    ]
    meanings = {
        "A": "The planner's success on the true simulator, with the true distance to the goal.",
        "B": "Its success on the true simulator, with the model's cost of the true frames.",
        "C": "Its success on the model alone.",
        "search": "The failures that are the search's: 1 - A.",
        "cost": "The failures that the model's cost adds: A - B.",
        "dynamics": "The failures that the model's dynamics add: B - C.",
    }
    note = f"On {next(iter(splits.values()))['episodes']} val episodes at each distance. "
    note += " ".join(f"{name}: {meaning}" for name, meaning in meanings.items())
    yield Table("Why did it fail?", ["model", *meanings], rows, [note], meanings)
