"""What each registered model declares in its own file."""

import inspect
import pkgutil

import pytest

from jepagym.core.config import as_dict, changed, flatten
from jepagym.core.interfaces import Spec
from jepagym.tokenizers import CONTROLS, TOKENIZERS, TWO_VIEW
from jepagym.worldmodels import METHODS, WORLD_MODELS
from jepagym.worldmodels.planners import PLANNERS
from tests.tokenizers.configs import config_for

PATHS = TOKENIZERS | CONTROLS | TWO_VIEW | WORLD_MODELS | METHODS | PLANNERS
FACTORIES = {name: pkgutil.resolve_name(path) for name, path in PATHS.items()}


def keys_of(name):
    return flatten(as_dict(config_for(FACTORIES[name], {}))).keys()


def test_a_name_means_one_model():
    assert len(set(FACTORIES.values())) == len(FACTORIES)


@pytest.mark.parametrize("name", FACTORIES)
def test_a_model_has_a_description_and_inherits_no_citations(name):
    factory = FACTORIES[name]
    assert factory.__doc__.splitlines()[0].endswith(".")
    assert hasattr(factory, "citations") == ("citations" in vars(factory))


@pytest.mark.parametrize("name", FACTORIES)
def test_a_config_has_a_budget_only_if_its_model_trains(name):
    assert ("train.steps" in keys_of(name)) == (name not in ("random", *PLANNERS))


def test_r2r_plain_lacks_exactly_the_remedies():
    remedies = {"components", "input_noise", "blend", "replace", "swap", "requantize"}
    assert keys_of("r2r_plain") == keys_of("r2r_concat") - remedies


@pytest.mark.parametrize("name", ["rssm", "ssm", "block_causal"])
def test_a_models_recipes_change_its_own_keys(name):
    defaults = inspect.signature(FACTORIES[name]).parameters["config"].annotation()
    for recipe in FACTORIES[name].recipes.values():
        assert changed(defaults, recipe) != defaults


def test_a_configs_values_switch_its_other_keys_off():
    discrete = config_for(FACTORIES["discrete_jepa"], {"masks.kind": "blocks"})
    assert discrete.masks.unused() == ["hidden"]
    assert discrete.quantizer.unused() == ["temperature", "lr"]
    assert config_for(FACTORIES["random"], {"quantizer.kind": "fsq"}).quantizer.unused() == ["refit_rounds"]
    assert config_for(FACTORIES["two_view_jepa"], {}).unused() == ["lifs"]
    matched = config_for(FACTORIES["two_view_jepa"], {"matched_mlp": True, "encoder": "resnet18"})
    assert matched.unused() == ["widths", "strides", "probe_grids"]


@pytest.mark.parametrize(
    ("name", "vocabulary", "unused"),
    [
        ("r2r_concat", 3, []),
        ("r2r_concat", None, ["requantize"]),
        ("r2r_plain", None, []),
        ("gru", 3, ["standardise", "components", "input_noise", "blend"]),
        ("gru", None, ["requantize"]),
    ],
)
def test_the_tokenizer_switches_some_keys_off(name, vocabulary, unused):
    spec = Spec("test", (8, 8, 3), slots=2, dim=3, vocabulary=vocabulary)
    model = FACTORIES[name](spec, config_for(FACTORIES[name], {"width": 8}))
    assert list(model.unused_settings) == unused
