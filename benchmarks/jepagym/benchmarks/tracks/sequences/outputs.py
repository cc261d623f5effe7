"""From scored rows to a run's files. `run` and `score` both end here."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from jepagym.benchmarks.contenders.recipe import ScoringConfig
from jepagym.benchmarks.readouts import ItemValues, Readouts, write_readouts
from jepagym.benchmarks.run_folder import CURVES, REPORT, Run, publishing
from jepagym.benchmarks.scoring.bootstrap import stacked
from jepagym.benchmarks.scoring.exam import Exam
from jepagym.benchmarks.scoring.perceptual import Lpips, Unavailable, check_size
from jepagym.benchmarks.scoring.scorer import Scorer
from jepagym.benchmarks.tracks.sequences import report, tables
from jepagym.benchmarks.tracks.sequences.examiner import Examiner
from jepagym.benchmarks.tracks.sequences.rows import Row
from jepagym.core import files
from jepagym.core.console import note
from jepagym.core.csv_text import csv_text
from jepagym.leaderboards.schema import Conditions, Results


def make_scorer(
    exam: Exam, settings: ScoringConfig, weights: Path | None, device: torch.device, batch_size: int | None = None
) -> tuple[Scorer, dict[str, str]]:
    """The scorer, and the reason for each metric that it can't give."""
    if "lpips" in exam.judge.left_out:
        return Scorer(exam, batch_size=batch_size), dict(exam.judge.left_out)
    if settings.lpips == "off":
        return Scorer(exam, batch_size=batch_size), {"lpips": "It is switched off, by the setting scoring.lpips=off."}
    try:
        lpips = Lpips(weights, device)
    except Unavailable as reason:
        note(f"Going on without LPIPS. {reason}")
        return Scorer(exam, batch_size=batch_size), {"lpips": str(reason)}
    check_size(exam.world.frame_shape)
    return Scorer(exam, lpips, settings.lpips == "every_step", batch_size), {}


def publish(
    folder: Path,
    conditions: Conditions,
    examiner: Examiner,
    rows: list[Row],
    unavailable: dict[str, str],
    preset: str | None,
) -> Run:
    exam = examiner.scorer.exam
    entries = [row.entry(exam, examiner.ceiling_scorer.exam, unavailable) for row in rows]
    processes = max(outcome.facts.world_size for row in rows for outcome in row.outcomes)
    results = Results(**dict(conditions), preset=preset, world_size=processes, entries=entries)
    with publishing(folder, results):
        write_readouts(folder, Readouts(exam.clusters, exam.steps, {row.name: _item_values(row) for row in rows}))
        files.write(folder / CURVES, csv_text(_curve_rows(rows)))
        files.write(folder / REPORT, report.render(results, exam, rows, folder))
    return Run(folder, results, tables.summary(results))


def _item_values(row: Row) -> ItemValues:
    readouts = [scores.readouts for scores in row.scores if scores.readouts is not None]
    summaries = stacked([scores.summaries for scores in row.scores])
    return ItemValues(np.stack(readouts) if readouts else None, summaries)


def _curve_rows(rows: list[Row]) -> Iterator[Sequence[object]]:
    names = list(rows[0].scores[0].curves)
    yield ["entry", "step", *names]
    for row in rows:
        for step, values in enumerate(np.stack([row.curve(name) for name in names], axis=1).tolist(), start=1):
            yield [row.name, step, *(None if np.isnan(value) else value for value in values)]
