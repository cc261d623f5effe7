"""Recomputing a sequence submission from its evidence."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jepagym.benchmarks.contenders.ground import without_world
from jepagym.benchmarks.scoring.bootstrap import stacked
from jepagym.benchmarks.scoring.exam import OFFICIAL_EPISODES, Exam, Readouts, Scores
from jepagym.benchmarks.tracks.base import Recomputed
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack
from jepagym.core.errors import InputError, require
from jepagym.leaderboards.ranking import Items
from jepagym.leaderboards.submission import Submission

_OFFICIAL: dict[tuple[object, ...], Exam] = {}  # a board's files sat the same few, whose true events are kept


def recompute(
    track: SequenceTrack, submission: Submission, predictions: Sequence[Path], lpips_weights: Path | None
) -> Recomputed:
    if submission.evidence is None or submission.episodes is None or submission.horizon is None:
        raise InputError("evidence, episodes and horizon must all be given on a sequence track. Submit the run again.")
    track = track.changed(submission.changes)
    for key in without_world(submission.changes):
        raise InputError(f"changes has {key}, and only world.* settings can be there. Submit the run again.")
    exam = track.exam(submission.split, submission.episodes, submission.horizon)
    if not track.changes and (exam.count, exam.horizon) == (OFFICIAL_EPISODES, exam.world.horizon):
        exam = _OFFICIAL.setdefault((track.name, exam.split, exam.count, exam.horizon), exam)
    wanted = [exam.count, exam.horizon, exam.event_columns]
    require(
        submission.evidence.shape == wanted,
        f"It is incomplete: evidence.shape is {submission.evidence.shape}, not {wanted}. Submit the whole run again.",
    )
    require(
        submission.fingerprint == exam.fingerprint,
        f"fingerprint is {submission.fingerprint}, but these episodes give {exam.fingerprint}. "
        "It was scored on other frames: run it again with this jepagym.",
    )
    evidence = submission.evidence.unpack()
    if predictions:
        seeds = _rescored(submission, exam, evidence, predictions, lpips_weights)
    else:
        seeds = [exam.scores(readouts) for readouts in evidence]
    return Recomputed(
        exam.metrics(seeds),
        [*exam.pixel_metrics, *({"psnr", "ssim", "lpips"} - exam.judge.left_out.keys())],
        _unranked(track, exam),
        np.mean([next(iter(seed.curves.values())) for seed in seeds], axis=0).tolist(),
        Items(stacked([seed.summaries for seed in seeds]), exam.clusters, exam.steps),
    )


def _unranked(track: SequenceTrack, exam: Exam) -> str | None:
    if track.changes:
        return f"a changed protocol ({', '.join(f'{key}={value}' for key, value in track.changes.items())})"
    official = (OFFICIAL_EPISODES, exam.world.horizon)
    if (exam.count, exam.horizon) != official:
        why = "incomplete" if exam.count < official[0] or exam.horizon < official[1] else "a changed protocol"
        return f"{why}: {exam.count} episodes to step {exam.horizon}, not {official[0]} to step {official[1]}"
    return None


def _rescored(
    submission: Submission, exam: Exam, evidence: Readouts, folders: Sequence[Path], lpips_weights: Path | None
) -> list[Scores]:
    # Imported here, since only this path needs torch.
    from jepagym.benchmarks.contenders.recipe import ScoringConfig
    from jepagym.benchmarks.tracks.sequences.outputs import make_scorer
    from jepagym.benchmarks.tracks.sequences.predictions import Predictions
    from jepagym.core.runtime import pick_device

    require(len(folders) == len(evidence), f"It has {len(evidence)} seeds. Give --predictions one folder for each.")
    opened = [Predictions.open(folder, exam, submission.protocol) for folder in folders]

    def steps(name: str) -> Any:
        metric = submission.entry.metrics.get(name)
        return "off" if metric is None else "windows" if metric.mean is None else "every_step"

    settings = ScoringConfig(lpips=steps("lpips"), ssim=steps("ssim"))
    scorer, _ = make_scorer(exam, settings, lpips_weights, pick_device("cpu"))
    seeds = [predictions.score(scorer, str(folder)) for predictions, folder in zip(opened, folders, strict=True)]
    for scores in seeds if "psnr" not in submission.entry.metrics else []:  # the first release had none
        scores.summaries.pop("psnr", None)
    for folder, scores, readouts in zip(folders, seeds, evidence, strict=True):
        for episode, step, _ in np.argwhere(scores.readouts != readouts)[:1]:
            raise InputError(
                f"evidence differs from {folder} at episode {episode}, step {step + 1}. Is it the right one?"
            )
    return seeds
