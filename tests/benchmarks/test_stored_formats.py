"""What was stored under a format version must open in every later release. Never write these fixtures again."""

from pathlib import Path

import pytest

from jepagym.benchmarks import compare, run, submit
from jepagym.benchmarks.run_folder import open_run

RUN = Path(__file__).parent / "stored" / "run_v1"


def test_a_version_1_run_is_compared_submitted_and_scored_again(here):
    stored = open_run(RUN).results
    assert compare(RUN).differences
    assert submit(RUN, entry="discrete_jepa+i2i", name="stored", out="stored.json").unranked == "a smoke run"
    again = run(stored.track, model=RUN, episodes=stored.episodes, horizon=stored.horizon).results
    assert again.fingerprint == stored.fingerprint
    for entry in stored.entries:
        assert again.entry(entry.name).metrics["mse"].mean == pytest.approx(entry.metrics["mse"].mean, rel=0.01)
