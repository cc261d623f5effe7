"""A suite's score, from the ranked metric of every episode on each of its tracks."""

from collections.abc import Mapping

import numpy as np

from jepagym.benchmarks.scoring.bootstrap import Floats, are_enough, interval, resampled_means
from jepagym.leaderboards.ranking import Items
from jepagym.leaderboards.schema import Figure
from jepagym.leaderboards.suites import Scale, Suite, SuiteScore


def suite_score(suite: Suite, tracks: Mapping[str, Items]) -> SuiteScore:
    """Each track's mean is rescaled and clipped, in the data and in every resample of its episodes and seeds."""
    figures, resamples = {}, []
    for stream, (track, scale) in enumerate(suite.scales.items()):
        if track in tracks:
            clusters, values = tracks[track].clusters, next(iter(tracks[track].summaries.values()))[..., :1]
            resamples.append(_rescaled(resampled_means(values, clusters, stream)[:, 0], scale))
            figures[track] = Figure(
                mean=float(_rescaled(values.mean(axis=(0, 1)), scale)[0]),
                ci95=interval(resamples[-1]) if are_enough(clusters) else None,
                per_seed=_rescaled(values.mean(axis=(1, 2)), scale).tolist(),
            )
    if len(figures) < len(suite.scales):
        return SuiteScore(None, figures)
    per_seed = [figure.per_seed or [] for figure in figures.values()]
    total = Figure(
        mean=float(np.mean([figure.mean or 0 for figure in figures.values()])),
        ci95=interval(np.mean(resamples, axis=0)) if all(figure.ci95 for figure in figures.values()) else None,
        per_seed=np.mean(per_seed, axis=0).tolist() if len(set(map(len, per_seed))) == 1 else None,
    )
    return SuiteScore(total, figures)


def _rescaled(values: Floats, scale: Scale) -> Floats:
    return np.clip((values - scale.floor) / (scale.oracle - scale.floor), 0, 1)
