"""How a metric's values pool over episodes and seeds: one computation for `run`, `submit`, `verify` and `compare`.

Values are `[seeds, episodes, columns]`. Column 0 is an episode's mean, and the others belong to `steps`. NaN stands
where an episode has no value, since it is too short or has failed, and a mean is taken among the rest.
The metrics of `STATISTICS` have a curve or counts in the place of those columns, and are a function of their mean.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from jepagym.benchmarks.metrics import depth, detection, lags
from jepagym.benchmarks.metrics.bootstrap import Floats, are_enough, interval, resampled_means, seed_counts
from jepagym.benchmarks.metrics.depth import Statistic
from jepagym.leaderboards.metrics import about
from jepagym.leaderboards.schema import Estimate, MetricEstimate

STATISTICS: dict[str, Statistic] = {**depth.STATISTICS, **lags.STATISTICS, **detection.STATISTICS}


def pool(
    summaries: Mapping[str, Floats], clusters: NDArray[np.int64], steps: Sequence[int] = ()
) -> dict[str, MetricEstimate]:
    """Each metric's figures, from its values."""
    metrics = {}
    for name, values in summaries.items():
        overall, *by_step = (estimate.figure() for estimate in estimates_of(name, values, clusters))
        metrics[name] = MetricEstimate(**dict(overall), at=dict(zip(map(str, steps), by_step, strict=False)))
    return metrics


def pool_seeds(seeds: Sequence[MetricEstimate | None]) -> MetricEstimate | None:
    """For a metric that has no value for each item, such as the effective rank. None if any seed lacks it."""
    if len(seeds) == 1:
        return seeds[0]
    given = [seed for seed in seeds if seed is not None]
    if len(given) < len(seeds):
        return None
    overall = _mean_of(given)
    at = {step: _mean_of([seed.at.get(step, Estimate()) for seed in given]) for step in given[0].at}
    has_figure = any(figure.mean is not None for figure in (overall, *at.values()))
    return MetricEstimate(**dict(overall), at=at) if has_figure else None


def _mean_of(seeds: Sequence[Estimate]) -> Estimate:
    means = [seed.mean for seed in seeds if seed.mean is not None]
    return Estimate(mean=fmean(means), per_seed=means) if len(means) == len(seeds) else Estimate()


def paired_differences(
    name: str, model: Floats, baseline: Floats, clusters: NDArray[np.int64], same_seeds: bool = False
) -> list[Estimate]:
    """For each column, the model's figure less the baseline's.

    Both get the same episodes in each resample. Their seeds are drawn apart, unless they are the same networks.
    """
    if name in STATISTICS:  # networks with other patches may have been given other images
        shared = _has_curve(model) & _has_curve(baseline)
        model = model[:, shared]
        baseline = baseline[:, shared]
        clusters = clusters[shared]
    # Where the columns are layers, one network may have more.
    of_baseline = estimates_of(name, baseline, clusters, stream=0 if same_seeds else 1)
    pairs = zip(estimates_of(name, model, clusters), of_baseline, strict=False)
    return [ours.less(theirs, same_seeds).figure() for ours, theirs in pairs]


@dataclass(frozen=True)
class Resampled:
    mean: float | None = None
    resamples: Floats | None = None  # None if too few clusters have a value; NaN for a resample that drew none
    per_seed: list[float] | None = None

    def less(self, other: "Resampled", same_seeds: bool) -> "Resampled":
        if self.mean is None or other.mean is None:
            return Resampled()
        per_seed = None
        if same_seeds and self.per_seed and other.per_seed:
            per_seed = np.subtract(self.per_seed, other.per_seed).tolist()
        resamples = None if self.resamples is None or other.resamples is None else self.resamples - other.resamples
        return Resampled(self.mean - other.mean, resamples, per_seed)

    def figure(self) -> Estimate:
        ci95 = None if self.resamples is None else interval(self.resamples[~np.isnan(self.resamples)])
        return Estimate(mean=self.mean, ci95=ci95, per_seed=self.per_seed)


def estimates_of(name: str, values: Floats, clusters: NDArray[np.int64], stream: int = 0) -> list[Resampled]:
    """One for each column."""
    if name in STATISTICS:
        items = _has_curve(values)
        return _of_statistic(STATISTICS[name], values[:, items], clusters[items], stream)
    has_value = np.isfinite(values)
    totals = np.where(has_value, values, 0.0)
    counts = has_value.astype(np.float64)
    if about(name).among_successes:  # every success weighs the same, at whichever distance
        totals[..., 0] = totals[..., 1:].sum(axis=-1)
        counts[..., 0] = counts[..., 1:].sum(axis=-1)
    else:  # a column that one seed lacks was not computed for it, and the others' mean would pass for all
        counts *= has_value.any(axis=1).all(axis=0)

    drawn = resampled_means(np.concatenate([totals, counts], axis=-1), clusters, stream)
    drawn_totals, drawn_counts = np.split(drawn, 2, axis=-1)
    resamples = drawn_totals / np.where(drawn_counts > 0, drawn_counts, np.nan)
    estimates = []
    for column, (total, count) in enumerate(zip(totals.sum(axis=1).T, counts.sum(axis=1).T, strict=True)):  # [seeds]
        if not count.any():
            estimates.append(Resampled())
            continue
        mean = float(total.sum() / count.sum())
        has_interval = are_enough(clusters[counts[..., column].any(axis=0)])
        per_seed = (total / count).tolist() if count.all() else None
        estimates.append(Resampled(mean, resamples[:, column] if has_interval else None, per_seed))
    return estimates


def _has_curve(curves: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(curves).all(axis=(0, 2)))


def _of_statistic(statistic: Statistic, curves: Floats, clusters: NDArray[np.int64], stream: int) -> list[Resampled]:
    """The mean over seeds of the statistic of each one's mean curve. A statistic may give several columns."""
    if not len(clusters):
        return [Resampled()]
    per_seed = statistic(curves.mean(axis=1)).reshape(len(curves), -1)
    drawn = np.stack([statistic(resampled_means(of_seed[None], clusters)) for of_seed in curves], axis=1)
    resamples = (seed_counts(len(curves), stream)[..., None] * drawn.reshape(-1, *per_seed.shape)).mean(axis=1)
    estimates = []
    for seeds, of_column in zip(per_seed.T, resamples.T, strict=True):
        has_interval = are_enough(clusters) and np.isfinite(of_column).all()
        estimate = Resampled(float(seeds.mean()), of_column if has_interval else None, seeds.tolist())
        estimates.append(estimate if np.isfinite(seeds).all() else Resampled())
    return estimates
