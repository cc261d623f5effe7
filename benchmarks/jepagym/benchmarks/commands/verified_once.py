"""The board verifies each content once, and keeps what it found. The command `verify` never relies on that."""

from pathlib import Path

from jepagym.benchmarks.catalogue import REGISTERED, track_named
from jepagym.benchmarks.commands.verify import check_file
from jepagym.benchmarks.store.results import read_submission
from jepagym.core.cache import cached
from jepagym.leaderboards.ranking import VerifiedSubmission
from jepagym.leaderboards.strict_json import Strict, checksum
from jepagym.leaderboards.submission import Submission
from jepagym.leaderboards.suite_board import SuiteRow, VerifiedSuite
from jepagym.leaderboards.suites import SuiteScore, SuiteSubmission, suite_named


class Findings(Strict):
    """The fields of a VerifiedSubmission that take time to find."""

    recomputed: list[str]
    score: float | None
    unranked: str | None
    curve: list[float]
    data_note: str


class Record(Strict):
    tracks: list[Findings]
    suite_score: SuiteScore | None = None
    suite_unranked: str | None = None


def verified_once(path: Path) -> VerifiedSubmission | VerifiedSuite:
    """As `verify`, without the values of each test item. A file that fails is checked again each time."""
    submission = read_submission(path)
    if REGISTERED:  # whose code the key doesn't see
        return check_file(submission, path)

    def verify_now() -> bytes:
        return _record(check_file(submission, path)).model_dump_json().encode()

    return _restored(submission, Record.model_validate_json(cached("verified", checksum(submission), verify_now)))


def _record(verified: VerifiedSubmission | VerifiedSuite) -> Record:
    if isinstance(verified, VerifiedSubmission):
        return Record(tracks=[_findings(verified)])
    row = verified.row
    tracks = list(map(_findings, verified.tracks))
    return Record(tracks=tracks, suite_score=row.score, suite_unranked=row.unranked)


def _findings(verified: VerifiedSubmission) -> Findings:
    return Findings.model_validate(verified, from_attributes=True, strict=False)


def _restored(submission: Submission | SuiteSubmission, record: Record) -> VerifiedSubmission | VerifiedSuite:
    parts = submission.tracks if isinstance(submission, SuiteSubmission) else [submission]
    tracks = [
        VerifiedSubmission(part, track_named(part.track).words, **dict(findings))
        for part, findings in zip(parts, record.tracks, strict=True)
    ]
    if isinstance(submission, Submission):
        return tracks[0]
    assert record.suite_score is not None
    suite = suite_named(submission.suite, submission.version)
    entries = {part.track: part.entry for part in parts}
    scored = suite.on(submission.scales)
    row = SuiteRow(parts[0].name, scored, record.suite_score, entries, record.suite_unranked)
    return VerifiedSuite(submission, suite, row, tracks)
