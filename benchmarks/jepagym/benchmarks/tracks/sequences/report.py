"""`report.html` for a sequence run."""

from pathlib import Path

import numpy as np

from jepagym.benchmarks.reports import pictures
from jepagym.benchmarks.reports.page import render_report
from jepagym.benchmarks.reports.plots import Line, line_panels
from jepagym.benchmarks.run_folder import Run
from jepagym.benchmarks.scoring.exam import Exam
from jepagym.benchmarks.tracks.sequences import tables
from jepagym.benchmarks.tracks.sequences.neighbours import neighbours
from jepagym.benchmarks.tracks.sequences.rows import Row
from jepagym.envs.world import Frames
from jepagym.leaderboards.schema import Entry, Results
from jepagym.leaderboards.site import smoothed
from jepagym.leaderboards.strengths import strengths
from jepagym.leaderboards.tables import label


def render(results: Results, exam: Exam, rows: list[Row], folder: Path) -> str:
    shown = [row for row in rows if row.kind != "reference"] or rows
    predictions = {row.name: row.scores[0].samples for row in shown if row.scores[0].samples is not None}
    episodes = exam.episodes[: len(next(iter(predictions.values())))]
    times = np.tile(np.array(exam.sample_steps) + exam.world.context - 1, (len(episodes), 1))
    films: dict[str, Frames] = {"truth": exam.world.frames(episodes, times), **predictions}
    contexts = exam.world.clip(episodes, 0, exam.world.context)
    by_track, others = _by_track(results, neighbours(folder, results))
    return render_report(
        folder,
        results,
        tables.summary(results),
        tables.details(results),
        {"By horizon": _curves(exam, rows), **_training(rows)},
        "sequences.html",
        strengths=strengths(by_track),
        others=others,
        contexts=[pictures.strip(context) for context in contexts],
        strips=[{name: pictures.halves(film[row]) for name, film in films.items()} for row in range(len(episodes))],
        steps=np.array_split(exam.sample_steps, min(2, exam.horizon)),
        animations={name: pictures.animation(film[0], exam.sample_steps) for name, film in films.items()},
    )


def _by_track(results: Results, runs: list[Run]) -> tuple[dict[str, list[tuple[str, Entry]]], list[str]]:
    """This run's entries, then those of the same models on other tracks, and where each of those was found."""
    names = {entry.name for entry in results.entries if entry.kind != "reference"}
    by_track, sources = {results.track: results}, []
    for run in runs:
        other = run.results
        if other.track not in by_track and names & {entry.name for entry in other.entries}:
            by_track[other.track] = other
            sources.append(f"{other.track} in {run.folder.name}, {other.episodes} episodes to step {other.horizon}")
    return {
        track: [(entry.name, entry) for entry in own.entries if entry.name in names or entry.kind == "reference"]
        for track, own in by_track.items()
    }, sources


def _curves(exam: Exam, rows: list[Row]) -> bytes:
    panels = {}
    for name in rows[0].scores[0].curves:
        panels[label(name)] = [
            Line(row.name, *_windowed(exam, row, name), dashed=row.kind == "reference") for row in rows
        ]
    return line_panels(panels, "step (curves that coincide hide each other)")


def _training(rows: list[Row]) -> dict[str, bytes]:
    """The val rollouts of the stage that completes each model: the mean over seeds, in a band that holds them all."""
    panels: dict[str, list[Line]] = {}
    for row in rows:
        watched = [
            [
                logged
                for log in outcome.facts.logs.values()
                for logged in log
                if logged.keys() & {"val_mse", "val_legal_moves"}
            ]
            for outcome in row.outcomes
        ]
        if not watched[0] or len(set(map(len, watched))) > 1:
            continue
        for name in (name for name in watched[0][0] if name.startswith("val_")):
            values, steps = (
                np.array([[each[name] for each in seed] for seed in watched]),
                [each["step"] for each in watched[0]],
            )
            line = Line(row.name, steps, values.mean(axis=0), (values.min(axis=0), values.max(axis=0)))
            panels.setdefault(f"{label(name.removeprefix('val_'))} of a short val rollout", []).append(line)
    return {"During training": line_panels(panels, "training step")} if panels else {}


def _windowed(exam: Exam, row: Row, name: str) -> tuple[list[int], list[float]]:
    """The smoothed curve, or the reported windows where only those were computed."""
    curve = row.curve(name)
    return (exam.steps, exam.summarise(curve)[1:].tolist()) if np.isnan(curve).any() else smoothed(curve.tolist())
