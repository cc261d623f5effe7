"""Scoring a stream of predicted frames. Memory holds one chunk of frames, and a few numbers for each step."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from jepagym.benchmarks.scoring.bootstrap import Floats
from jepagym.benchmarks.scoring.exam import UNREADABLE, Exam, Scores
from jepagym.benchmarks.scoring.perceptual import Lpips
from jepagym.core.chunks import chunks
from jepagym.core.console import progress
from jepagym.core.digests import digests, distinct
from jepagym.core.errors import require_whole
from jepagym.core.interfaces import Forecaster
from jepagym.envs.formats.base import as_uint8
from jepagym.envs.world import FactorWorld, Frames, PaletteWorld

Source = Callable[[range, Frames], Any]
"""From episode numbers and their context, a prediction. A Forecaster is never shown the numbers."""

BATCH_BYTES = 200_000_000  # of uint8 frames in a default batch
PAGE = 100  # frames handled at a time, which stay in the processor's cache
SAMPLE_EPISODES = 3


class Scorer:
    def __init__(
        self, exam: Exam, lpips: Lpips | None = None, every_step: bool = False, batch_size: int | None = None
    ) -> None:
        self.exam, self.batch_size, self.lpips, self.every_step = exam, batch_size, lpips, every_step
        self.lpips_steps = np.full(exam.horizon, every_step)
        for window in exam.windows:
            self.lpips_steps[window] = True
        self.known_lpips = _Memo(limit=100_000)

    def up_to(self, horizon: int | None) -> "Scorer":
        if horizon is None or horizon >= self.exam.horizon:
            return self
        return Scorer(replace(self.exam, horizon=horizon), self.lpips, self.every_step, self.batch_size)

    def score(self, forecaster: Forecaster, name: str) -> Scores:
        def source(numbers: range, context: Frames) -> Any:
            return forecaster.predict(context, self.exam.horizon)

        return self.score_source(source, name, self.batch_for(forecaster))

    def batch_for(self, forecaster: Forecaster) -> int:
        default = BATCH_BYTES // (self.exam.horizon * int(np.prod(self.exam.world.frame_shape)))
        batch = self.batch_size or getattr(forecaster, "batch_size", None) or min(max(default, 1), 256)
        require_whole("A model's batch_size", batch, 1, 65_536)
        return batch

    @torch.no_grad()
    def score_source(self, source: Source, name: str, batch: int) -> Scores:
        exam, world, tally = self.exam, self.exam.world, _Tally(self.exam)
        with progress(f"scoring {name}", exam.count) as advance:
            for first in range(0, exam.count, batch):
                numbers = range(first, min(first + batch, exam.count))
                sheets = [_Sheet(self, number, f"{name}, episode {number}") for number in numbers]
                prediction = source(numbers, world.clip(exam.episodes[numbers], 0, world.context))
                for chunk in chunks(prediction, (len(numbers), exam.horizon, *world.frame_shape), name):
                    for row, sheet in enumerate(sheets):
                        sheet.add(chunk.frames[row], None if chunk.diverged is None else chunk.diverged[row])
                del prediction, chunk  # or two batches of frames would be alive during the next call
                for sheet in sheets:
                    tally.add(sheet)
                advance(len(numbers))
        return tally.scores()


class _Memo(dict[bytes, Any]):
    """Results by the digest of a pair of frames. It starts again when full, which bounds its memory."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def get_all(self, keys: list[bytes], compute: Callable[[list[int]], Floats]) -> Floats:
        if len(self) > self.limit:
            self.clear()
        new = {key: place for place, key in enumerate(keys) if key not in self}
        if new:
            self.update(zip(new, compute(list(new.values())), strict=True))
        return np.array([self[key] for key in keys])


class _Sheet:
    """One episode's values for each step."""

    def __init__(self, scorer: Scorer, number: int, label: str) -> None:
        self.scorer, self.number, self.label, self.world = scorer, number, label, scorer.exam.world
        self.episode = scorer.exam.episodes[number, None]
        self.names = ["mse"] + ["pixel_accuracy"] * isinstance(self.world, PaletteWorld)
        self.rows: list[Floats] = []  # the values of `names`, then the readout
        self.lpips = np.full(scorer.exam.horizon, np.nan)
        self.samples: list[Frames] = []
        self.diverged_at: int | None = None
        self.done = 0
        self.known = _Memo(limit=500)

    def add(self, frames: Any, diverged: Any) -> None:
        if self.diverged_at is None and diverged is not None and diverged.any():
            self.diverged_at = self.done + int(diverged.argmax()) + 1
        for start in range(0, len(frames), PAGE):
            self._add_page(as_uint8(frames[start : start + PAGE], self.label, self.done + 1))

    def _add_page(self, frames: Frames) -> None:
        scorer, start, stop = self.scorer, self.done, self.done + len(frames)
        truth = self.world.clip(self.episode, self.world.context + start, self.world.context + stop)[0]
        shown, frames, truth = frames, self.world.scored(frames), self.world.scored(truth)
        keys = [ours + true for ours, true in zip(digests(frames), digests(truth), strict=True)]
        self.rows.append(self.known.get_all(keys, lambda new: self._measure(frames[new], truth[new])))
        wanted = np.flatnonzero(scorer.lpips_steps[start:stop])
        if (lpips := scorer.lpips) is not None and len(wanted):
            self.lpips[start + wanted] = scorer.known_lpips.get_all(
                [keys[place] for place in wanted], lambda new: lpips(frames[wanted[new]], truth[wanted[new]])
            )
        if self.number < SAMPLE_EPISODES:
            self.samples.append(shown[[step - 1 - start for step in scorer.exam.sample_steps if start < step <= stop]])
        self.done = stop

    def _measure(self, frames: Frames, truth: Frames) -> Floats:
        gaps = (np.maximum(frames, truth) - np.minimum(frames, truth)).reshape(len(frames), -1)
        columns = [np.square(gaps, dtype=np.uint16).sum(axis=1, dtype=np.int64) / (255**2 * gaps.shape[1])]
        if isinstance(self.world, PaletteWorld):
            first, inverse = distinct(digests(truth))
            right = self.world.classify(frames) == self.world.classify(truth[first])[inverse]
            columns.append(np.array([np.count_nonzero(pixels) / pixels.size for pixels in right]))
        if isinstance(self.world, FactorWorld):
            columns.append(self.world.read(self.episode, frames[None])[0])
        return np.column_stack(columns)


class _Tally:
    """What is kept of finished episodes."""

    def __init__(self, exam: Exam) -> None:
        self.exam = exam
        self.summaries: dict[str, Floats] = {}
        self.totals: dict[str, Floats] = {}
        self.samples: list[Frames] = []
        self.diverged: dict[int, int] = {}
        self.readouts = np.empty((exam.count, exam.horizon, exam.event_columns), np.int16)

    def add(self, sheet: _Sheet) -> None:
        rows = np.concatenate(sheet.rows)
        values = dict(zip(sheet.names, rows.T, strict=False)) | ({"lpips": sheet.lpips} if sheet.scorer.lpips else {})
        for name, by_step in values.items():
            if name not in self.summaries:
                self.summaries[name] = np.empty((self.exam.count, 1 + len(self.exam.windows)))
            self.summaries[name][sheet.number] = self.exam.summarise(by_step)
            self.totals[name] = self.totals.get(name, 0) + by_step
        self.readouts[sheet.number] = rows[:, len(sheet.names) :]
        if sheet.diverged_at is not None:
            self.diverged[sheet.number] = sheet.diverged_at
            self.readouts[sheet.number, sheet.diverged_at - 1 :] = UNREADABLE
        if sheet.samples:
            self.samples.append(np.concatenate(sheet.samples))

    def scores(self) -> Scores:
        scores = self.exam.judge(self.readouts) if self.readouts.size else Scores({}, {})
        scores.summaries |= self.summaries
        scores.curves |= {name: total / self.exam.count for name, total in self.totals.items()}
        scores.samples, scores.diverged = np.stack(self.samples), self.diverged
        return scores
