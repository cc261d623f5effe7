"""A rank allows no tuning for one world, so our own presets may not have any."""

import pytest

from jepagym.benchmarks import suite
from jepagym.benchmarks.catalogue import track_named
from jepagym.benchmarks.tasks.forecast.presets import for_suite, presets
from jepagym.leaderboards.suites import PROFILE


@pytest.mark.parametrize("name", PROFILE.scales)
def test_a_track_adds_only_its_amount_of_data_to_the_recipe(name):
    track = track_named(name)
    recipe = presets({}, {}, suite=for_suite(track.world))["suite"]
    changed = {key for key, _ in recipe.items() ^ track.presets["suite"].items()}
    assert changed <= {"data.episodes", "data.frames", "data.statistics_sample"}


@pytest.mark.parametrize("method", ["convlstm", "simvp", "rssm", "flow", "lewm"])
def test_a_method_has_the_same_settings_in_every_world(method):
    settings = [
        {setting.key: setting.value for setting in track.settings if setting.key.startswith("method.")}
        for track in suite(method=method, dry_run=True).values()
    ]
    assert "method.train.lr" in settings[0]
    assert all(other == settings[0] for other in settings)
