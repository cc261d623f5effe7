"""Metrics of memory. Episodes differ in how many visits they have at each lag, so hits and visits are pooled first.

Their values are counts `[episodes, 2 * bins]`: the hits in each bin of lags, and then the visits.
"""

import numpy as np
from numpy.typing import NDArray

from jepagym.benchmarks.metrics.bootstrap import Floats
from jepagym.envs.gallery import EXHIBITS
from jepagym.envs.world import Flags, Ints

LAGS = (2, 4, 8, 16, 32, 64, 128)  # at which the bins start. The last has no end
REMEMBERED = (1 / EXHIBITS + 1) / 2  # half way from chance to 1


def counts(right: Flags, lags: Ints) -> Floats:
    """From steps `[B, T]`. Those with a lag of 0 are in no bin."""
    visits = np.digitize(lags, LAGS)[..., None] == 1 + np.arange(len(LAGS))
    return np.concatenate([visits & right[..., None], visits], axis=-1).sum(axis=1, dtype=np.float64)


def recall(pooled: Floats) -> Floats:
    """The mean of the bins that have a visit, and then each bin."""
    by_bin = _share(*np.split(pooled, 2, axis=-1))
    mean = _share(np.nansum(by_bin, axis=-1, keepdims=True), np.isfinite(by_bin).sum(axis=-1, keepdims=True))
    return np.concatenate([mean, by_bin], axis=-1)


def tracking(pooled: Floats) -> Floats:
    """Over all visits, and then each bin. A copy is right at every third lag, so bins can't weigh the same."""
    hits, visits = np.split(pooled, 2, axis=-1)
    overall = _share(hits.sum(axis=-1, keepdims=True), visits.sum(axis=-1, keepdims=True))
    return np.concatenate([overall, _share(hits, visits)], axis=-1)


def memory_span(pooled: Floats) -> Floats:
    return span_of(_share(*np.split(pooled, 2, axis=-1)))


def span_of(by_bin: Floats) -> Floats:
    """From each bin's recall, the longest lag before the first bin that fails. The bin without end counts as 255."""
    has_failed = np.logical_or.accumulate(by_bin <= REMEMBERED, axis=-1)
    return np.asarray((np.isfinite(by_bin) * ~has_failed * (2.0 * np.array(LAGS) - 1)).max(axis=-1))


def _share(part: Floats, whole: NDArray[np.number]) -> Floats:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


STATISTICS = {"recall": recall, "tracking": tracking, "memory_span": memory_span}
