"""Checked submissions, grouped into boards and put in order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from jepagym.leaderboards.published import PUBLISHED
from jepagym.leaderboards.submission import Submission
from jepagym.leaderboards.tables import BUDGET_COLUMNS, Cell, Table, budget_cells, count_cell, headline_columns


@dataclass(frozen=True)
class Standing:
    """A submission that has passed `verify`."""

    submission: Submission
    recomputed: Sequence[str]  # the metrics that were; the others are as reported
    score: float | None  # the ranked figure; None on a track that has no ranks
    unranked: str | None = None  # why not
    curve: Sequence[float] = ()  # event accuracy at each step
    reference: bool = False  # one of our own rows of rules without learning


@dataclass(frozen=True)
class Board:
    track: str
    standings: Sequence[Standing]
    published: Sequence[Table] = field(default_factory=list)

    def groups(self) -> list[list[Standing]]:
        """The standings that may be compared, best first: one group for each set of test data."""

        def order(standing: Standing) -> tuple[str, float, str]:
            return standing.submission.fingerprint, -(standing.score or 0), standing.submission.name

        ranked = sorted((standing for standing in self.standings if standing.unranked is None), key=order)
        return [list(group) for _, group in groupby(ranked, lambda standing: standing.submission.fingerprint)]

    def tables(self) -> list[Table]:
        rows = [[Cell(each.submission.name), Cell(each.unranked)] for each in self.standings if each.unranked]
        unranked = [Table(f"{self.track}: not ranked", ["name", "why"], rows)] if rows else []
        return [*map(self._table, self.groups()), *unranked]

    def _table(self, group: list[Standing]) -> Table:
        first = group[0].submission
        columns = headline_columns([standing.submission.entry for standing in group], first.horizon)
        rows = []
        for standing in group:
            entry = standing.submission.entry
            figures = [column.cell(entry) for column in columns]
            budget = [count_cell(len(entry.seeds)), *budget_cells(entry)]
            rows.append([_rank_cell(standing, group), Cell(standing.submission.name), *figures, *budget])
        recomputed = {name for standing in group for name in standing.recomputed}
        headers = [str(column) + "†" * (column.metric not in recomputed) for column in columns]
        images = ", ".join(f"{count:,} {split}" for split, count in (first.images or {}).items())
        return Table(
            f"{self.track} ({images + ' images, ' if images else ''}test set {first.fingerprint})",
            ["rank", "name", *headers, "seeds", *BUDGET_COLUMNS],
            rows,
            ["† and the budget: as reported. The other figures are recomputed from each file's evidence."],
        )


def rank(standing: Standing, group: Sequence[Standing]) -> int | None:
    """Equal figures share a rank. Reference rows take none."""
    if standing.reference or standing.score is None:
        return None
    rivals = [round(other.score or 0, 12) for other in group if not other.reference]
    return 1 + sum(rival > round(standing.score, 12) for rival in rivals)


def boards(standings: Sequence[Standing]) -> list[Board]:
    tracks = sorted({standing.submission.track for standing in standings})
    return [
        Board(track, [each for each in standings if each.submission.track == track], PUBLISHED.get(track, []))
        for track in tracks
    ]


def _rank_cell(standing: Standing, group: Sequence[Standing]) -> Cell:
    return Cell("ref") if standing.reference else count_cell(rank(standing, group))
