"""The tables and `report.html` of a control run."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jepagym.benchmarks.reports.page import budget_tables, render_report
from jepagym.benchmarks.reports.pictures import data_url, side_by_side, strips
from jepagym.benchmarks.reports.plots import Line, line_panels
from jepagym.core import files
from jepagym.leaderboards.metrics import about
from jepagym.leaderboards.schema import Entry, Results
from jepagym.leaderboards.tables import Cell, Column, Table, marked_if_smoke

RETURNS = ("learnt_return", "scaled_return", "imagined_return", "exploitation")
PREDICTIONS = ("fork_accuracy", "reward_f1", "end_f1", "own_reward_f1", "own_end_f1", "step_mse")
SHOWN = 8  # the last frames of an episode
SIDE = 80  # px, to which they are enlarged
EXPLOITED = 0.5  # on the scale


def summary(results: Results) -> list[Table]:
    entries = results.entries
    world = results.changes.get("world.env", results.track)
    title = marked_if_smoke(f"{world}: {results.episodes} true {results.split} episodes", results.preset)
    notes = [f"{entry.name}: {note}" for entry in entries for note in entry.notes]
    notes += dict.fromkeys(
        f"No {about(name).label}: {reason}" for entry in entries for name, reason in entry.unavailable.items()
    )
    tables = [_table(title, entries, RETURNS, notes)]
    if models := [entry for entry in entries if "step_mse" in entry.metrics]:
        tables.append(_table("Predictions from true frames", models, PREDICTIONS))
    return tables


def _table(title: str, entries: Sequence[Entry], names: Sequence[str], notes: Sequence[str] = ()) -> Table:
    columns = [Column(name, interval=name in RETURNS[:2]) for name in _present(entries, names)]
    rows = [[Cell(entry.name), *(column.cell(entry) for column in columns)] for entry in entries]
    return Table(title, ["model", *map(str, columns)], rows, notes)


def _present(entries: Sequence[Entry], names: Sequence[str]) -> list[str]:
    return [name for name in names if any(entry.metrics.get(name) for entry in entries)]


def render(results: Results, details: Mapping[str, Any], folder: Path) -> str:
    """`details` are those of each model's first seed. The first model's episode is also left as `rollout.gif`."""
    if details:
        episode = next(iter(details.values())).episode
        shown = {"true": episode.true, "imagined": episode.imagined}
        files.write(folder / "pictures" / "rollout.gif", side_by_side(shown, range(len(episode.true))))
    panels = {
        "Return in the model": [_line(results.entry(name), "imagined") for name in details],
        "Return in the true environment": [_line(results.entry(name), "true") for name in details],
    }
    caption = "The mean over seeds. The last point is from the scored episodes, and the others from a few of val."
    return render_report(
        folder,
        results,
        summary(results),
        budget_tables(results),
        {"As the policy learns": line_panels(panels, "steps of learning in the model")} if details else {},
        "control.html",
        captions={"As the policy learns": caption},
        findings=list(_findings(results)),
        samples={
            name: [(caption, data_url(png, "png")) for caption, png in _pictures(of_model)]
            for name, of_model in details.items()
        },
    )


def _findings(results: Results) -> Iterator[str]:
    oracle, floor = (Column("learnt_return").cell(results.entry(name)).text for name in ("oracle", "random_play"))
    yield (
        f"A new policy learnt wholly inside each model, and then played {results.episodes} true episodes. Random play "
        f"earns {floor} there, and the same learner in the true environment {oracle}."
    )
    for entry in (entry for entry in results.entries if "imagined_return" in entry.metrics):
        true, scaled, imagined, exploitation = (Column(name).cell(entry) for name in RETURNS)
        text = f"The policy from {entry.name} earns {true.text}"
        text += "." if scaled.value is None else f", which is {scaled.text} on a scale between those two."
        text += f" Inside the model it earns {imagined.text}."
        if (exploitation.value or 0) > EXPLOITED:
            text += " So it has found a way to be paid that the true environment lacks."
        elif (exploitation.value or 0) < -EXPLOITED:
            text += " So the model withholds rewards, or ends episodes, where the true environment doesn't."
        yield text


def _line(entry: Entry, where: str) -> Line:
    learning: Any = entry.diagnostics["learning"]
    return Line(entry.name, learning["steps"], learning[where], dashed=entry.kind == "reference")


def _pictures(details: Any) -> Iterator[tuple[str, bytes]]:
    """Each with its caption."""
    episode = details.episode
    last = len(episode.true) - 1
    steps = range(max(0, last + 1 - SHOWN), last + 1)
    rows = {"true": episode.true[steps.start :], "imagined": episode.imagined[steps.start :]}
    caption = (
        f"They part at step {last}: {episode.parting}."
        if episode.parting
        else f"They agree to the end, at step {last}."
    )
    yield (
        f"An imagined episode, and the true one under the same actions. {caption}",
        strips(rows, [f"step {step}" for step in steps], SIDE),
    )
    for fork in details.forks:
        start = fork.start[None]
        rows = {"true": np.concatenate([start, fork.true]), "imagined": np.concatenate([start, fork.imagined])}
        columns = ["start", *(f"action {action}" for action in range(len(fork.true)))]
        steps_on = "one step" if fork.length == 1 else f"{fork.length} steps"
        yield f"A fork that it got wrong, {steps_on} after the choice.", strips(rows, columns, SIDE)
