"""Scoring a stream of predicted frames. Memory holds one chunk of frames, and a few numbers for each step."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from jepagym.benchmarks.scoring.bootstrap import Floats
from jepagym.benchmarks.scoring.exam import UNREADABLE, Exam, Scores
from jepagym.benchmarks.scoring.perceptual import BATCH, Lpips
from jepagym.core.chunks import chunks
from jepagym.core.console import progress
from jepagym.core.digests import digests
from jepagym.core.errors import require_whole
from jepagym.core.interfaces import Forecaster
from jepagym.envs.formats.base import as_uint8
from jepagym.envs.world import FactorWorld, Frames, Ints, PaletteWorld

Source = Callable[[range, Frames], Any]
"""From episode numbers and their context, a prediction. A Forecaster is never shown the numbers."""

Spread = Callable[..., Iterator[Any]]
"""`map`, or a pool's."""

BATCH_BYTES = 200_000_000  # of uint8 frames in a default batch
PAGE = 100  # frames handled at a time
PART_BYTES = 320_000  # of frames measured at a time, so that every pass over them stays in the processor's cache
CLASSIFIED_BYTES = 1_000_000  # of true frames whose classes are kept
QUEUED_BYTES = 4_000_000  # of frames that wait for LPIPS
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
        self.known_classes = _Memo(limit=CLASSIFIED_BYTES // int(np.prod(exam.world.frame_shape)))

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
        queue = None if self.lpips is None else _LpipsQueue(self.lpips, self.known_lpips)
        threads = torch.get_num_threads() if exam.takes_shortcuts else 1
        with ThreadPoolExecutor(threads) as pool, progress(f"scoring {name}", exam.count) as advance:
            spread: Spread = pool.map if threads > 1 else map
            for first in range(0, exam.count, batch):
                numbers = range(first, min(first + batch, exam.count))
                sheets = [_Sheet(self, queue, spread, number, f"{name}, episode {number}") for number in numbers]
                prediction = source(numbers, world.clip(exam.episodes[numbers], 0, world.context))
                for chunk in chunks(prediction, (len(numbers), exam.horizon, *world.frame_shape), name):
                    for row, sheet in enumerate(sheets):
                        sheet.add(chunk.frames[row], None if chunk.diverged is None else chunk.diverged[row])
                del prediction, chunk  # or two batches of frames would be alive during the next call
                if queue is not None:
                    queue.flush()
                for sheet in sheets:
                    tally.add(sheet)
                advance(len(numbers))
        return tally.scores()


class _Memo(dict[bytes, Any]):
    """Results by the digest of a frame, or of a pair. It starts again when full, which bounds its memory."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def get_all(self, keys: list[bytes], compute: Callable[[list[int]], NDArray[Any]]) -> NDArray[Any]:
        if len(self) > self.limit:
            self.clear()
        new = {key: place for place, key in enumerate(keys) if key not in self}
        if new:
            self.update(zip(new, compute(list(new.values())), strict=True))
        return np.array([self[key] for key in keys])


class _LpipsQueue:
    """Pairs of frames that wait for their LPIPS. A window's ten are too few to run AlexNet at full speed."""

    def __init__(self, lpips: Lpips, known: _Memo) -> None:
        self.lpips, self.known = lpips, known
        self.pairs: dict[bytes, tuple[Frames, Frames]] = {}
        self.places: list[tuple[bytes, Floats, int]] = []

    def add(self, key: bytes, frame: Frames, truth: Frames, values: Floats, step: int) -> None:
        """`values[step]` gets the pair's distance, at the latest by the next `flush`."""
        if key in self.known:
            values[step] = self.known[key]
            return
        if key not in self.pairs:
            self.pairs[key] = frame.copy(), truth.copy()  # a model may reuse its buffer
        self.places.append((key, values, step))
        if len(self.pairs) == BATCH or len(self.pairs) * frame.size > QUEUED_BYTES:
            self.flush()

    def flush(self) -> None:
        keys, pairs = list(self.pairs), list(self.pairs.values())
        self.known.get_all(keys, lambda new: self.lpips(*np.stack([pairs[place] for place in new], axis=1)))
        for key, values, step in self.places:
            values[step] = self.known[key]
        self.pairs, self.places = {}, []


class _Sheet:
    """One episode's values for each step."""

    def __init__(self, scorer: Scorer, queue: _LpipsQueue | None, spread: Spread, number: int, label: str) -> None:
        self.scorer, self.queue, self.spread, self.number, self.label = scorer, queue, spread, number, label
        self.world, self.episode = scorer.exam.world, scorer.exam.episodes[number, None]
        self.names = scorer.exam.pixel_metrics
        self.part_size = max(1, PART_BYTES // int(np.prod(self.world.frame_shape)))
        self.rows: list[Floats] = []  # the values of `names`, then the readout
        self.lpips = np.full(scorer.exam.horizon, np.nan)
        self.samples: list[Frames] = []
        self.diverged_at: int | None = None
        self.waiting: list[Frames] = []  # short chunks, until there are enough to be worth a pass
        self.received = self.done = 0
        self.known = _Memo(limit=500)

    def add(self, frames: Any, diverged: Any) -> None:
        if self.diverged_at is None and diverged is not None and diverged.any():
            self.diverged_at = self.received + int(diverged.argmax()) + 1
        for start in range(0, len(frames), PAGE):
            page = as_uint8(frames[start : start + PAGE], self.label, self.received + 1)
            self.received += len(page)
            if self.received < min(self.done + min(self.part_size, PAGE), self.scorer.exam.horizon):
                self.waiting.append(page.copy())  # a model may reuse its buffer
            else:
                self._add_page(np.concatenate([*self.waiting, page]) if self.waiting else page)
                self.waiting = []

    def _add_page(self, shown: Frames) -> None:
        exam, start, stop = self.scorer.exam, self.done, self.done + len(shown)
        frames = self.world.scored(shown)
        truth = exam.truth(self.number, start, stop if self.names else start + 1)  # only pixels are set against it
        true_keys = digests(truth)
        keys = [ours + true for ours, true in zip(digests(frames), cycle(true_keys))]
        self.rows.append(self.known.get_all(keys, lambda new: self._measure(frames, truth, true_keys, new)))
        if self.queue is not None:
            for place in np.flatnonzero(self.scorer.lpips_steps[start:stop]).tolist():
                self.queue.add(keys[place], frames[place], truth[place % len(truth)], self.lpips, start + place)
        if self.number < SAMPLE_EPISODES:
            self.samples.append(shown[[step - 1 - start for step in exam.sample_steps if start < step <= stop]])
        self.done = stop

    def _measure(self, frames: Frames, truth: Frames, true_keys: list[bytes], places: list[int]) -> Floats:
        """A row for each of these places: the values of `names`, then the readout."""
        world = self.world
        if isinstance(world, PaletteWorld) and "pixel_accuracy" in self.names:
            true_classes = self.scorer.known_classes.get_all(true_keys, lambda new: world.classify(truth[new]))

        def measure(part: Ints) -> Floats:
            ours, true = frames.take(part, axis=0), part % len(truth)
            columns = [_mean_squared_errors(ours, truth.take(true, axis=0))] if "mse" in self.names else []
            if isinstance(world, PaletteWorld) and "pixel_accuracy" in self.names:
                right = world.classify(ours) == true_classes.take(true, axis=0)
                columns.append(np.array([np.count_nonzero(pixels) / pixels.size for pixels in right]))
            if isinstance(world, FactorWorld):
                columns.append(self.scorer.exam.judge.evidence(world, self.episode, ours[None])[0])
            return np.column_stack(columns)

        parts = np.array_split(places, math.ceil(len(places) / self.part_size))
        return np.concatenate(list((self.spread if len(parts) > 1 else map)(measure, parts)))


def _mean_squared_errors(frames: Frames, truth: Frames) -> Floats:
    """Exact, since it is summed in integers."""
    gaps = (np.maximum(frames, truth) - np.minimum(frames, truth)).reshape(len(frames), -1).astype(np.uint16)
    largest = 255**2 * gaps.shape[1]
    totals = np.square(gaps, out=gaps).sum(axis=1, dtype=np.uint32 if largest < 2**32 else np.uint64)
    return np.asarray(totals / largest)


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
        scores = self.exam.scores(self.readouts) if self.readouts.size else Scores({}, {})
        scores.summaries |= self.summaries
        scores.curves |= {name: total / self.exam.count for name, total in self.totals.items()}
        scores.samples, scores.diverged = np.stack(self.samples), self.diverged
        return scores
