"""`jepagym score`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jepagym.benchmarks.request import optional_path
from jepagym.benchmarks.run_folder import AnyPath, Run, claim
from jepagym.benchmarks.tracks.sequences.outputs import make_scorer, publish
from jepagym.benchmarks.tracks.sequences.predictions import Predictions
from jepagym.benchmarks.tracks.sequences.recipe import ScoringConfig
from jepagym.benchmarks.tracks.sequences.rows import Row
from jepagym.benchmarks.tracks.sequences.track import open_track, without_world
from jepagym.core.config import changed
from jepagym.core.errors import unknown
from jepagym.core.runtime import pick_device

ENTRY = "predictions"


def score(
    track: Any,
    predictions: AnyPath,
    out: AnyPath,
    *,
    split: str = "test",
    episodes: int | None = None,
    horizon: int | None = None,
    data: AnyPath | None = None,
    lpips_weights: AnyPath | None = None,
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Score a folder with one prediction for each episode, and write the same files as `run`."""
    if split not in ("val", "test"):
        raise unknown("split", split, ["val", "test"])
    rest = without_world(settings := settings or {})
    chosen = open_track(track, {key: settings[key] for key in settings.keys() - rest}, optional_path(data), split)
    scoring = changed(ScoringConfig(), {key.removeprefix("scoring."): value for key, value in rest.items()}, "scoring.")
    exam = chosen.exam(split, episodes, horizon)
    opened = Predictions.open(Path(predictions), exam)
    scorer, unavailable = make_scorer(exam, scoring, optional_path(lpips_weights), pick_device(device))
    configuration = chosen.conditions(exam).model_dump() | {"predictions": str(Path(predictions).resolve())}
    with claim(Path(out), configuration) as folder:
        row = Row(ENTRY, "predictions", [0], [opened.score(scorer, ENTRY)])
        return publish(folder, chosen, scorer, [row], unavailable, preset=None)
