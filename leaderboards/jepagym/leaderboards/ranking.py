"""Checked submissions, grouped into boards and put in order."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from jepagym.leaderboards.metrics import about
from jepagym.leaderboards.published import PUBLISHED
from jepagym.leaderboards.schema import Entry
from jepagym.leaderboards.submission import Submission
from jepagym.leaderboards.tables import BUDGET_COLUMNS, Cell, Table, budget_cells, count_cell, headline_columns, number


@dataclass(frozen=True)
class Items:
    """Each metric's value on every test episode or image, from which intervals and paired differences come."""

    summaries: Mapping[str, NDArray[np.float64]]  # [seeds, items, 1 + steps]: the mean, then each reported step's
    clusters: NDArray[np.int64]
    steps: Sequence[int] = ()


@dataclass(frozen=True)
class Standing:
    """A submission that has passed `verify`."""

    submission: Submission
    recomputed: Sequence[str]  # the metrics that were; the others are as reported
    score: float | None  # the ranked figure; None on a track that has no ranks
    unranked: str | None = None  # why not
    curve: Sequence[float] = ()  # the share of right events, or of legal moves, at each step
    reference: bool = False  # one of our own rows of rules without learning
    items: Items | None = field(default=None, compare=False, repr=False)
    classes: int | None = None  # among an image track's test labels

    @property
    def merit(self) -> float:
        """The ranked figure, turned so that more is better."""
        sign = -1 if self.recomputed and about(self.recomputed[0]).better == "lower" else 1
        return round(sign * (self.score or 0), 12)

    @property
    def is_listed(self) -> bool:
        """In the main table, with or without a rank."""
        return self.unranked is None or self.reference

    @property
    def lacks_provenance(self) -> bool:
        return self.submission.entry.provenance is None and not self.reference


@dataclass(frozen=True)
class Board:
    track: str
    standings: Sequence[Standing]
    published: Sequence[Table] = field(default_factory=list)

    def groups(self) -> list[list[Standing]]:
        """The standings that may be compared, best first: one group for each set of test data."""

        listed = [standing for standing in self.standings if standing.is_listed]
        digests: dict[str, set[str]] = {}
        for submission in (standing.submission for standing in listed if standing.submission.digest):
            digests.setdefault(submission.fingerprint, set()).add(submission.digest or "")

        def data(standing: Standing) -> tuple[str, str]:
            """A file with no digest joins those of its fingerprint, if they all have the same."""
            fingerprint, digest = standing.submission.fingerprint, standing.submission.digest
            return fingerprint, (digest or "") if len(digests.get(fingerprint, ())) > 1 else ""

        listed.sort(key=lambda standing: (data(standing), -standing.merit, standing.submission.name))
        return [list(group) for _, group in groupby(listed, data)]

    def tables(self) -> list[Table]:
        others = [each for each in self.standings if not each.is_listed]
        rows = [[Cell(each.submission.name), Cell(each.unranked or ""), _score_cell(each)] for each in others]
        unranked = [Table(f"{self.track}: not ranked", ["name", "why", "figure"], rows)] if rows else []
        return [*map(self._table, self.groups()), *unranked]

    def _table(self, group: list[Standing]) -> Table:
        first = group[0].submission
        columns = headline_columns([standing.submission.entry for standing in group], first.horizon)
        rows = []
        for standing, place in zip(group, ranks(group), strict=True):
            entry = standing.submission.entry
            figures = [column.cell(entry) for column in columns]
            mark = " ‡" if standing.lacks_provenance else ""
            budget = [count_cell(len(entry.seeds)), *budget_cells(entry)]
            rows.append(
                [
                    Cell("ref") if standing.reference else count_cell(place),
                    Cell(standing.submission.name + mark),
                    *figures,
                    *budget,
                ]
            )
        recomputed = {name for standing in group for name in standing.recomputed}
        headers = [str(column) + "†" * (column.metric not in recomputed) for column in columns]
        images = ", ".join(f"{count:,} {split}" for split, count in (first.images or {}).items())
        notes = ["† and the budget: as reported. The other figures are recomputed from each file's evidence."]
        if any(standing.lacks_provenance for standing in group):
            notes.append("‡ has no record of its provenance, so what it was trained on is not checked.")
        return Table(
            f"{self.track} ({images + ' images, ' if images else ''}test set {first.fingerprint})",
            ["rank", "name", *headers, "seeds", *BUDGET_COLUMNS],
            rows,
            notes,
        )


def unfair(entry: Entry, track: str) -> str | None:
    """Why an entry can take no rank, however it was scored. Without provenance, only its kind and name can say."""
    if entry.kind == "reference":
        return "a reference row"
    if entry.provenance is not None:
        return entry.provenance.unfair(track)
    return "the model is handed the truth" if entry.name.startswith("true_factors+") else None


def rank(standing: Standing, group: Sequence[Standing]) -> int | None:
    return ranks(group)[list(group).index(standing)]


def ranks(group: Sequence[Standing]) -> list[int | None]:
    """Equal figures share a rank. Reference rows take none."""
    merits = sorted(-each.merit for each in group if not each.reference)
    return [
        None if each.reference or each.unranked or each.score is None else 1 + bisect_left(merits, -each.merit)
        for each in group
    ]


def boards(standings: Sequence[Standing]) -> list[Board]:
    tracks = sorted({standing.submission.track for standing in standings})
    return [
        Board(track, [each for each in standings if each.submission.track == track], PUBLISHED.get(track, []))
        for track in tracks
    ]


def _score_cell(standing: Standing) -> Cell:
    return Cell("-") if standing.score is None else Cell(number(standing.score, standing.recomputed[0]), standing.score)
