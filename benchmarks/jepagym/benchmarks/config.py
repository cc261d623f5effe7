"""What a run was asked to do. Its options are listed here alone: the flags and the functions both come from them."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from jepagym.core import MAX_SEEDS, PRESETS
from jepagym.core.errors import InputError, require, unknown
from jepagym.core.plugins import is_live, name_of

MODEL_ROLES = ("tokenizer", "quantizer", "world_model", "method", "model", "agent", "planner")
# The options that only a track with episodes has a use for.
FOR_WORLDS = ("quantizer", "world_model", "method", "agent", "planner", "episodes", "horizon", "batch_size")
FOR_FRAMES = ("lpips_weights", "metric")
DRAFT_SHARE = 1 / 8

Seed = Annotated[int, Field(ge=0, lt=2**32)]


def option(default: Any, takes: str, help: str, flag: str | None = None) -> Any:
    """`takes` is what follows the flag, as `--help` shows it. The parser knows what to make of each."""
    return Field(default, description=help, json_schema_extra={"takes": takes, "flag": flag})


class RunConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    track: Any
    preset: str = option(
        "quick",
        "PRESET",
        "smoke (seconds), brief, quick (minutes; the default), suite, draft (suite at an eighth of its FLOPs), full, "
        "or paper (needs a GPU)",
    )
    tokenizer: list[Any] = option([], "NAME...", "built-in names, all, or module:factory")
    world_model: list[Any] = option([], "NAME...", "built-in names, all, or module:factory")
    method: list[Any] = option([], "NAME...", "networks to train on one loss: built-in names, all, or module:factory")
    quantizer: list[Any] = option([], "NAME...", "your own, for discrete_jepa and its controls: module:factory")
    model: list[Any] = option(
        [], "NAME...", "models to score without training: module:factory, a run's folder, a Hub ID or timm name"
    )
    agent: list[Any] = option([], "NAME...", "agents to score: module:factory")
    planner: list[Any] = option([], "NAME...", "on a planning track: built-in names, or module:factory")
    metric: list[Any] = option([], "NAME...", "your own metrics of frames, which are not ranked: module:factory")
    args: dict[str, Any] = option(
        {}, "KEY=VALUE...", "a keyword for your factories; role.key=value for one role's", "--arg"
    )
    settings: dict[str, Any] = option({}, "KEY=VALUE...", "change a setting, such as world.balls=3", "--set")
    study: str | None = option(
        None, "STUDY", "image tracks: smoke_test, comparison, ablation or diagnostics; repair: patching"
    )
    split: Literal["val", "test"] = option(
        "test", "SPLIT", "val, to tune, or test, to report (default: test; for sweep, val)"
    )
    seeds: Annotated[list[Seed], Field(max_length=MAX_SEEDS)] = option(
        [], "N...", "one run for each, pooled in the scores (default: 0)"
    )
    episodes: int | None = option(None, "N", "how many episodes (default: the official 256, or 64 at each distance)")
    horizon: int | None = option(None, "N", "steps after the context (default: the track's)")
    batch_size: Annotated[int, Field(ge=1, le=65_536)] | None = option(
        None, "N", "episodes in each call of predict (default: by the horizon)"
    )
    data: Path | None = option(None, "PATH", "recordings for the track sequences, or images (default: download CIFAR)")
    env: str | None = option(None, "ID", "for the track control: a Gymnasium ID; for another package's, PACKAGE:ID")
    lpips_weights: Path | None = option(
        None, "FILE", "AlexNet's weights (default: $JEPAGYM_LPIPS_WEIGHTS, or download)"
    )
    device: str = option("auto", "DEVICE", "auto, cpu, cuda or mps (default: auto)")
    workers: Annotated[int, Field(ge=1, le=1024)] | Literal["auto"] = option(
        1, "N|auto", "processes that work side by side (default: auto; in a sweep, 1)"
    )
    tensorboard: bool = option(False, "", "also log each stage for TensorBoard, under the run's folder")
    wandb: bool = option(False, "", "also log each stage, and the results, to Weights & Biases")
    out: Path | None = option(None, "DIR", "the run's folder (default: runs/TRACK/PRESET-KEY)")
    predictions: Path | None = None  # the files that `score` takes in the place of a model
    shared_stages: Path | None = None  # where the jobs of a sweep leave trained stages for each other
    is_for_profile: bool = False  # whatever its preset

    @classmethod
    def of(cls, track: Any, **options: Any) -> Self:
        """From the arguments of `run`, which take None for an option that is not given."""
        for name in options.keys() - cls.model_fields.keys():
            raise TypeError(f"run() got an unexpected keyword argument {name!r}")
        try:
            return cls(track=track, **{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            if cause := problem.get("ctx", {}).get("error"):
                raise cause from None
            flag = flag_of(str(problem["loc"][0]))
            raise InputError(f"{flag} can't be {problem['input']!r}. {problem['msg']}.") from None

    @field_validator(*MODEL_ROLES, "metric", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> list[Any]:
        return list(given) if isinstance(given, list | tuple) else [given]

    @field_validator("preset")
    @classmethod
    def _known_preset(cls, name: str) -> str:
        if name not in PRESETS:
            raise unknown("preset", name, PRESETS)
        return name

    @field_validator("seeds")
    @classmethod
    def _distinct_seeds(cls, seeds: list[int]) -> list[int]:
        require(len(set(seeds)) == len(seeds), "A seed is repeated, and would count twice. Give each once.")
        return seeds

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @property
    def models(self) -> list[Any]:
        """Everything that is named to be trained or scored."""
        return [given for role in MODEL_ROLES for given in getattr(self, role)]

    @property
    def recipe(self) -> str:
        """The preset whose settings hold."""
        return "suite" if self.preset == "draft" else self.preset

    @property
    def budget_share(self) -> float:
        """Of each stage's `train.flops`."""
        return DRAFT_SHARE if self.preset == "draft" else 1.0

    @property
    def scores_untrained(self) -> bool:
        """To find built-in knowledge. Runs of single tracks can then be submitted together, as a profile."""
        return self.is_for_profile or self.recipe == "suite"

    @property
    def has_live_objects(self) -> bool:
        try:
            json.dumps([self.args, self.settings])
        except TypeError:
            return True
        return any(map(is_live, [self.track, *self.models, *self.metric]))

    @property
    def gains_from_workers(self) -> bool:
        """A smoke run is over before they start. Each would load a ready model again."""
        return self.preset != "smoke" and not (self.model or self.agent)

    def refuse(self, *names: str) -> None:
        """Flags that a track has no use for are errors, not silently ignored."""
        track = name_of(self.track)
        for name in names:
            require(
                getattr(self, name) in (None, []), f"{flag_of(name)} doesn't apply to the track {track}. Leave it out."
            )


OPTIONS = {name: info for name, info in RunConfig.model_fields.items() if info.description}


def takes(name: str) -> str:
    return str(_flag_details(name)["takes"])


def flag_of(name: str) -> str:
    return _flag_details(name).get("flag") or "--" + name.replace("_", "-")


def optional_path(path: str | os.PathLike[str] | None) -> Path | None:
    return None if path is None else Path(path)


def _flag_details(name: str) -> Any:
    return RunConfig.model_fields[name].json_schema_extra or {}
