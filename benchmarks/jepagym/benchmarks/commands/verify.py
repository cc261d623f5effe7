"""`jepagym verify`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jepagym.benchmarks.catalogue import track_named
from jepagym.benchmarks.commands.suite_rows import UNRANKED_PRESETS, submitted_row
from jepagym.benchmarks.config import optional_path
from jepagym.benchmarks.metrics.bootstrap import stacked
from jepagym.benchmarks.metrics.pooling import pool
from jepagym.benchmarks.store.results import read_submission
from jepagym.benchmarks.store.run_folder import AnyPath
from jepagym.benchmarks.track import EvalSet, Track, Values
from jepagym.core.errors import InputError, require, unknown
from jepagym.leaderboards.ranking import Items, VerifiedSubmission, unfair
from jepagym.leaderboards.schema import Conditions, Estimate, MetricEstimate
from jepagym.leaderboards.submission import Submission
from jepagym.leaderboards.suite_board import SuiteRow, VerifiedSuite, suite_table
from jepagym.leaderboards.suites import Scale, Suite, SuiteSubmission, suite_named
from jepagym.leaderboards.tables import Cell, Column, Table

TOLERANCE = {"lpips": 1e-3, "ssim": 1e-6}  # floats round differently between machines; the other figures are exact
SHARES = ("mse", "pixel_accuracy", "surprise_accuracy")


def verify(
    file: AnyPath, *, predictions: AnyPath | Sequence[AnyPath] = (), lpips_weights: AnyPath | None = None
) -> Any:
    """Recompute a submission's figures, and raise `InputError`, naming the figure, if one differs.

    `predictions` is the folder that was scored, or one for each seed. With it, the pixel metrics are recomputed too.
    It gives a `VerifiedSubmission`, or for a suite's file a `VerifiedSuite`, which has one for each track.
    """
    folders = [predictions] if isinstance(predictions, str) or not isinstance(predictions, Sequence) else predictions
    return check_file(read_submission(Path(file)), Path(file), list(map(Path, folders)), optional_path(lpips_weights))


def check_file(
    submission: Submission | SuiteSubmission,
    file: Path,
    sources: Sequence[Path] = (),
    lpips_weights: Path | None = None,
) -> VerifiedSubmission | VerifiedSuite:
    try:
        if isinstance(submission, SuiteSubmission):
            require(not sources, "--predictions doesn't apply to a suite's file. Leave it out.")
            return check_suite(submission)
        return check(submission, sources, lpips_weights)
    except InputError as error:
        raise InputError(f"{file} fails: {error}") from None


def check(
    submission: Submission, sources: Sequence[Path] = (), lpips_weights: Path | None = None
) -> VerifiedSubmission:
    track = track_named(submission.track)
    require(
        submission.protocol == track.protocol,
        f"protocol is {submission.protocol!r}, and this jepagym scores {track.protocol!r}. "
        "If the file's is newer, upgrade jepagym. If it is older, run the model again.",
    )
    eval_set = track.eval_set_of(submission)
    _require_evidence(submission, eval_set)
    _require_conditions(submission, track.conditions(eval_set, submission.split))
    seeds = _values(submission, track, eval_set, sources, lpips_weights)
    items = Items(stacked([seed.summaries for seed in seeds]), eval_set.clusters, eval_set.steps) if seeds else None
    found = pool(items.summaries, items.clusters, items.steps) if items else {}
    stated = {name: metric for name, metric in submission.entry.metrics.items() if metric is not None}
    missing = [name for name in found if name not in stated]
    for name, metric in stated.items():
        if name in found:
            missing += _compare(name, metric, found[name])
        elif name not in eval_set.only_reported:
            raise unknown("key in entry.metrics:", name, [*found, *eval_set.only_reported])
        elif name in SHARES:
            means = [estimate.mean or 0 for estimate in (metric, *metric.at.values())]
            require(
                0 <= min(means) <= max(means) <= 1, f"entry.metrics.{name} is outside [0, 1]. Submit the run again."
            )
    curves = [next(iter(seed.curves.values())) for seed in seeds if seed.curves]
    return VerifiedSubmission(
        submission,
        track.words,
        recomputed=list(found),
        score=found[eval_set.ranked].mean if eval_set.ranked else None,
        unranked=_unranked(submission, track, missing),
        curve=np.mean(curves, axis=0).tolist() if curves else [],
        items=items,
        data_note=track.data_note(submission),
    )


def _require_evidence(submission: Submission, eval_set: EvalSet) -> None:
    wanted = eval_set.readout_shape
    if submission.evidence is None:
        require(wanted is None, f"evidence must be given on the track {submission.track}. Submit the run again.")
        return
    require(wanted is not None, f"The {submission.track} track has no evidence or predictions to check.")
    shape = submission.evidence.shape
    require(shape == wanted, f"It is incomplete: evidence.shape is {shape}, not {wanted}. Submit the whole run again.")


def _require_conditions(submission: Submission, true: Conditions) -> None:
    require(
        submission.fingerprint == true.fingerprint,
        f"fingerprint is {submission.fingerprint}, but its test gives {true.fingerprint}. "
        "It was scored on other data: run it again with this jepagym.",
    )
    for name in ("task", "axis", "ranked"):
        says = getattr(submission, name)
        require(says == getattr(true, name), f"{name} is {says}, not {getattr(true, name)}. Submit the run again.")


def _values(
    submission: Submission, track: Track, eval_set: EvalSet, sources: Sequence[Path], lpips_weights: Path | None
) -> list[Values]:
    """Each seed's, from the evidence, or from the folders that were scored."""
    if submission.evidence is None:
        require(not sources, f"The {track.name} track has no evidence or predictions to check.")
        return []
    readouts = submission.evidence.unpack()
    if sources:
        seeds = track.rescore(submission, eval_set, sources, lpips_weights)
    else:
        seeds = [eval_set.values(of_seed, f"evidence.per_seed.{place}") for place, of_seed in enumerate(readouts)]
    for seed, of_seed in zip(seeds, readouts, strict=True):
        seed.summaries.update(track.metric_values(eval_set, of_seed))
    return seeds


def check_suite(submission: SuiteSubmission) -> VerifiedSuite:
    suite = suite_named(submission.suite, submission.version)
    submissions = []
    for place, part in enumerate(submission.tracks):
        try:
            submissions.append(check(part))
        except InputError as error:
            raise InputError(f"tracks.{place}: {error}") from None
    row = suite_row(suite, submissions, submission.scales)
    figures: dict[str, tuple[Estimate | None, Estimate | None]] = {"score": (submission.score, row.score.total)}
    for track in submission.track_scores.keys() | suite.abilities.keys():
        figures[f"track_scores.{track}"] = (submission.track_scores.get(track), row.score.tracks.get(track))
    for name, pair in figures.items():
        stated, found = (MetricEstimate(**dict(figure or Estimate())) for figure in pair)
        list(_compare(name, stated, found, prefix=""))
    return VerifiedSuite(submission, suite, row, submissions)


def suite_row(suite: Suite, submissions: Sequence[VerifiedSubmission], scales: Mapping[str, Scale] | None) -> SuiteRow:
    """From one model's checked submission on each track. `scales` are those of a test that is not the official one."""
    parts = [verified.submission for verified in submissions]
    require(
        sorted(part.track for part in parts) == sorted(suite.scales),
        f"A suite's score needs each of its tracks once: {', '.join(suite.scales)}. "
        f"This has {', '.join(part.track for part in parts)}. Run `jepagym suite` again without --tracks.",
    )
    models = {(part.name, part.authors, suite.model(part.entry)) for part in parts}
    require(len(models) == 1, "Its tracks are of different models, names or authors. Submit one suite's folder.")
    changed = [part.track for part in parts if part.changes and part.track in suite.abilities]
    require(not changed, f"The world of {', '.join(changed)} is changed, and a profile's are fixed. Run it again.")
    require(scales is None or scales.keys() == suite.scales.keys(), "scales must have each track. Submit it again.")
    row = submitted_row(suite.on(scales), submissions, has_own_scales=scales is not None)
    require(row.score.total, "Its test is too small to give a score on each track. Raise --episodes or --horizon.")
    return row


def checks_table(verified: VerifiedSubmission | VerifiedSuite) -> Table:
    if isinstance(verified, VerifiedSuite):
        table = suite_table(verified.row.suite, [verified.row], verified.titles)
        return Table(f"{table.title}: it passes", table.columns[1:], [row[1:] for row in table.rows], table.notes)
    submission = verified.submission
    rows = []
    for name, metric in submission.entry.metrics.items():
        if metric is not None:
            column = Column(name, None if metric.mean is not None else submission.horizon, interval=True)
            how = "recomputed" if name in verified.recomputed else "as reported"
            rows.append([Cell(str(column)), column.cell(submission.entry), Cell(how)])
    note = f"It will not be ranked: {verified.unranked}." if verified.unranked else "It can go on the leaderboard."
    notes = [note, *filter(None, [verified.data_note]), *submission.entry.notes]
    return Table(f"{submission.name} on {submission.track} passes", ["metric", "score", "checked"], rows, notes)


def _compare(name: str, stated: MetricEstimate, found: MetricEstimate, prefix: str = "entry.metrics.") -> Iterator[str]:
    """Raise if a figure differs, and yield the names of those that are missing."""
    for step in stated.at.keys() - found.at.keys():
        raise InputError(f"entry.metrics.{name}.at.{step} is not a reported step. Submit the run again.")
    pairs: dict[str, tuple[Estimate | None, Estimate]] = {name: (stated, found)}
    pairs |= {f"{name}.at.{step}": (stated.at.get(step), figure) for step, figure in found.at.items()}
    for path, (ours, truth) in pairs.items():
        if ours is None:
            yield path
            continue
        for field in Estimate.model_fields:
            if field == "ci95" and truth.ci95 is None:
                continue  # there are too few clusters for an interval, though the first release gave one
            says = getattr(ours, field)
            gives = getattr(truth, field)
            require(
                _close(says, gives, TOLERANCE.get(name, 1e-9)),
                f"{prefix}{path}.{field} is {says}, but the evidence gives {gives}. Submit the run again.",
            )


def _close(first: float | list[float] | None, second: float | list[float] | None, tolerance: float) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(_close(*pair, tolerance) for pair in zip(first, second, strict=True))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, abs_tol=tolerance)
    return first == second


def _unranked(submission: Submission, track: Track, missing: list[str]) -> str | None:
    if submission.preset in UNRANKED_PRESETS:
        return UNRANKED_PRESETS[submission.preset]
    if submission.split != "test":
        return "scored on val"
    return track.why_unofficial(submission) or (
        f"incomplete: it lacks {missing[0]}" if missing else unfair(submission.entry, submission.track)
    )
