"""Checked submissions, grouped into boards and put in order."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from jepagym.leaderboards.glossary import TrackWords
from jepagym.leaderboards.metrics import about, is_detail
from jepagym.leaderboards.provenance import helped
from jepagym.leaderboards.published import PUBLISHED
from jepagym.leaderboards.schema import Entry
from jepagym.leaderboards.strict_json import checksum
from jepagym.leaderboards.submission import Submission
from jepagym.leaderboards.tables import (
    BUDGET_COLUMNS,
    WINDOWS_NOTE,
    Cell,
    Column,
    Table,
    budget_cells,
    count_cell,
    headline_columns,
    number,
    teraflops_cell,
)

MOST_FIGURES = 7  # in a brief table, so that it fits a laptop's screen


@dataclass(frozen=True)
class Items:
    """Each metric's value on every test episode or image, from which intervals and paired differences come."""

    summaries: Mapping[str, NDArray[np.float64]]  # [seeds, items, 1 + steps]: the mean, then each reported step's
    clusters: NDArray[np.int64]
    steps: Sequence[int] = ()


@dataclass(frozen=True)
class VerifiedSubmission:
    """A submission that has passed `verify`."""

    submission: Submission
    words: TrackWords
    recomputed: Sequence[str]  # the metrics that were; the others are as reported
    score: float | None  # the ranked figure; None on a track that has no ranks
    unranked: str | None = None  # why not
    curve: Sequence[float] = ()  # the share of episodes that are right at each step
    reference: bool = False  # one of our own rows of rules without learning
    items: Items | None = field(default=None, compare=False, repr=False)
    data_note: str = ""  # what a reader of its figures must know of the data

    @cached_property
    def checksum(self) -> str:
        return checksum(self.submission)

    @property
    def page(self) -> str:
        """Its path on the site."""
        return f"entries/{self.checksum}.html"

    @property
    def merit(self) -> float:
        """The ranked figure, turned so that more is better."""
        sign = -1 if about(self.submission.ranked or "").better == "lower" else 1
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
    submissions: Sequence[VerifiedSubmission]
    published: Sequence[Table] = field(default_factory=list)

    @property
    def words(self) -> TrackWords:
        return self.submissions[0].words

    def groups(self) -> list[list[VerifiedSubmission]]:
        """The submissions that may be compared, best first: one group for each set of test data."""

        listed = [verified for verified in self.submissions if verified.is_listed]
        digests: dict[str, set[str]] = {}
        for submission in (verified.submission for verified in listed if verified.submission.digest):
            digests.setdefault(submission.fingerprint, set()).add(submission.digest or "")

        def data(verified: VerifiedSubmission) -> tuple[str, str]:
            """A file with no digest joins those of its fingerprint, if they all have the same."""
            fingerprint = verified.submission.fingerprint
            digest = verified.submission.digest
            return fingerprint, (digest or "") if len(digests.get(fingerprint, ())) > 1 else ""

        listed.sort(key=lambda verified: (data(verified), -verified.merit, verified.submission.name))
        return [list(group) for _, group in groupby(listed, data)]

    def tables(self) -> list[Table]:
        unranked = self.unranked_table()
        return [*map(group_table, self.groups()), *([unranked] if unranked else [])]

    def unranked_table(self) -> Table | None:
        rows = [
            [_name_cell(verified), Cell(verified.unranked or ""), _score_cell(verified)]
            for verified in self.submissions
            if not verified.is_listed
        ]
        return Table(f"{self.track}: not ranked", ["model", "why", "score"], rows) if rows else None


def group_table(group: Sequence[VerifiedSubmission], brief: bool = False) -> Table:
    """A brief one is for the site, which leaves the rest to each entry's page."""
    columns = _columns(group, brief)
    rows = []
    for verified, place in zip(group, ranks(group), strict=True):
        entry = verified.submission.entry
        rows.append(
            [
                Cell("ref") if verified.reference else count_cell(place),
                _name_cell(verified),
                *(column.cell(entry) for column in columns),
                count_cell(len(entry.seeds)),
                teraflops_cell(entry.flops),
                *([] if brief else budget_cells(entry)),
            ]
        )
    recomputed = {name for verified in group for name in verified.recomputed}
    headers = [str(column) + "†" * (column.metric not in recomputed) for column in columns]
    notes = ["Brackets are 95% intervals. † and the budget are as reported; the rest is recomputed from the evidence."]
    if any(column.over_windows for column in columns):
        notes.append(WINDOWS_NOTE)
    if any(verified.lacks_provenance for verified in group):
        notes.append("‡ has no record of its provenance, so what it was trained on is not checked.")
    if group[0].data_note and not brief:  # the site has it above the table
        notes.append(group[0].data_note)
    first = group[0].submission
    images = ", ".join(f"{count:,} {split}" for split, count in (first.images or {}).items())
    return Table(
        f"{first.track} ({images + ' images, ' if images else ''}test set {first.fingerprint})",
        ["rank", "model", *headers, "seeds", "TFLOPs", *(() if brief else BUDGET_COLUMNS)],
        rows,
        notes,
    )


def unfair(entry: Entry, track: str) -> str | None:
    """Why an entry can take no rank, however it was scored. Without provenance, only its kind and name can say."""
    if entry.kind == "reference":
        return "a reference row"
    if entry.provenance is not None:
        if reason := entry.provenance.unfair(track):
            return reason
    elif entry.name.startswith("true_factors+"):
        return "the model is handed the truth"
    elif entry.kind == "pipeline" and track.startswith("blinking_ball"):  # there was then no other decoder
        return helped(["palette", "scene"])
    return helped(["labels"]) if entry.uses_labels else None


def rank(verified: VerifiedSubmission, group: Sequence[VerifiedSubmission]) -> int | None:
    return ranks(group)[list(group).index(verified)]


def ranks(group: Sequence[VerifiedSubmission]) -> list[int | None]:
    """Equal figures share a rank. Reference rows take none."""
    merits = sorted(-verified.merit for verified in group if not verified.reference)
    return [
        None
        if verified.reference or verified.unranked or verified.score is None
        else 1 + bisect_left(merits, -verified.merit)
        for verified in group
    ]


def boards(submissions: Sequence[VerifiedSubmission], tracks: Sequence[str]) -> list[Board]:
    """In the order of `tracks`."""
    present = {verified.submission.track for verified in submissions}
    return [
        Board(
            track,
            [verified for verified in submissions if verified.submission.track == track],
            PUBLISHED.get(track, []),
        )
        for track in tracks
        if track in present
    ]


def _columns(group: Sequence[VerifiedSubmission], brief: bool) -> list[Column]:
    """No one file may change every row's columns, as by a null metric."""
    entries = [verified.submission.entry for verified in group]
    scored = [
        entry.model_copy(update={"metrics": {name: metric for name, metric in entry.metrics.items() if metric}})
        for entry in entries
    ]
    columns = headline_columns(scored, group[0].submission)
    if brief:
        columns = [*columns[:1], *(column for column in columns[1:] if not is_detail(column.metric))]
    columns = [column for column in columns if any(column.cell(entry).value is not None for entry in entries)]
    return columns[:MOST_FIGURES] if brief else columns


def _name_cell(verified: VerifiedSubmission) -> Cell:
    submission = verified.submission
    name = submission.name + (" ‡" if verified.lacks_provenance else "")
    authors = f"by {submission.authors}" if submission.authors not in (None, "jepagym") else ""
    return Cell(name, link=verified.page, detail="a reference" if verified.reference else authors)


def _score_cell(verified: VerifiedSubmission) -> Cell:
    return (
        Cell("-")
        if verified.score is None
        else Cell(number(verified.score, verified.submission.ranked or ""), verified.score)
    )
