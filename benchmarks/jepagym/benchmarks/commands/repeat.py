"""The command that repeats one entry of a run, for its submission."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from jepagym.benchmarks.models.descriptions import BUILT_IN
from jepagym.benchmarks.store.run_folder import Run, read_config
from jepagym.core.recipes import as_flag
from jepagym.leaderboards.schema import Entry
from jepagym.leaderboards.submission import Submission
from jepagym.leaderboards.suites import PROFILE

LONGEST = 2000
RUN = re.compile(r"jepagym run --track \w+ (?P<recipe>.+) --seeds [\d ]+", re.DOTALL)


def command_of(run: Run, entry: Entry) -> str | None:
    """None unless the run trained or scored that model by name. Paths are left out, since the file will be public."""
    config = read_config(run.folder)
    results = run.results
    models = _encoder_flags(config, entry) if results.task == "pretraining" else list(_model_flags(config, entry))
    if not models or "settings" not in config or results.task == "repair":
        return None
    others = BUILT_IN.keys() - entry.name.split("+")
    settings = {key: value for key, value in config["settings"].items() if key.split(".")[0] not in others}
    settings = {key: value for key, value in results.changes.items() if key.startswith("world.")} | settings
    words = ["jepagym", "run", "--track", results.track, *models]
    if results.preset and results.preset != "quick":
        words += ["--preset", results.preset]
    for flag, pairs in (("--arg", config.get("arguments")), ("--set", settings)):
        if pairs:
            words += [flag, *(as_flag(key, _public(value)) for key, value in pairs.items())]
    command = shlex.join([*words, "--seeds", *map(str, entry.seeds)])
    return command if len(command) <= LONGEST else None


def recipe_of(command: str | None) -> str | None:
    """The flags of a track's command that all tracks of a profile must share."""
    match = RUN.fullmatch(command or "")
    return match and match["recipe"]


def suite_command(parts: Sequence[Submission]) -> str | None:
    """The command that gives all tracks of a profile on the official test, if one does."""
    first = parts[0]
    recipe = recipe_of(first.command)
    shared = {(recipe_of(part.command), tuple(part.entry.seeds)) for part in parts}
    if recipe is None or len(shared) > 1 or first.preset != PROFILE.preset:
        return None
    seeds = " ".join(map(str, first.entry.seeds))
    return f"jepagym suite {recipe.replace(f' --preset {PROFILE.preset}', '', 1)} --seeds {seeds}"


def _model_flags(config: dict[str, Any], entry: Entry) -> Iterator[str]:
    roles = {"--tokenizer": "tokenizers", "--world-model": "world_models", "--method": "methods"}
    roles |= {"--model": "models", "--agent": "agents"}
    parts = entry.name.split("+")
    flags = [next((flag for flag, key in roles.items() if part in config.get(key, ())), None) for part in parts]
    if flags[0] == "--tokenizer" and config.get("best_suited"):  # the track chose its world model
        flags[1] = "--world-model"
    if config["task"] == "planning" and entry.kind != "agent":
        flags[-1] = "--planner"
    if None not in flags:
        yield from (word for flag, part in zip(flags, parts, strict=True) for word in (str(flag), part))


def _encoder_flags(config: dict[str, Any], entry: Entry) -> list[str]:
    """Only for an objective that the run trained under its own name: not a saved one, or a point of an ablation."""
    is_trained = entry.provenance and entry.provenance.trained_on and entry.kind != "reference"
    if not is_trained or config.get("study") not in (None, "comparison") or " (" in entry.name:
        return []
    study = ["--study", config["study"]] if config.get("study") else []
    return ["--data", "PATH", "--tokenizer", entry.name, *study]


def _public(value: Any) -> Any:
    return "PATH" if (isinstance(value, str) and value.startswith(("/", "~", "."))) or "\\" in str(value) else value
