"""`jepagym suite`: the same models, with the same recipe, on every track of a suite."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, overload

from jepagym.benchmarks import workers
from jepagym.benchmarks.catalogue import track_named
from jepagym.benchmarks.commands.board_leaders import board_leaders
from jepagym.benchmarks.commands.finished_tracks import code_key, is_finished, mark_finished
from jepagym.benchmarks.commands.run import DryRun
from jepagym.benchmarks.commands.suite_rows import folder_rows
from jepagym.benchmarks.config import MODEL_ROLES, RunConfig
from jepagym.benchmarks.store.run_folder import AnyPath, claim, short_key
from jepagym.benchmarks.store.suite_folder import MARKDOWN, PAGE, SCORES, SuiteRun, is_suite, open_suite
from jepagym.benchmarks.tasks.forecast.track import ForecastTrack
from jepagym.core import files, recipes
from jepagym.core.console import note
from jepagym.core.errors import InputError, require, unknown
from jepagym.core.plugins import name_of
from jepagym.core.recipes import Use
from jepagym.leaderboards.profile import Profile, profile_of
from jepagym.leaderboards.suite_board import SuiteRow, suite_table
from jepagym.leaderboards.suites import PROFILE, SEQUENCES, SUITES, Suite, over_budget
from jepagym.leaderboards.tables import Cell, Table, figure_cell

FORMAT_VERSION = 1
DRAFT_EPISODES = 32
DECIDING = ("preset", "args", "split", "episodes", "horizon", "settings")  # with the models and the seeds


@dataclass(frozen=True)
class CheckedTrack:
    config: RunConfig
    uses: list[Use]
    code_key: str | None


@overload
def suite(
    *,
    out: AnyPath | None = None,
    tracks: str | Sequence[str] = (),
    draft: bool = False,
    dry_run: Literal[False] = False,
    **options: Any,
) -> SuiteRun: ...
@overload
def suite(
    *,
    out: AnyPath | None = None,
    tracks: str | Sequence[str] = (),
    draft: bool = False,
    dry_run: Literal[True],
    **options: Any,
) -> dict[str, DryRun]: ...
def suite(
    *,
    out: AnyPath | None = None,
    tracks: str | Sequence[str] = (),
    draft: bool = False,
    dry_run: bool = False,
    **options: Any,
) -> SuiteRun | dict[str, DryRun]:
    """Train and score on each track of a suite, and give each model's profile. The other arguments are `run`'s.

    `tracks` is some of the profile's tracks or abilities, or `"planning"` for that suite. A `draft` has an eighth of
    the budget and 32 episodes, and is never ranked. Called again, it does only what is unfinished, or whose code has
    changed. `dry_run` gives each track's settings in the place of a run.
    """
    chosen, names = _chosen([tracks] if isinstance(tracks, str) else list(tracks))
    config = _run_config(chosen, draft, options)
    configuration = _configuration(chosen, config)
    folder = Path(out or Path("runs", chosen.name, f"{config.preset}-{short_key(repr(configuration))}"))
    require(
        not is_suite(folder) or open_suite(folder).suite != SEQUENCES,
        f"{folder} holds the suite v1, which can no longer be run. It still opens. Choose another --out.",
    )
    if dry_run:
        checked = _checked_tracks(names, config, folder, try_models=False)
        return {name: DryRun.of(track.config, track.uses) for name, track in checked.items()}
    workers.preload(config)
    with claim(folder, configuration):
        _run_unfinished(_checked_tracks(names, config, folder, try_models=True), folder)
        return _published(open_suite(folder), config)


def _run_config(chosen: Suite, draft: bool, options: Mapping[str, Any]) -> RunConfig:
    defaults: dict[str, Any] = {"preset": chosen.preset, "is_for_profile": bool(chosen.abilities)}
    given = {name: value for name, value in options.items() if value is not None}
    if draft:
        require(chosen.abilities, "--draft is for the profile, and the planning suite has none. Leave it out.")
        require(given.get("preset") in (None, "draft", "smoke"), "--draft has a preset of its own. Drop --preset.")
        defaults["preset"] = "draft"
    config = RunConfig.of(chosen.name, **defaults | given)
    require(config.models, "Name a model: with --method, --tokenizer and --world-model, --model or --agent.")
    require(os.environ.get("WORLD_SIZE", "1") == "1", "suite doesn't run under torchrun. Start it as one process.")
    for key in config.settings:
        require(not key.startswith("world."), f"--set {key} would change a world, and a suite's are fixed. Drop it.")
    return config


def _chosen(given: list[str]) -> tuple[Suite, list[str]]:
    if not given or (len(given) == 1 and given[0] in SUITES):
        chosen = SUITES[given[0]] if given else PROFILE
        return chosen, list(chosen.scales)
    require(SEQUENCES.name not in given, "The suite v1 can no longer be run. Leave out --tracks, for the profile.")
    abilities = {ability.name.lower(): track for track, ability in PROFILE.abilities.items()}
    tracks = [abilities.get(name, name) for name in given]
    homes = {track: candidate for candidate in SUITES.values() for track in candidate.scales}
    for track in tracks:
        if track not in homes:
            raise unknown("track of a suite:", track, [*homes, *abilities, *SUITES])
    chosen = homes[tracks[0]]
    require(all(homes[track] is chosen for track in tracks), "These tracks are of two suites. Run one at a time.")
    return chosen, [track for track in chosen.scales if track in tracks]


def _configuration(chosen: Suite, config: RunConfig) -> dict[str, Any]:
    """Without the tracks, so that a later call can add the others."""
    models = {role: list(map(name_of, given)) for role in MODEL_ROLES if (given := getattr(config, role))}
    deciding = {name: getattr(config, name) for name in DECIDING}
    return {"suite": chosen.name, "version": chosen.version, "seeds": config.seeds or [0], **models, **deciding}


def _on_track(name: str, config: RunConfig, folder: Path) -> RunConfig:
    """With a draft's episodes, and without the metrics that only the other tracks have a use for."""
    config = config.but(track=name, out=folder / name)
    if config.preset == "draft" and config.episodes is None:
        # On val, only 5 of 32 episodes have the unseen period, which is too few for an interval.
        is_sparse = name == "blinking_ball_periods" and config.split == "val"
        config = config.but(episodes=2 * DRAFT_EPISODES if is_sparse else DRAFT_EPISODES)
    track = track_named(name)
    if config.metric and isinstance(track, ForecastTrack) and (reason := track.event_metric.left_out.get("mse")):
        note(f"{name}: --metric is left out, like every metric of pixels. {reason}")
        return config.but(metric=[])
    return config


def _checked_tracks(names: Sequence[str], config: RunConfig, folder: Path, try_models: bool) -> dict[str, CheckedTrack]:
    """A setting must be read on some track, and is left out on the others."""
    checked = {name: _checked(_on_track(name, config, folder), try_models) for name in names}
    recipes.require_read(config.settings, [use for track in checked.values() for use in track.uses])
    return {name: replace(track, config=_without_unread(track.config, track.uses)) for name, track in checked.items()}


def _checked(config: RunConfig, try_models: bool) -> CheckedTrack:
    from jepagym.benchmarks.runner import open_task  # only now, so that the workers import torch meanwhile

    try:
        task = open_task(config)
        require(any(model.kind != "reference" for model in task.models), "Name a model, and not only a reference row.")
        if try_models:
            task.check()
        return CheckedTrack(config, task.uses(), code_key(task) if try_models else None)
    except InputError as error:
        raise InputError(f"On {config.track}: {error}") from error


def _without_unread(config: RunConfig, uses: list[Use]) -> RunConfig:
    unread = recipes.unread(config.settings, uses)
    return config.but(settings={key: value for key, value in config.settings.items() if key not in unread})


def _run_unfinished(tracks: Mapping[str, CheckedTrack], folder: Path) -> None:
    from jepagym.benchmarks.shared_pool import run_tracks

    unfinished = {}
    for name, track in tracks.items():
        if is_finished(folder / name, track.code_key):
            note(f"{name}: already scored")
        else:
            unfinished[name] = track.config
    if not unfinished:
        return
    for finished in run_tracks(unfinished):
        name = finished.results.track
        mark_finished(finished.folder, tracks[name].code_key)
        for entry in finished.results.entries:
            if entry.kind != "reference" and (reason := over_budget({name: entry})):
                note(f"Warning: {entry.name} will not be ranked: {reason}.")
        note(f"{name}: scored")


def _published(opened: SuiteRun, config: RunConfig) -> SuiteRun:
    from jepagym.benchmarks.reports.profile import profile_markdown, profile_page  # here, since Matplotlib is slow

    is_official = config.split == "test" and not config.episodes and not config.horizon
    rows = list(folder_rows(opened, is_official))
    titles = {track: track_named(track).title for track in opened.suite.scales}
    tables = [suite_table(rows[0].suite, rows, titles)]
    profiles = []
    if opened.suite.abilities:
        leaders = board_leaders()
        profiles = [profile_of(row, leaders) for row in rows]
        files.write(opened.folder / PAGE, profile_page(profiles, tables[0]))
    else:
        tables.append(_before_rescaling(rows))
    files.write(opened.folder / MARKDOWN, "\n".join([*map(profile_markdown, profiles), *map(Table.markdown, tables)]))
    files.write(opened.folder / SCORES, json.dumps(_scores(rows, profiles), indent=1))
    return replace(opened, rows=rows, tables=tables, profiles=profiles)


def _scores(rows: Sequence[SuiteRow], profiles: Sequence[Profile]) -> dict[str, Any]:
    models: dict[str, dict[str, Any]] = {
        row.name: {
            "score": row.score.total and row.score.total.model_dump(),
            "tracks": {track: score.model_dump() for track, score in row.score.tracks.items()},
            "values": {track: value.model_dump() for track, value in row.score.values.items()},
            "flops": row.flops,
            "unranked": row.unranked,
        }
        for row in rows
    }
    for profile in profiles:
        row = profile.row
        models[row.name] |= {
            "provisional": row.is_provisional,
            "passes": {bar.track: bar.passes for bar in profile.bars},
            "sentences": row.score.sentences,
            "untrained": {track: entry.untrained for track, entry in row.entries.items()},
        }
    scored = rows[0].suite
    scales = {track: scale.model_dump() for track, scale in scored.scales.items()}
    header = {"format_version": FORMAT_VERSION, "suite": scored.name, "version": scored.version}
    return header | {"scales": scales, "models": models}


def _before_rescaling(rows: list[SuiteRow]) -> Table:
    """Here a model below the floor can still be told from another."""
    scales = {track: rows[0].suite.scales[track] for track in rows[0].entries}
    lines = [
        [Cell(row.name), *(figure_cell(row.score.values.get(track), interval=True) for track in scales)] for row in rows
    ]
    for name in ("floor", "oracle"):
        values = [getattr(scale, name) for scale in scales.values()]
        lines.append([Cell(name), *(Cell(f"{value:.4f}", value) for value in values)])
    return Table(
        "Each track's metric, before rescaling", ["model", *(name.replace("_", " ") for name in scales)], lines
    )
