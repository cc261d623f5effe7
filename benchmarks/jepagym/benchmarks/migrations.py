"""Upgrading what earlier releases stored, as it is read. No other module knows their formats, and none writes them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jepagym.core.config import flatten
from jepagym.core.errors import InputError
from jepagym.core.presets import under, without_world
from jepagym.envs.recordings.settings import UNRECORDED

Stored = dict[str, Any]

# Settings that a stored config may lack, each with the value that it then had.
OMITTED_SETTINGS = {
    "tokenizer.error": "mean",
    "tokenizer.predictor.mlp_ratio": 4.0,
    "world_model.temperature": 1.0,
    "world_model.cutoff": 0.15,
}
OMITTED_OF_METHOD = {"lewm": {"depth": 2, "layer_norm": False, "noise": 0.0, "residual": True}}

# What was always so before it became a setting: the paper's decoder and probes, and some remedies.
BEFORE_SETTINGS = {"decoder.scene": True, "decoder.colours": 0, "probe.decodes": True}
BEFORE_SETTINGS_OF = {
    "causal": {"fixed_mean": True, "neighbours": False},
    "conv": {"max_pool": True, "oversample": True},
}

# The methods were rebuilt after version 4 of the manifest. Their earlier networks are kept under other names.
EARLIER_CLASSES = {"convlstm": "ConvLSTM", "flow": "Flow", "lewm": "LeWM", "rssm": "RSSM", "simvp": "SimVP"}
EARLIER_METHODS = {
    f"{name}@4ef42d3": f"jepagym.worldmodels.earlier.{name}:{network}" for name, network in EARLIER_CLASSES.items()
}
# Keys that an earlier recipe.toml lists for models whose configs no longer have them.
RETIRED_SETTINGS = {
    *("blend", "components", "input_noise", "replace", "requantize", "swap", "mlp_ratio", "position_std"),
    *("blocks", "layer_norm"),
    *(f"quantizer.{key}" for key in ("commitment", "ema", "refit", "restart_below", "restart_every", "restart_until")),
}

# The first of these that an entry has was its ranked metric.
RANKED = ("law_overlap", "event_accuracy", "spl", "linear_top1", "mse")
AXES = {"forecast": "step", "planning": "distance"}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """An upgrade comes before the file is validated, and so may meet anything."""
    try:
        yield
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error}). Restore it from a copy.") from None


def upgrade_results(stored: Stored) -> Stored:
    """A run's results, a submission or a suite's submission gain `task`, `axis` and `ranked`, and any `help`."""
    if isinstance(parts := stored.get("tracks"), list):
        return stored | {"tracks": [upgrade_results(part) if isinstance(part, dict) else part for part in parts]}
    if isinstance(stored.get("entries"), list):
        stored = stored | {"entries": [_with_help(entry) for entry in stored["entries"]]}
    if "entry" in stored:
        stored = stored | {"entry": _with_help(stored["entry"])}
    if "task" in stored or "suite" in stored:
        return stored
    task = _task_of(stored)
    try:
        metrics = (stored.get("entry") or stored["entries"][0])["metrics"]
        ranked = next((name for name in RANKED if name in metrics), None)
    except (KeyError, TypeError, IndexError):  # validation names what is wrong
        ranked = None
    return stored | {"task": task, "axis": AXES.get(task), "ranked": ranked}


def upgrade_config(stored: Stored) -> Stored:
    """Version 1 held every model's whole recipe, and left out what was empty. `unrecorded` lists what it can't say."""
    if stored["format_version"] > 1:
        return stored
    recipes = ("recipes", "recipe", "method_recipe", "planning")
    config: Stored = {key: value for key, value in stored.items() if key not in recipes}
    config["format_version"] = 2
    if "suite" in stored:
        return config
    task = _task_of(stored)
    config |= {"task": task, "axis": AXES.get(task), "unrecorded": ["ranked"]}
    if "digest" not in stored:
        config["unrecorded"].append("digest")
    if "predictions" in stored:
        return config
    if task in ("pretraining", "repair"):
        config["unrecorded"].append("settings")
        config["models"] = [*stored["models"], *stored.get("recipes", ())]
        return config
    if "settings" in stored:
        config["settings"] = without_world(stored["settings"])
    else:
        config["unrecorded"].append("settings")
    return config | {
        "study": None,
        "quantizers": stored.get("quantizers", []),
        "methods": list(stored.get("methods", ())),
        "planners": stored.get("planners", []),
    }


def upgrade_manifest(stored: Stored, config: Stored) -> Stored:
    """Version 1 left the recipes to `config.json`, and had no checksums. Version 2 nested them.

    Up to version 3, some of today's settings were fixed. Up to version 4, the methods had other networks.
    """
    pipelines = stored["pipelines"]
    if stored["format_version"] == 1:
        pipelines = [_pipeline_from_version_1(pipeline, config["recipes"]) for pipeline in pipelines]
    if stored["format_version"] <= 2:
        pipelines = [_pipeline_from_version_2(pipeline) for pipeline in pipelines]
    if stored["format_version"] <= 3:
        pipelines = [_pipeline_from_version_3(pipeline) for pipeline in pipelines]
    if stored["format_version"] <= 4:
        pipelines = [_pipeline_from_version_4(pipeline) for pipeline in pipelines]
    return {"format_version": 5, "pipelines": pipelines}


def upgrade_stage(record: Stored, folder: str) -> Stored:
    """The record beside a stage's weights. Its code is None if the release did not record it."""
    if "code" in record:
        return record
    role = folder.partition("-")[0]
    settings = under(role, OMITTED_SETTINGS) | flatten(record["settings"])
    return {"flops": None, "world_size": 1} | record | {"role": role, "code": None, "settings": settings}


def upgrade_recipe(options: Stored, version: int) -> Stored:
    """Under version 1, recordings had no actions and were cut to the shortest, unless the recipe said otherwise.

    Up to version 2, a recipe that lists all of a decoder's or a probe's keys is of a run that had the paper's.
    """
    if version <= 2 and "settings" in options:
        settings = {key: value for key, value in options["settings"].items() if key != "data.pipeline_episodes"}
        if "decoder.train.optimizer" in settings:
            settings["decoder.scene"] = True
        if "probe.train.optimizer" in settings:
            settings["probe.decodes"] = True
        for section in ("method", "lewm"):
            if settings.get(f"{section}.replay") == 0:  # which silently switched the learned cost off
                settings[f"{section}.learned_cost"] = False
        options = options | {"settings": settings}
    if version == 1 and options.get("track") == "sequences":
        return options | {"settings": UNRECORDED | options.get("settings", {})}
    return options


def upgrade_sweep(stored: Stored) -> Stored:
    """Earlier releases named a job's folder otherwise, so their jobs are found by their values."""
    return stored if "earlier_jobs" in stored else stored | {"earlier_jobs": stored.get("jobs")}


def _with_help(entry: Any) -> Any:
    """Version 1 of the provenance recorded none. Every probe then had help, and so had every decoder of balls."""
    provenance = entry.get("provenance") if isinstance(entry, dict) else None
    if not isinstance(provenance, dict) or provenance.get("format_version", 1) != 1:
        return entry
    stages = {key.partition(".")[0] for key in provenance.get("settings", {})}
    track = (provenance.get("trained_on") or {}).get("track", "")
    help = []
    if "probe" in stages and entry.get("uses_labels"):
        help = ["labels", "renderer"]
    elif "decoder" in stages and track.startswith("blinking_ball"):
        help = ["palette", "scene"]
    return entry | {"provenance": provenance | {"format_version": 2, "help": help}}


def _task_of(conditions: Stored) -> str:
    if conditions.get("track") == "repair":
        return "repair"
    if conditions.get("images") is not None:
        return "pretraining"
    return "planning" if conditions.get("horizon") is None else "forecast"


def _pipeline_from_version_1(pipeline: Stored, recipes: Stored) -> Stored:
    name = f"{pipeline['tokenizer']}+{pipeline['world_model']}"
    return {
        "name": name,
        "seed": pipeline["seed"],
        "parts": {role: pipeline[role] for role in ("tokenizer", "world_model")},
        "recipe": recipes[name],
        "stages": dict.fromkeys(pipeline["stages"]),
    }


def _pipeline_from_version_2(pipeline: Stored) -> Stored:
    method = OMITTED_OF_METHOD.get(pipeline["parts"].get("method"), {}) | (pipeline.get("method") or {})
    settings = OMITTED_SETTINGS | flatten(pipeline["recipe"]) | flatten(method, "method.")
    return {key: pipeline[key] for key in ("name", "seed", "parts", "stages")} | {"settings": settings}


def _pipeline_from_version_3(pipeline: Stored) -> Stored:
    of_world_model = BEFORE_SETTINGS_OF.get(pipeline["parts"].get("world_model"), {})
    return pipeline | {"settings": BEFORE_SETTINGS | flatten(of_world_model, "world_model.") | pipeline["settings"]}


def _pipeline_from_version_4(pipeline: Stored) -> Stored:
    method = pipeline["parts"].get("method")
    parts = {"method": f"{method}@4ef42d3"} if method in EARLIER_CLASSES else pipeline["parts"]
    return pipeline | {"parts": parts, "settings": {"decoder.expand": 0} | pipeline["settings"]}
