"""`report.html` for a planning run."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jepagym.benchmarks.reports.page import budget_tables, render_report
from jepagym.benchmarks.reports.pictures import data_url, side_by_side, strips
from jepagym.benchmarks.reports.plots import Line, line_panels
from jepagym.benchmarks.tasks.planning import tables
from jepagym.benchmarks.tasks.planning.samples import PlanningSample
from jepagym.core import files
from jepagym.leaderboards.schema import Entry, Results
from jepagym.leaderboards.tables import Column, label


def render(results: Results, samples: Mapping[str, Sequence[PlanningSample]], folder: Path) -> str:
    """The first model's success is also left as `pictures/plan.png`, and its first sample as `rollout.gif`."""
    pictures = {name: [(sample, picture(sample)) for sample in of_model] for name, of_model in samples.items()}
    if successes := [png for of_model in pictures.values() for sample, png in of_model if sample.reached]:
        files.write(folder / "pictures" / "plan.png", successes[0])
    for sample in [sample for of_model in samples.values() for sample in of_model][:1]:
        shown = {"happened": sample.happened} | ({} if sample.imagined is None else {"imagined": sample.imagined})
        shown["goal"] = np.stack([sample.goal] * len(sample.steps))
        files.write(folder / "pictures" / "rollout.gif", side_by_side(shown, sample.steps))
    panels = {label(name): [_line(entry, name) for entry in results.entries] for name in ("success", "spl", "regret")}
    curves = line_panels(panels, "distance to the goal", [str(distance) for distance in tables.distances(results)])
    return render_report(
        folder,
        results,
        tables.summary(results),
        [*tables.details(results), *budget_tables(results)],
        {"By distance": curves},
        "planning.html",
        findings=list(_findings(results)),
        samples={
            name: [(sample, data_url(png, "png")) for sample, png in of_model] for name, of_model in pictures.items()
        },
    )


def _findings(results: Results) -> Iterator[str]:
    yield (
        f"Each model planned its way to {results.episodes} goals at each distance. The measure is SPL: the share of "
        "goals reached, each weighted by the best number of steps over the number taken."
    )
    for entry in (entry for entry in results.entries if entry.kind != "reference"):
        spl, success = (Column(name).cell(entry).text for name in ("spl", "success"))
        blame: Any = entry.diagnostics.get("blame", {})
        shares = blame.get("shares", {})
        part = max(shares, key=shares.get, default=None)
        fault = f" On val, the largest cause of its failures is its {part}." if part and shares[part] > 0.02 else ""
        yield f"{entry.name} has an SPL of {spl}, and reaches a share of {success} of its goals.{fault}"


def picture(sample: PlanningSample) -> bytes:
    """A row of frames for what was imagined, one for what happened, and the goal at the end of that."""
    rows = {} if sample.imagined is None else {"imagined": sample.imagined}
    rows["happened"] = np.concatenate([sample.happened, sample.goal[None]])
    return strips(rows, [*(f"step {step}" for step in sample.steps), "goal"])


def _line(entry: Entry, name: str) -> Line:
    metric = entry.metrics[name]
    figures = {
        place: estimate
        for place, estimate in enumerate(metric.at.values() if metric else [])
        if estimate.mean is not None
    }
    means = [estimate.mean or 0.0 for estimate in figures.values()]
    bounds = [estimate.ci95 or [mean, mean] for estimate, mean in zip(figures.values(), means, strict=True)]
    band = [low for low, _ in bounds], [high for _, high in bounds]
    return Line(entry.name, [*figures], means, band, dashed=entry.kind == "reference")
