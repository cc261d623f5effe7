"""A suite's score, from the ranked metric of every episode on each of its tracks."""

from collections.abc import Mapping

import numpy as np

from jepagym.benchmarks.metrics.bootstrap import Floats
from jepagym.benchmarks.metrics.pooling import Resampled, estimates_of
from jepagym.leaderboards.ranking import Items
from jepagym.leaderboards.suites import Scale, Suite, SuiteScore


def suite_score(suite: Suite, tracks: Mapping[str, Items]) -> SuiteScore:
    """Each track's figure is rescaled and clipped, in the data and in every resample of its episodes and seeds."""
    by_track = _rescaled_tracks(suite, tracks)
    return SuiteScore(
        _mean(by_track).figure() if len(by_track) == len(suite.scales) else None,
        {track: rescaled.figure() for track, rescaled in by_track.items()},
        {track: counted_metric(tracks[track]).figure() for track in by_track},
    )


def suite_differences(suite: Suite, model: Mapping[str, Items], baseline: Mapping[str, Items]) -> SuiteScore:
    """One model's scores less another's, paired by episode, on the tracks that both have."""
    ours = _rescaled_tracks(suite, model)
    theirs = _rescaled_tracks(suite, baseline, first_stream=len(suite.scales))
    tracks = {track: ours[track].less(theirs[track], same_seeds=False).figure() for track in ours if track in theirs}
    if len(tracks) < len(suite.scales):
        return SuiteScore(None, tracks, {})
    return SuiteScore(_mean(ours).less(_mean(theirs), same_seeds=False).figure(), tracks, {})


def counted_metric(items: Items, stream: int = 0) -> Resampled:
    """Of the first metric, which is the one that a suite counts."""
    name, values = next(iter(items.summaries.items()))
    return estimates_of(name, values, items.clusters, stream)[0]


def _rescaled_tracks(suite: Suite, tracks: Mapping[str, Items], first_stream: int = 0) -> dict[str, Resampled]:
    """Each track's seeds are drawn from a stream of their own. A track is left out if its test gave no figure."""
    by_track = {}
    for stream, (track, scale) in enumerate(suite.scales.items(), first_stream):
        figure = counted_metric(tracks[track], stream) if track in tracks else Resampled()
        if figure.mean is not None:
            by_track[track] = Resampled(
                scale.score(figure.mean),
                None if figure.resamples is None else _rescaled(figure.resamples, scale),
                [scale.score(seed) for seed in figure.per_seed or []],
            )
    return by_track


def _mean(by_track: Mapping[str, Resampled]) -> Resampled:
    resamples = [track.resamples for track in by_track.values() if track.resamples is not None]
    per_seed = [track.per_seed or [] for track in by_track.values()]
    return Resampled(
        float(np.mean([track.mean or 0 for track in by_track.values()])),
        np.mean(resamples, axis=0) if len(resamples) == len(by_track) else None,
        np.mean(per_seed, axis=0).tolist() if len(set(map(len, per_seed))) == 1 else None,
    )


def _rescaled(values: Floats, scale: Scale) -> Floats:
    return np.asarray(np.clip((values - scale.floor) / (scale.oracle - scale.floor), 0, 1))
