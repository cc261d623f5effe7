"""Profiles side by side, as one table for a paper."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, stdev

from jepagym.benchmarks.commands.scored import Scored
from jepagym.benchmarks.commands.suite_rows import UNRANKED_PRESETS, TrackResult
from jepagym.benchmarks.commands.table_marks import LEFT_OUT, SPREADS, with_best
from jepagym.benchmarks.metrics.suite_score import suite_score
from jepagym.benchmarks.store.run_folder import require_same_test
from jepagym.leaderboards.profile import SCALE
from jepagym.leaderboards.schema import Entry, Estimate
from jepagym.leaderboards.suite_board import SIMPLE_RULES
from jepagym.leaderboards.suites import Suite, SuiteScore, why_unranked
from jepagym.leaderboards.tables import MISSING, Cell, Table, number

DECIMALS = 2
SHORT_NAMES = {"Generalisation": "Gen."}

Model = dict[str, tuple[Scored, Entry]]  # by track


def profile_table(scored: Sequence[Scored], spread: str, is_narrow: bool) -> Table:
    """A narrow one is for a paper's column, where only the caption has room for the intervals."""
    suite = _joint_suite(scored)
    tracks = [track for track in suite.scales if any(run.results.track == track for run in scored)]
    models = dict(_models(scored))
    scores = {name: _score(suite, model) for name, model in models.items()}
    columns = {suite.abilities[track].name: [score.tracks.get(track) for score in scores.values()] for track in tracks}
    marks = [suite.scales[track].score(suite.scales[track].mark) for track in tracks]
    if len(tracks) == len(suite.scales):
        columns["Mean"] = [score.total for score in scores.values()]
        marks.append(fmean(marks))

    faults = {name: _faults(suite, model) for name, model in models.items()}
    competes = [not reasons for reasons in faults.values()]
    shown_spread = "none" if is_narrow and spread == "interval" else spread
    cells = [with_best([_cell(score, shown_spread) for score in column], competes) for column in columns.values()]
    rows = [[Cell(name), *(column[place] for column in cells)] for place, name in enumerate(models)]
    rows.append([Cell(SIMPLE_RULES), *(_cell(Estimate(mean=mark), "none") for mark in marks)])

    seeds = sorted({len(entry.seeds) for model in models.values() for _, entry in model.values()})
    notes = [SCALE, f"{SIMPLE_RULES} is the best rule that learns nothing.", f"Seeds: {' or '.join(map(str, seeds))}."]
    notes += _spread_notes([score for column in columns.values() for score in column if score], spread, is_narrow)
    notes += [f"{name}{LEFT_OUT}{reasons[0]}." for name, reasons in faults.items() if reasons]
    presets = {run.results.preset for run in scored}
    notes += [
        f"It has {words}, which is not a result." for preset, words in UNRANKED_PRESETS.items() if preset in presets
    ]
    headings = [SHORT_NAMES.get(name, name) if is_narrow else name for name in columns]
    first = scored[0].results
    return Table(f"The profile, on {first.episodes} {first.split} episodes a track", ["model", *headings], rows, notes)


def _joint_suite(scored: Sequence[Scored]) -> Suite:
    """With each track's scale, which all that have the track must share."""
    scales = {}
    for track in {run.results.track for run in scored}:
        on_track = [run for run in scored if run.results.track == track]
        require_same_test([(run.label, run.results) for run in on_track])
        scales[track] = next(run.suite.scales[track] for run in on_track if run.suite)
    suite = scored[0].suite
    assert suite is not None
    return suite.on(scales)


def _models(scored: Sequence[Scored]) -> Iterator[tuple[str, Model]]:
    found: dict[tuple[str, str], Model] = {}
    for run in scored:
        for entry in run.results.entries:
            if entry.kind != "reference":
                found.setdefault((entry.name, run.whole), {})[run.results.track] = run, entry
    names = [name for name, _ in found]
    for (name, source), model in found.items():
        yield f"{name} ({source})" if names.count(name) > 1 else name, model


def _score(suite: Suite, model: Model) -> SuiteScore:
    results = {track: TrackResult(suite, run.results, entry, run.readouts) for track, (run, entry) in model.items()}
    return suite_score(suite, {track: result.items for track, result in results.items()})


def _faults(suite: Suite, model: Model) -> list[str]:
    """Among the tracks that it has, and without the remedies, which are no use to a paper's reader."""
    part = replace(suite, scales={track: suite.scales[track] for track in model})
    reasons = why_unranked(part, {track: entry for track, (_, entry) in model.items()})
    return [reason.partition(" (")[0] for reason in reasons]


def _cell(score: Estimate | None, spread: str) -> Cell:
    if score is None or score.mean is None:
        return Cell(MISSING)
    interval = ""
    if spread == "interval" and score.ci95:
        interval = f"[{score.ci95[0]:.{DECIMALS}f}, {score.ci95[1]:.{DECIMALS}f}]"
    elif spread == "sd" and len(score.per_seed or []) > 1:
        interval = f"± {stdev(score.per_seed or []):.{DECIMALS}f}"
    return Cell(number(score.mean, decimals=DECIMALS), score.mean, interval)


def _spread_notes(scores: Sequence[Estimate], spread: str, is_narrow: bool) -> list[str]:
    if spread != "interval" or not is_narrow:
        return [SPREADS[spread]] if SPREADS[spread] else []
    distances = [abs(bound - (score.mean or 0)) for score in scores for bound in score.ci95 or ()]
    if not distances:
        return []
    return [f"Each 95% interval lies within ±{math.ceil(100 * max(distances)) / 100:.2f} of its score."]
