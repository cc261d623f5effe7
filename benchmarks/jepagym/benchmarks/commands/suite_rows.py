"""A model's row in a suite, from its results on each track. A suite's folder and its submission give the same one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from jepagym.benchmarks.catalogue import track_named
from jepagym.benchmarks.commands.repeat import recipe_of
from jepagym.benchmarks.metrics.suite_score import counted_metric, suite_score
from jepagym.benchmarks.store.readouts import RunReadouts, read_readouts
from jepagym.benchmarks.store.run_folder import Run
from jepagym.benchmarks.store.suite_folder import SuiteRun
from jepagym.benchmarks.tasks.forecast.abilities import AbilityEvidence
from jepagym.benchmarks.tasks.forecast.track import ForecastTrack
from jepagym.leaderboards.glossary import NO_FLOORS
from jepagym.leaderboards.ranking import Items, VerifiedSubmission, unfair
from jepagym.leaderboards.schema import Conditions, Entry
from jepagym.leaderboards.submission import Submission
from jepagym.leaderboards.suite_board import SuiteRow
from jepagym.leaderboards.suites import DECIMALS, Scale, Suite, why_unranked

UNRANKED_PRESETS = {"smoke": "a smoke run", "draft": "a draft"}


@dataclass(frozen=True)
class TrackResult:
    """One model's result on one of a suite's tracks."""

    suite: Suite
    conditions: Conditions
    entry: Entry
    readouts: RunReadouts

    @cached_property
    def ability(self) -> AbilityEvidence:
        conditions = self.conditions
        track = _forecast_track(conditions.track)
        evidence = self.readouts.entries[self.entry.name].evidence
        assert evidence is not None
        eval_set = track.eval_set(conditions.split, conditions.episodes, conditions.horizon)
        return AbilityEvidence(self.suite.abilities[track.name], eval_set, evidence)

    @property
    def items(self) -> Items:
        """The values that the suite counts."""
        if self.suite.abilities:
            return self.ability.items
        ranked = str(self.conditions.ranked)
        return Items({ranked: self.readouts.entries[self.entry.name].summaries[ranked]}, self.readouts.clusters)


def folder_rows(opened: SuiteRun, is_official: bool) -> Iterator[SuiteRow]:
    suite = with_own_scales(opened.suite, opened.runs)
    by_model: dict[str, dict[str, TrackResult]] = {}
    for track, run in opened.runs.items():
        readouts = read_readouts(run)
        for model, entry in suite.models(run.results.entries).items():
            if entry.kind != "reference":
                by_model.setdefault(model, {})[track] = TrackResult(suite, run.results, entry, readouts)
    presets = [run.results.preset for run in opened.runs.values()]
    for model, results in by_model.items():
        yield _row(model, suite, results, _why_unofficial(suite, presets, is_official))


def submitted_row(suite: Suite, submissions: Sequence[VerifiedSubmission], has_own_scales: bool) -> SuiteRow:
    """From one model's checked submission on each track."""
    parts = [verified.submission for verified in submissions]
    results = {
        part.track: TrackResult(suite, part, part.entry, RunReadouts.of(verified, part.entry.name))
        for part, verified in zip(parts, submissions, strict=True)
    }
    is_official = not has_own_scales and all(map(_is_official, parts))
    reason = _why_unofficial(suite, [part.preset for part in parts], is_official)
    if suite.abilities and len({recipe_of(part.command) for part in parts}) > 1:
        reason = reason or "its settings differ between the tracks, and a profile has one recipe"
    for part, verified in zip(parts, submissions, strict=True):
        if verified.unranked not in (None, unfair(part.entry, part.track)):  # such as a missing metric
            reason = reason or f"{verified.unranked} ({part.track})"
    return _row(parts[0].name, suite, results, reason)


def with_own_scales(suite: Suite, runs: Mapping[str, Run]) -> Suite:
    """On another test than the official one, a profile is read against the reference rows on its own episodes."""
    if not suite.abilities:
        return suite
    others = {name: run for name, run in runs.items() if not _forecast_track(name).is_official(run.results)}
    return suite.on({name: measured_scale(suite, run) for name, run in others.items()})


def measured_scale(suite: Suite, run: Run) -> Scale:
    official = suite.scales[run.results.track]
    readouts = read_readouts(run)
    values = {}
    for entry in run.results.entries:
        if entry.kind == "reference":
            metric = counted_metric(TrackResult(suite, run.results, entry, readouts).items)
            values[entry.name] = round(metric.mean or 0.0, DECIMALS)
    floor = values[official.rule] if official.rule else 0.0
    oracle = values.get("oracle", 1.0)  # the maze has no such row, and its true frames are always right
    if oracle <= floor:  # a test of a few steps may not tell them apart
        return official
    best = max((name for name in values if name not in NO_FLOORS), key=values.__getitem__)
    return Scale(rule=official.rule, floor=floor, oracle=oracle, mark_rule=best, mark=values[best])


def _forecast_track(name: str) -> ForecastTrack:
    track = track_named(name)
    assert isinstance(track, ForecastTrack)
    return track


def _is_official(submission: Submission) -> bool:
    return submission.split == "test" and not track_named(submission.track).why_unofficial(submission)


def _why_unofficial(suite: Suite, presets: Sequence[str | None], is_official: bool) -> str | None:
    for preset, name in UNRANKED_PRESETS.items():
        if preset in presets:
            return f"it is {name}"
    if not is_official:
        return "it was not scored on the official test"
    others = [preset for preset in presets if preset not in (None, suite.preset)]  # files have none
    if suite.abilities and others:
        return f"it ran under the preset {others[0]}, which differs between the tracks, and not under {suite.preset}"
    return None


def _row(name: str, suite: Suite, results: Mapping[str, TrackResult], reason: str | None) -> SuiteRow:
    entries = {track: result.entry for track, result in results.items()}
    score = suite_score(suite, {track: result.items for track, result in results.items()})
    if suite.abilities:
        sentences = {}
        for track, scaled in score.tracks.items():
            passes = suite.scales[track].is_passed_by(score.values[track])
            sentences[track] = results[track].ability.sentence(scaled.mean or 0, passes)
        score = replace(score, sentences=sentences)
    reasons = filter(None, [reason, *why_unranked(suite, entries)])
    return SuiteRow(name, suite, score, entries, "; ".join(reasons) or None)
