"""One model's profile: a bar for each ability, and its forms as text and as a table."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from jepagym.core.errors import printable
from jepagym.leaderboards.schema import Estimate
from jepagym.leaderboards.suite_board import SuiteRow
from jepagym.leaderboards.suites import Ability, Scale
from jepagym.leaderboards.tables import MISSING, Cell, Table, figure_cell, number

BAR_WIDTH = 30
TEXT_WIDTH = 100
SCALE = "Each score runs from 0, which is a model that predicts nothing, to 1, which is the oracle."
PASSING = "An ability passes when its whole 95% interval is above the best simple rule, which learns nothing."


@dataclass(frozen=True)
class Leader:
    """The best model on the board at one ability."""

    name: str
    score: float


@dataclass(frozen=True)
class Bar:
    track: str
    ability: Ability
    scale: Scale
    score: Estimate
    value: Estimate  # of the ability's metric, before rescaling
    sentence: str
    leader: Leader | None

    @property
    def length(self) -> float:
        return self.score.mean or 0.0

    @property
    def mark(self) -> float:
        return self.scale.score(self.scale.mark)

    @property
    def passes(self) -> bool | None:
        """None on episodes where a simple rule is perfect, since even the oracle would fail there."""
        return self.scale.is_passed_by(self.value) if self.scale.mark < self.scale.oracle else None

    @property
    def verdict(self) -> str:
        return {True: "pass", False: "fail", None: "n/a"}[self.passes]

    @property
    def score_text(self) -> str:
        return str(score_cell(self.score))

    @property
    def mark_text(self) -> str:
        return f"{number(self.mark, decimals=2)}, by {self.scale.mark_rule}"

    @property
    def leader_text(self) -> str:
        return f"{number(self.leader.score, decimals=2)}, by {self.leader.name}" if self.leader else MISSING


@dataclass(frozen=True)
class Profile:
    row: SuiteRow
    bars: Sequence[Bar]

    how_to_read = (SCALE, PASSING)

    @property
    def has_leaders(self) -> bool:
        return any(bar.leader for bar in self.bars)

    @property
    def summary(self) -> str:
        judged = [bar.passes for bar in self.bars if bar.passes is not None]
        passed = f"It passes {sum(judged)} of {len(judged)} abilities."
        total = self.row.score.total
        return f"{passed} Its suite score, which is the mean of the six, is {score_cell(total)}." if total else passed

    @property
    def remarks(self) -> list[str]:
        unjudged = [
            f"{bar.ability.name} has no verdict: on these episodes the simple rule {bar.scale.mark_rule} is perfect, "
            "so no model can beat it"
            for bar in self.bars
            if bar.passes is None
        ]
        return [f"{remark[0].upper()}{remark[1:]}." for remark in (*unjudged, *self.row.remarks)]

    def text(self) -> str:
        """For a terminal. It is ASCII, which every locale has."""
        key = "In a bar, | is the best simple rule" + (", and * the best model on the board." * self.has_leaders or ".")
        lines = [f"The profile of {printable(self.row.name)}", ""]
        for bar in self.bars:
            lines.append(f"{bar.ability.name:<16}{bar.verdict.upper():<6}[{_drawn(bar)}]  {bar.score_text}")
            lines += _wrapped(bar.sentence, indent=16)
        lines.append("")
        for paragraph in (self.summary, *self.remarks, *self.how_to_read, key):
            lines += _wrapped(paragraph)
        return "\n".join(lines)

    def table(self) -> Table:
        meanings = {
            "ability": "What is tested.",
            "verdict": PASSING,
            "on the scale": SCALE,
            "best simple rule": "On the same scale.",
            "best on the board": "On the same scale, and on the official test.",
            "value": "The ability's own metric, before it is put on the scale.",
            "measured as": "The metric, and the track.",
        }
        rows = [
            [
                Cell(bar.ability.name),
                Cell(bar.verdict),
                score_cell(bar.score),
                Cell(bar.mark_text),
                Cell(bar.leader_text),
                figure_cell(bar.value, interval=True),
                Cell(f"{bar.ability.metric} on {bar.track}"),
            ]
            for bar in self.bars
        ]
        return Table(f"The numbers of {self.row.name}", list(meanings), rows, meanings=meanings)


def profile_of(row: SuiteRow, leaders: Mapping[str, Leader]) -> Profile:
    suite = row.suite
    bars = [
        Bar(
            track,
            suite.abilities[track],
            suite.scales[track],
            score,
            row.score.values[track],
            row.score.sentences[track],
            leaders.get(track),
        )
        for track, score in row.score.tracks.items()
    ]
    return Profile(row, bars)


def leaders_of(models: Iterable[tuple[str, Mapping[str, Estimate]]]) -> dict[str, Leader]:
    """From each model's name and its scores by track."""
    leaders: dict[str, Leader] = {}
    for name, scores in models:
        for track, score in scores.items():
            if score.mean and (track not in leaders or score.mean > leaders[track].score):
                leaders[track] = Leader(name, score.mean)
    return leaders


def score_cell(score: Estimate) -> Cell:
    return figure_cell(score, "suite_score", interval=True)


def _drawn(bar: Bar) -> str:
    def place(score: float) -> int:
        return min(round(score * BAR_WIDTH), BAR_WIDTH - 1)

    marks = list(("#" * round(bar.length * BAR_WIDTH)).ljust(BAR_WIDTH, "."))
    if bar.leader:
        marks[place(bar.leader.score)] = "*"
    marks[place(bar.mark)] = "|"
    return "".join(marks)


def _wrapped(text: str, indent: int = 0) -> Iterator[str]:
    for line in textwrap.wrap(printable(text), TEXT_WIDTH - indent, break_on_hyphens=False):
        yield " " * indent + line
