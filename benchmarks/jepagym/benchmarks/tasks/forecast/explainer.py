"""What a track adds to the usual report. Its record names a subclass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from jepagym.benchmarks.evidence import Row
from jepagym.benchmarks.reports.plots import Plot
from jepagym.benchmarks.tasks.forecast.eval_set import ForecastEvalSet
from jepagym.benchmarks.tasks.forecast.findings import drift
from jepagym.envs.world import Flags
from jepagym.leaderboards.schema import Entry, Results
from jepagym.leaderboards.tables import Table


@dataclass(frozen=True)
class Explainer:
    eval_set: ForecastEvalSet

    captions: ClassVar[Mapping[str, str]] = {}  # by a plot's title
    wrong_means: ClassVar[str] = ""  # of a step in the report's samples

    def counted(self, episodes: int, steps: int) -> Flags:
        """Of the first episodes and steps, those that the ranked metric counts, `[episodes, steps]`."""
        horizons = self.eval_set.horizons
        return np.ones((episodes, steps), bool) if horizons is None else np.arange(steps) < horizons[:episodes, None]

    def diagnostics(self, row: Row) -> dict[str, Any]:
        return {}

    def describe(self, entry: Entry, results: Results) -> str:
        """How a model goes wrong, in a few sentences."""
        return drift(entry, results)

    def tables(self, results: Results) -> list[Table]:
        """For the terminal too."""
        return []

    def plots(self, results: Results, rows: Sequence[Row]) -> dict[str, Plot]:
        return {}
