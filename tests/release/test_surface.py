"""What an earlier release's docs show keeps working."""

import json
import pkgutil
import shlex
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from jepagym.benchmarks import run
from jepagym.benchmarks.catalogue import TRACKS, track_named
from jepagym.benchmarks.cli.parser import make_parser
from jepagym.benchmarks.models import SEQUENCE_TOKENIZERS
from jepagym.benchmarks.models.descriptions import BUILT_IN
from jepagym.benchmarks.models.settings import DataConfig
from jepagym.benchmarks.tasks.forecast.presets import for_frames
from jepagym.benchmarks.tasks.forecast.scoring import ScoringConfig
from jepagym.benchmarks.tasks.planning.planners import PlanningConfig
from jepagym.benchmarks.tasks.pretraining.settings import ImageSettings
from jepagym.benchmarks.tasks.repair.settings import TwinsSettings
from jepagym.core.config import as_dict, flatten
from jepagym.core.plugins import resolve
from jepagym.core.presets import without_world
from jepagym.core.recipes import Recipe
from jepagym.tokenizers import TWO_VIEW
from jepagym.worldmodels import METHODS, WORLD_MODELS
from jepagym.worldmodels.pixel_decoder import DecoderConfig
from jepagym.worldmodels.planners import PLANNERS
from jepagym.worldmodels.probe import ProbeConfig
from tests.release import documented
from tests.release.surface import surface

RELEASED = json.loads((Path(__file__).parent / "stored/surface.json").read_text())
DROPPED = ("reuse_plugins", "--reuse-plugins")  # CHANGELOG.md has the upgrade step


@pytest.fixture(scope="module")
def today():
    return surface()


def by_position(parameters):
    return [name for name, kind, _ in parameters if kind != "KEYWORD_ONLY"]


def defaults_of(parameters):
    return {name: default for name, _, default in parameters if name not in DROPPED}


def test_every_public_name_takes_the_arguments_that_it_took(today):
    for name, released in RELEASED["signatures"].items():
        current = today["signatures"][name]
        if released is None:
            continue
        assert by_position(current)[: len(by_position(released))] == by_position(released), name
        then = defaults_of(released)
        now = defaults_of(current)
        assert then.keys() <= now.keys(), name
        assert all(now[key] is not None for key in now.keys() - then.keys()), name
        for key, default in then.items():
            means_not_given = name == "jepagym.benchmarks.run" and default in ("()", "False") and now[key] == "None"
            assert default in (None, now[key]) or means_not_given, (name, key)


def test_every_flag_built_in_name_and_environment_is_there(today):
    for flag, released in RELEASED["flags"].items():
        if not flag.endswith(DROPPED):
            current = today["flags"][flag]
            assert current | {"required": released["required"]} == released, flag
            assert current["required"] <= released["required"], flag
    assert all(set(names) <= set(today["names"][kind]) for kind, names in RELEASED["names"].items())
    assert set(RELEASED["environments"]) <= set(today["environments"])


def test_documented_imports_and_environments_resolve():
    for module, names in documented.IMPORTS.items():
        for name in names.split():
            pkgutil.resolve_name(f"{module}:{name}")
    for name in documented.ENVIRONMENTS.split():
        gymnasium.spec(f"jepagym/{name}-v1")


def test_documented_commands_parse():
    parser = make_parser()
    for command in documented.COMMANDS.strip().splitlines():
        parser.parse_args(shlex.split(command))  # it exits if it can't


@pytest.mark.parametrize("flags", documented.SETTINGS, ids=lambda flags: " ".join(flags.split()[1:4]))
def test_documented_settings_take_effect_in_a_dry_run(flags, here):
    np.save("clips.npy", np.random.default_rng(0).integers(256, size=(12, 16, 16, 16, 3), dtype=np.uint8))
    command = f"run {flags} --preset smoke --dry-run --set {' '.join(documented.SETTINGS[flags])}"
    options = vars(make_parser().parse_args(command.split()))
    del options["verb"]
    listed = run(**options).settings
    for key, value in without_world(options["settings"]).items():  # a world refuses a key that it lacks
        leaf = key.split(".", 1)[-1]  # it is listed under its stage or under a model's name
        assert value in [setting.value for setting in listed if setting.key.endswith(leaf)], key


@pytest.mark.parametrize("track", ["blinking_ball", "dancing_sprites"])
def test_the_preset_paper_is_the_method_as_published(track):
    recipe = Recipe(track_named(track).presets["paper"], name="paper")

    def settings_of(tokenizer):
        return recipe.use_by(resolve("tokenizer", tokenizer, SEQUENCE_TOKENIZERS, {}), None).settings

    discrete = settings_of("discrete_jepa")
    assert (discrete.quantizer.kind, discrete.quantizer.lr, discrete.train.lr) == ("vq", 1e-5, 1e-5)
    assert settings_of("lifs_jepa").error == settings_of("lifs_baseline").error == "squared_norm"


def keys_of(config, prefix):
    return set(flatten(as_dict(config), f"{prefix}." if prefix else ""))


@pytest.fixture(scope="module")
def model_configs():
    return {name: resolve("model", name, BUILT_IN, {}).config_class for name in BUILT_IN}


@pytest.fixture(scope="module")
def known_keys(model_configs):
    keys = keys_of(ImageSettings(), "") | keys_of(TwinsSettings(), "")
    keys |= keys_of(DataConfig(), "data") | keys_of(DecoderConfig(), "decoder") | keys_of(ProbeConfig(), "probe")
    keys |= keys_of(ScoringConfig(), "scoring") | keys_of(PlanningConfig(), "planning")
    prefixes = {name: [name, "tokenizer"] for name in SEQUENCE_TOKENIZERS}
    prefixes |= {name: [name, "two_view"] for name in TWO_VIEW}
    prefixes |= {name: [name, "method"] for name in METHODS}
    prefixes |= {name: [name] for name in PLANNERS}
    prefixes["lifs_jepa"].append("lifs_baseline")  # a control is given all its original's keys, the operator's too
    for name in WORLD_MODELS:
        prefixes[name] = [name, "world_model", *(f"{tokenizer}.{name}" for tokenizer in SEQUENCE_TOKENIZERS)]
    for name, config in model_configs.items():
        if config is not None:
            keys.update(*(keys_of(config(), prefix) for prefix in prefixes[name]))
    return keys


def test_every_key_of_a_preset_belongs_to_a_config(known_keys):
    """A config takes the keys that it has and leaves the others, so a misspelled one would change nothing."""
    presets = {("a user's world", name): preset for name, preset in for_frames((64, 64, 3)).items()}
    for track in map(track_named, TRACKS):
        presets |= {(track.name, name): preset for name, preset in track.presets.items()}
        presets[track.name, "planning"] = getattr(track, "planning", {})
    strays = {place: sorted(without_world(preset).keys() - known_keys) for place, preset in presets.items()}
    assert {place: keys for place, keys in strays.items() if keys} == {}


def test_every_key_of_a_models_recipe_belongs_to_its_config(model_configs):
    for name, config in model_configs.items():
        for recipe in getattr(pkgutil.resolve_name(BUILT_IN[name]), "recipes", {}).values():
            assert flatten(recipe).keys() <= keys_of(config(), ""), name
