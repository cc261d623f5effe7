"""Means among the episodes that have a value, as where only a success has one, or only a long episode."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jepagym.benchmarks.scoring import bootstrap
from jepagym.benchmarks.scoring.bootstrap import Floats
from jepagym.leaderboards.schema import Figure, Metric

METRICS = ("regret",)


def metric(values: Floats, clusters: NDArray[np.int64], steps: Sequence[int]) -> Metric:
    """As `bootstrap.metric`, with NaN for no value. The overall figure pools the columns that follow column 0."""
    totals, counts = np.nan_to_num(values), np.isfinite(values).astype(np.float64)
    for sums in (totals, counts):
        sums[..., 0] = sums[..., 1:].sum(axis=-1)
    return _ratios(totals, counts, clusters, steps)


def by_column(values: Floats, clusters: NDArray[np.int64], steps: Sequence[int]) -> Metric:
    """The same, with column 0 as it is."""
    return _ratios(np.nan_to_num(values), np.isfinite(values).astype(np.float64), clusters, steps)


def _ratios(totals: Floats, counts: Floats, clusters: NDArray[np.int64], steps: Sequence[int]) -> Metric:
    above, below = (bootstrap.resampled_means(sums, clusters) for sums in (totals, counts))  # with the same draws
    figures = []
    for column in range(totals.shape[-1]):
        total, count, drawn = totals[..., column].sum(axis=1), counts[..., column].sum(axis=1), below[:, column] > 0
        if not count.any():
            figures.append(Figure())
            continue
        enough = bootstrap.are_enough(clusters[counts[..., column].any(axis=0)])
        interval = bootstrap.interval(above[drawn, column] / below[drawn, column]) if enough else None
        per_seed = (total / count).tolist() if count.all() else None
        figures.append(Figure(mean=float(total.sum() / count.sum()), ci95=interval, per_seed=per_seed))
    return Metric(**dict(figures[0]), at=dict(zip(map(str, steps), figures[1:], strict=True)))
