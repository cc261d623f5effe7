"""Results as tidy pandas data frames. Each function takes runs, suites, sweeps, submissions, and our rows by name."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jepagym.benchmarks.commands.scored import Scored, open_scored
from jepagym.benchmarks.commands.table import TIDY, tidy_rows
from jepagym.benchmarks.metrics.pooling import STATISTICS
from jepagym.benchmarks.store.run_folder import CURVES, AnyPath, Run
from jepagym.core.errors import InputError, require

ABOUT = ["source", "track", "model", "metric"]


def results_frame(*runs: AnyPath) -> pd.DataFrame:
    """A row for each figure, with its 95% interval. `step` is missing for a mean over all steps.

    A sweep adds a column for each key of its grid.
    """
    scored = open_scored(runs)
    frame = pd.DataFrame(tidy_rows(scored), columns=list(TIDY))
    for key in dict.fromkeys(key for run in scored for key in run.varied):
        frame[key] = frame["source"].map({run.label: run.varied.get(key) for run in scored})
    return frame.astype({"step": "Int64", "low": float, "high": float})


def curves_frame(*runs: AnyPath) -> pd.DataFrame:
    """For sequence runs: each metric at every step, with its 95% interval and the episodes that reach that step."""
    parts = [part for scored in open_scored(runs) for part in _curves(scored)]
    return pd.concat(parts, ignore_index=True)[[*ABOUT, "step", "mean", "low", "high", "episodes"]]


def episodes_frame(*runs: AnyPath) -> pd.DataFrame:
    """A row for each seed, episode (or image) and figure. Episodes of one `cluster` are not independent."""
    parts = [part for scored in open_scored(runs) for part in _episodes(scored)]
    require(parts, "These results have no scores for each episode.")
    frame = pd.concat(parts, ignore_index=True).astype({"step": "Int64"})
    return frame[[*ABOUT, "seed", "episode", "cluster", "step", "value"]]


def _curves(scored: Scored) -> Iterator[pd.DataFrame]:
    results = scored.results
    if not isinstance(scored.source, Run) or results.task != "forecast":
        raise InputError(f"{scored.label} is not a sequence run, and has no curves by step. Use results_frame.")
    wide = pd.read_csv(scored.source.folder / CURVES)
    # By their order, since a name in a CSV file may have been marked as text.
    models = np.repeat([entry.name for entry in results.entries], results.horizon or 0)
    for name in (name for name in results.entries[0].metrics if name in wide):
        columns = {"mean": wide[name], **{end: wide.get(f"{name}_{end}", np.nan) for end in ("low", "high")}}
        about: dict[str, Any] = {"source": scored.label, "track": results.track, "model": models, "metric": name}
        counts = wide.get("episodes", results.episodes)
        yield pd.DataFrame(about | {"step": wide["step"], "episodes": counts} | columns).dropna(subset="mean")


def _episodes(scored: Scored) -> Iterator[pd.DataFrame]:
    readouts = scored.readouts
    clusters = np.unique(readouts.clusters, axis=0, return_inverse=True)[1].ravel()
    steps = np.array([np.nan, *readouts.steps])
    for entry in scored.results.entries:
        for name, values in readouts.entries[entry.name].summaries.items():
            if name in STATISTICS:  # which have no figure for one item
                continue
            seed, episode, column = np.nonzero(np.isfinite(values))
            about: dict[str, Any] = dict(
                zip(ABOUT, (scored.label, scored.results.track, entry.name, name), strict=True)
            )
            about |= {"seed": np.array(entry.seeds)[seed], "episode": episode, "cluster": clusters[episode]}
            yield pd.DataFrame(about | {"step": steps[column], "value": values[seed, episode, column]})
