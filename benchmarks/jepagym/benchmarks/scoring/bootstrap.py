"""Means with 95% percentile intervals, from resampling clusters of episodes and, if there are several, seeds."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from jepagym.leaderboards.schema import Figure, Metric

Floats = NDArray[np.float64]

RESAMPLES = 2000


def resampled_means(values: Floats, clusters: NDArray[np.int64], stream: int = 0) -> Floats:
    """From `[seeds, episodes, columns]`, each resample's mean, `[resamples, columns]`.

    The same clusters are drawn on every call, which pairs two models' resamples. `stream` varies the seeds drawn.
    """
    _, members = np.unique(clusters, axis=0, return_inverse=True)
    sizes = np.bincount(members.ravel())
    totals = np.zeros((len(sizes), len(values), values.shape[2]))
    np.add.at(totals, members.ravel(), values.transpose(1, 0, 2))
    means = []
    for cluster_counts, seed_counts in zip(_counts(len(sizes), 0), _counts(len(values), 1 + stream), strict=True):
        drawn = np.einsum("rs,rsc->rc", seed_counts, np.tensordot(cluster_counts, totals, 1))
        means.append(drawn / (len(values) * cluster_counts @ sizes)[:, None])
    return np.concatenate(means)


def interval(resamples: Floats) -> list[float]:
    return [float(bound) for bound in np.percentile(resamples, [2.5, 97.5])]


def figures(values: Floats, clusters: NDArray[np.int64]) -> list[Figure]:
    """A figure for each column of `[seeds, episodes, columns]`. A column with NaN was not computed."""
    resamples, per_seed = resampled_means(values, clusters), values.mean(axis=1)
    return [
        Figure(mean=float(seeds.mean()), ci95=interval(column), per_seed=seeds.tolist())
        if np.isfinite(seeds).all()
        else Figure()
        for seeds, column in zip(per_seed.T, resamples.T, strict=True)
    ]


def metric(values: Floats, clusters: NDArray[np.int64], steps: Sequence[int] = ()) -> Metric:
    """Column 0 is the mean over all steps; any others are the windows that end at `steps`."""
    overall, *windows = figures(values, clusters)
    return Metric(**dict(overall), at={str(step): figure for step, figure in zip(steps, windows, strict=False)})


def _counts(size: int, seed: int) -> Iterator[Floats]:
    """How often each of `size` things is drawn, a hundred resamples at a time."""
    generator = np.random.RandomState(seed)  # the one stream that NumPy never changes, so `verify` can repeat it
    for _ in range(RESAMPLES // 100):
        drawn = generator.randint(size, size=(100, size), dtype=np.int64)
        cells = (drawn + size * np.arange(100)[:, None]).ravel()
        yield np.bincount(cells, minlength=100 * size).reshape(100, size).astype(np.float64)
