"""The ranking of a suite."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import mean

from jepagym.leaderboards.ranking import VerifiedSubmission
from jepagym.leaderboards.schema import Entry, Estimate
from jepagym.leaderboards.strict_json import checksum
from jepagym.leaderboards.suites import FEWEST_SEEDS, Suite, SuiteScore, SuiteSubmission, tuned_setting
from jepagym.leaderboards.tables import MISSING, Cell, Table, count_cell, figure_cell, teraflops_cell

SIMPLE_RULES = "simple_rules"


@dataclass(frozen=True)
class SuiteRow:
    """One model's score, with its entry on each track that it has."""

    name: str
    suite: Suite  # with the scales of the test that it was scored on
    score: SuiteScore
    entries: Mapping[str, Entry]
    unranked: str | None = None  # why it can take no rank
    page: str = ""  # on the site
    pages: Mapping[str, str] = field(default_factory=dict)  # on the site, by track

    @property
    def is_provisional(self) -> bool:
        return bool(self.suite.abilities) and not self.unranked and self.seeds < FEWEST_SEEDS

    @property
    def is_ranked(self) -> bool:
        return not self.unranked and not self.is_provisional

    @property
    def total(self) -> float:
        return round(self.score.total.mean or 0, 12) if self.score.total else -1.0

    @property
    def seeds(self) -> int:
        return min(len(entry.seeds) for entry in self.entries.values())

    @property
    def flops(self) -> float | None:
        """Of training: the mean over the tracks."""
        known = [entry.flops for entry in self.entries.values() if entry.flops is not None]
        return mean(known) if len(known) == len(self.entries) else None

    @property
    def remarks(self) -> list[str]:
        entries = list(self.entries.values())
        remarks = []
        if not self.suite.abilities and tuned_setting(entries):  # a profile that is tuned has no rank
            remarks.append("tuned for each track")
        remarks += [f"samples at temperature {entry.temperature:g}" for entry in entries if entry.temperature]
        remarks += [f"pretrained {entry.pretraining}" for entry in entries if entry.pretraining]
        if self.suite.abilities and any(entry.kind not in ("method", "pipeline") for entry in entries):
            remarks.append("trained elsewhere, so not checked for built-in knowledge")
        if self.is_provisional:
            remarks.append(f"provisional: a rank needs {FEWEST_SEEDS} seeds, and it has {self.seeds}")
        if self.unranked:
            remarks.append(f"not ranked: {self.unranked}")
        return list(dict.fromkeys(remarks))


@dataclass(frozen=True)
class VerifiedSuite:
    """A submission to a suite that has passed `verify`."""

    submission: SuiteSubmission
    suite: Suite
    row: SuiteRow
    tracks: Sequence[VerifiedSubmission]

    @property
    def titles(self) -> dict[str, str]:
        return {verified.submission.track: verified.words.title for verified in self.tracks}

    @cached_property
    def checksum(self) -> str:
        return checksum(self.submission)

    @property
    def page(self) -> str:
        """Its path on the site, if it is a profile."""
        return f"profiles/{self.checksum}.html" if self.suite.abilities else ""


@dataclass(frozen=True)
class SuiteBoard:
    suite: Suite
    submissions: Sequence[VerifiedSuite]

    def table(self) -> Table:
        rows = []
        titles: dict[str, str] = {}
        for verified in self.submissions:
            pages = {part.submission.track: part.page for part in verified.tracks}
            rows.append(replace(verified.row, page=verified.page, pages=pages))
            titles |= verified.titles
        return suite_table(self.suite, rows, titles)


def in_order(rows: Iterable[SuiteRow]) -> list[SuiteRow]:
    return sorted(rows, key=lambda row: (row.unranked is not None, row.is_provisional, -row.total, row.name))


def suite_rank(row: SuiteRow, rows: Sequence[SuiteRow]) -> int | None:
    """Equal scores share a rank."""
    if not row.is_ranked:
        return None
    return 1 + sum(other.total > row.total for other in rows if other.is_ranked)


def suite_table(suite: Suite, rows: Sequence[SuiteRow], titles: Mapping[str, str]) -> Table:
    """`titles` are the tracks'. A profile's columns are named for its abilities."""
    lines = []
    for row in in_order(rows):
        tracks = [
            replace(figure_cell(row.score.tracks.get(track), "suite_score"), link=row.pages.get(track, ""))
            for track in suite.scales
        ]
        lines.append(
            [
                count_cell(suite_rank(row, rows)),
                Cell(row.name, link=row.page or tracks[0].link, detail="; ".join(row.remarks)),
                figure_cell(row.score.total, "suite_score", interval=True),
                *tracks,
                _seeds_cell(row),
                teraflops_cell(row.flops),
            ]
        )
    names = {track: ability.name for track, ability in suite.abilities.items()} or titles
    meanings = {names[track]: _track_meaning(suite, track) for track in suite.scales}
    notes = ["Each score runs from 0 to 1, which is the oracle. The suite's score is their mean."]
    if suite.abilities:
        marks = [scale.score(scale.mark) for scale in suite.scales.values()]
        scores = [figure_cell(Estimate(mean=score), "suite_score") for score in (mean(marks), *marks)]
        name = Cell(SIMPLE_RULES, detail="the best rule that learns nothing, for each ability")
        # Among the ranked rows, or while there are none, among the provisional ones.
        rivals = [row for row in rows if row.is_ranked] or [row for row in rows if row.is_provisional]
        place = sum(row.total > mean(marks) for row in rivals)
        lines.insert(place, [Cell("ref"), name, *scores, Cell(MISSING), Cell(MISSING)])
        notes.append(f"{SIMPLE_RULES} is {name.detail}.")
    notes += [f"{row.name}: {'; '.join(row.remarks)}." for row in in_order(rows) if row.remarks]
    columns = ["rank", "model", "suite score", *meanings, "seeds", "TFLOPs a track"]
    return Table(f"The {suite.name} suite, {suite.version}", columns, lines, notes, meanings)


def _track_meaning(suite: Suite, track: str) -> str:
    rule = suite.scales[track].rule
    question = f"{suite.abilities[track].question} " if suite.abilities else ""
    floor = f"the rule {rule} (0)" if rule else "0"
    return f"{question}The score on {track}, from {floor} to the oracle (1). It is never below 0. Higher is better."


def _seeds_cell(row: SuiteRow) -> Cell:
    most = max(len(entry.seeds) for entry in row.entries.values())
    return count_cell(most) if most == row.seeds else Cell(f"{row.seeds} to {most}", row.seeds)
