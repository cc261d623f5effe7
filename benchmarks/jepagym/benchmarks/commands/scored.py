"""What `compare`, `table` and the data frames take: runs, suites, sweeps, submissions, and our own rows by name."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from jepagym.benchmarks.catalogue import track_names
from jepagym.benchmarks.commands import leaderboard
from jepagym.benchmarks.commands.suite_rows import with_own_scales
from jepagym.benchmarks.commands.verify import check, verify
from jepagym.benchmarks.store.readouts import RunReadouts, read_readouts
from jepagym.benchmarks.store.results import read_submission
from jepagym.benchmarks.store.run_folder import RESULTS, AnyPath, Run, open_run
from jepagym.benchmarks.store.suite_folder import is_suite, open_suite
from jepagym.benchmarks.store.sweep_folder import FAILURES, JOBS, is_sweep, point_name, read_sweep
from jepagym.core.console import note
from jepagym.core.errors import require, unknown
from jepagym.leaderboards.ranking import VerifiedSubmission
from jepagym.leaderboards.schema import Conditions, Results
from jepagym.leaderboards.suite_board import VerifiedSuite
from jepagym.leaderboards.suites import Suite, SuiteSubmission


@dataclass(frozen=True)
class Scored:
    """One run, or one submission."""

    label: str  # where it is from
    results: Results
    source: Run | VerifiedSubmission
    varied: Mapping[str, Any] = field(default_factory=dict)  # for a sweep's job, its point of the grid
    suite: Suite | None = None  # of which it is a part, with the scales of its test
    whole: str = ""  # that suite's folder or file

    @cached_property
    def readouts(self) -> RunReadouts:
        if isinstance(self.source, Run):
            return read_readouts(self.source)
        return RunReadouts.of(self.source, self.results.entries[0].name)


def open_scored(givens: Sequence[AnyPath]) -> list[Scored]:
    return [scored for _, on_tracks in open_each(givens) for scored in on_tracks]


def open_each(givens: Sequence[AnyPath]) -> list[tuple[str, list[Scored]]]:
    """For each one given, and each job of a sweep, its label and its results on every track that it has.

    A name that is no path is one of our rows: `TRACK/NAME`, or `NAME` on the tracks of the others.
    """
    require(givens, "Name a run, a suite or a submission.")
    opened = {place: _sources(given, len(givens) > 1) for place, given in enumerate(givens) if not _is_name(given)}
    tracks = [scored.results.track for sources in opened.values() for _, on_tracks in sources for scored in on_tracks]
    tracks += [track for given in givens if _is_name(given) and (track := _split(given)[0])]
    for place, given in enumerate(givens):
        if place not in opened:
            opened[place] = [(os.fspath(given), _ours(given, list(dict.fromkeys(tracks))))]
    sources = [source for place in sorted(opened) for source in opened[place]]
    scored = [one for _, on_tracks in sources for one in on_tracks]
    keys = {(_home(one), one.results.track, one.results.entries[0].name) for one in scored}
    require(len(keys) == len(scored), "A run is named twice. Name each once, and give each model an --out of its own.")
    return sources


def _home(scored: Scored) -> Path:
    return Path(scored.source.folder if isinstance(scored.source, Run) else scored.label).resolve()


def _sources(given: AnyPath, with_folder: bool) -> list[tuple[str, list[Scored]]]:
    """A sweep's job is labelled by what was varied, and by the sweep's folder if that might not be enough."""
    folder = Path(given)
    if not is_sweep(folder):
        return [(os.fspath(given), list(_from_path(given)))]
    sources = []
    for listed in read_sweep(folder).jobs:
        label = f"{folder}: {point_name(listed.values)}" if with_folder else point_name(listed.values)
        job = folder / JOBS / listed.job
        if (folder / FAILURES / f"{listed.job}.txt").exists() or not (job / RESULTS).exists():
            note(f"The job {label} did not finish, and is left out.")
        else:
            run = open_run(job)
            sources.append((label, [Scored(label, run.results, run, listed.values)]))
    require(sources, f"No job of the sweep {folder} has finished. Give its command again.")
    return sources


def _is_name(given: AnyPath) -> bool:
    if not isinstance(given, str) or Path(given).exists() or given.lower().endswith(".json"):
        return False
    return "/" not in _split(given)[1]


def _split(given: AnyPath) -> tuple[str | None, str]:
    track, _, name = os.fspath(given).partition("/")
    return (track, name) if name and track in track_names() else (None, os.fspath(given))


def _from_path(given: AnyPath) -> Iterator[Scored]:
    if Path(given).suffix.lower() == ".json" and not Path(given).is_dir():
        verified = verify(given)
        for part in verified.tracks if isinstance(verified, VerifiedSuite) else [verified]:
            suite = verified.row.suite if isinstance(verified, VerifiedSuite) else None
            yield replace(_of_verified(os.fspath(given), part), suite=suite, whole=os.fspath(given))
    elif is_suite(given):
        opened = open_suite(given)
        runs = {track: open_run(run) for track, run in opened.runs.items()}
        suite = with_own_scales(opened.suite, runs)
        for run in runs.values():
            yield Scored(str(run.folder), run.results, run, suite=suite, whole=os.fspath(given))
    else:
        run = open_run(given)
        yield Scored(str(run.folder), run.results, run)


def _ours(given: AnyPath, tracks: Sequence[str]) -> list[Scored]:
    track, name = _split(given)
    require(track or tracks, f"{name} has no results.json. Name a finished run, or one of our rows as TRACK/NAME.")
    wanted = [track] if track else tracks
    found: list[Scored] = []
    names = []
    folders = leaderboard.folders_with(wanted)
    for path in (path for folder in folders for path in sorted((leaderboard.OUR_RESULTS / folder).glob("*.json"))):
        whole = read_submission(path)
        for submission in whole.tracks if isinstance(whole, SuiteSubmission) else [whole]:
            if submission.track in wanted:
                names.append(submission.name)
                is_found = any(scored.results.track == submission.track for scored in found)
                if submission.name == name and not is_found:
                    found.append(_of_verified("jepagym's leaderboard", check(submission)))
    if not found:
        raise unknown(f"folder with a results.json, or row of ours on {', '.join(wanted)}:", name, sorted(set(names)))
    return found


def _of_verified(label: str, verified: VerifiedSubmission) -> Scored:
    submission = verified.submission
    conditions = {name: getattr(submission, name) for name in Conditions.model_fields}
    entry = submission.entry.model_copy(update={"name": submission.name})
    return Scored(label, Results(**conditions, preset=submission.preset, entries=[entry]), verified)
