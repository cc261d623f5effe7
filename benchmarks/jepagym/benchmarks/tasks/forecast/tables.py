"""The tables of a sequence run, for the terminal and the report."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, cast

from jepagym.leaderboards.schema import Entry, Estimate, MetricEstimate, Results
from jepagym.leaderboards.tables import (
    BUDGET_COLUMNS,
    WINDOWS_NOTE,
    Cell,
    Column,
    Table,
    budget_cells,
    count_cell,
    departures_table,
    figure_cell,
    headline_columns,
    label,
    marked_if_smoke,
)


def summary(results: Results, of_track: Sequence[Table] = ()) -> list[Table]:
    return [table for table in (_scores(results), *of_track, _surprise(results), _budgets(results)) if table.rows]


def details(results: Results) -> list[Table]:
    tables = [*_by_horizon(results), _mistakes(results), _by_pattern(results), _health(results)]
    tables.append(departures_table(results.entries))
    return [table for table in tables if table.rows]


def _scores(results: Results) -> Table:
    columns = headline_columns(results.entries, results)
    rows = [[Cell(name), *(column.cell(entry) for column in columns)] for name, entry in _with_variants(results)]
    notes = [
        "Brackets: 95% interval of the mean over all steps." if results.axis == "step" else "Brackets: 95% interval."
    ]
    if any(column.over_windows for column in columns):
        notes.append(WINDOWS_NOTE)
    if reaching := results.entries[0].diagnostics.get("episodes_at"):
        counts = ", ".join(f"{count} reach step {step}" for step, count in cast(dict[str, int], reaching).items())
        notes.append(f"Each episode is scored to its own end, and weighs the same in the mean: {counts}.")
    if any("other_actions" in entry.diagnostics for entry in results.entries):
        notes.append("Other actions: each context is followed by another episode's. A model that uses them does worse.")
    unavailable = results.entries[0].unavailable
    for reason in dict.fromkeys(unavailable.values()):
        notes.append(f"No {', '.join(label(name) for name in unavailable if unavailable[name] == reason)}. {reason}")
    for note in dict.fromkeys(note for entry in results.entries for note in entry.notes):
        notes.append(f"{', '.join(entry.name for entry in results.entries if note in entry.notes)}: {note}")
    changes = "".join(f", {key}={value}" for key, value in results.changes.items())
    title = f"{results.track}{changes}: {results.episodes} {results.split} episodes to step {results.horizon}"
    return Table(marked_if_smoke(title, results.preset), ["model", *map(str, columns)], rows, notes)


def _with_variants(results: Results) -> Iterator[tuple[str, Entry]]:
    for entry in results.entries:
        yield entry.name, entry
        if "pool" in entry.diagnostics:
            yield f"{entry.name} (pool)", _diagnostic(entry, entry.diagnostics["pool"])
        if "other_actions" in entry.diagnostics:
            yield f"{entry.name} (other actions)", _diagnostic(entry, entry.diagnostics["other_actions"])


def _diagnostic(entry: Entry, metrics: Any) -> Entry:
    """The entry with the metrics of one of its diagnostics."""
    return entry.model_copy(update={"metrics": {name: MetricEstimate(**metric) for name, metric in metrics.items()}})


def _surprise(results: Results) -> Table:
    rows = []
    kinds = []
    for entry in results.entries:
        surprise: Any = entry.diagnostics.get("surprise", {})
        for key, name in {"accuracy": entry.name, "untrained": f"{entry.name} (untrained)"}.items():
            if key in surprise:
                kinds = list(surprise[key])
                cells = [
                    Column(kind, interval=kind == kinds[0]).cell(_diagnostic(entry, surprise[key])) for kind in kinds
                ]
                rows.append([Cell(name), *cells, Cell(surprise["source"])])
    note = "The share of impossible clips that surprise more; chance is 0.5. All but the first kind are sanity checks."
    meanings = {
        label(kind): f"The pairs of clips, with a break of the kind '{kind}', that it orders rightly." for kind in kinds
    }
    return Table(
        "Surprise, by the kind of impossible event", ["model", *meanings, "surprise of"], rows, [note], meanings
    )


def _budgets(results: Results) -> Table:
    ranked = headline_columns(results.entries, results)[0].metric
    rows = []
    has_twins = any(_agreement(entry) for entry in results.entries)
    for entry in (entry for entry in results.entries if entry.kind in ("pipeline", "method")):
        ceiling = Column(ranked).cell(_diagnostic(entry, entry.diagnostics.get("ceiling", {})))
        limit: Any = entry.diagnostics.get("limit", {})
        limits = [figure_cell(Estimate(**limit.get(name, {}))) for name in ("right_for_ever", "undecided")]
        counts = [count_cell(len(entry.seeds)), *budget_cells(entry), count_cell(len(entry.departures))]
        rows.append([Cell(entry.name), ceiling, *limits, *[figure_cell(_agreement(entry))] * has_twins, *counts])
    return Table(
        "Diagnostics (not ranked) and budget for each seed",
        [
            "model",
            "ceiling",
            "right for ever",
            "undecided",
            *["agreement"] * has_twins,
            "seeds",
            *BUDGET_COLUMNS,
            "departures",
        ],
        rows,
        [f"The ceiling is the {label(ranked)} of the true future, encoded and decoded."],
    )


def _agreement(entry: Entry) -> Estimate | None:
    seeds: Any = entry.diagnostics.get("token_health", [])
    return Estimate(mean=fmean(seed["agreement"] for seed in seeds)) if seeds and "agreement" in seeds[0] else None


def _by_horizon(results: Results) -> Iterator[Table]:
    for name, metric in results.entries[0].metrics.items():
        if (
            metric
            and metric.at
            and name in ("event_accuracy", "legal_moves", "on_course", "mse", "psnr", "ssim", "lpips")
        ):
            columns = [Column(name, int(step), interval=True) for step in metric.at]
            rows = [[Cell(entry.name), *(column.cell(entry) for column in columns)] for entry in results.entries]
            yield Table(f"{label(name)} in the ten steps ending at", ["model", *metric.at], rows)


def _mistakes(results: Results) -> Table:
    rows = []
    for entry in results.entries:
        mistakes: Any = entry.diagnostics.get("mistakes")
        if mistakes is not None:
            share = figure_cell(Estimate(mean=mistakes["share"]))
            rows.append([Cell(entry.name), share, count_cell(mistakes["median_step"])])
    return Table("First mistakes", ["model", "share of episodes that go wrong", "their median first wrong step"], rows)


def _by_pattern(results: Results) -> Table:
    rows = []
    columns = []
    for entry in (entry for entry in results.entries if entry.kind != "reference"):
        patterns: Any = entry.diagnostics.get("by_pattern", {})
        for pattern, metrics in patterns.items():
            last = [Column(name, results.horizon) for name, metric in metrics.items() if metric["at"]]
            columns = [Column(next(iter(metrics)), interval=True), *last]
            rows.append(
                [Cell(entry.name), Cell(pattern), *(column.cell(_diagnostic(entry, metrics)) for column in columns)]
            )
    return Table("By pattern", ["model", "pattern", *map(str, columns)], rows)


def _health(results: Results) -> Table:
    rows = {}
    for entry in results.entries:
        measured: Any = entry.diagnostics.get("token_health", [])
        for seed, health in zip(entry.seeds, measured, strict=False):
            tokenizer = entry.name.partition("+")[0]
            rows[tokenizer, seed] = [
                Cell(tokenizer),
                count_cell(seed),
                Cell("COLLAPSED" if health["collapsed"] else "healthy"),
                Cell(f"{health['frames_told_apart']} of {health['frames']}", health["frames_told_apart"]),
                Cell(f"{health['variance']:.3g}", health["variance"]),
                Cell(f"{health['effective_rank']:.1f}", health["effective_rank"]),
                Cell(" ".join(map(str, health["codes_per_slot"] or ["continuous"]))),
            ]
    columns = ["tokenizer", "seed", "state", "frames told apart", "variance", "effective rank", "codes in each slot"]
    return Table("Token health, on distinct val frames", columns, list(rows.values()))
