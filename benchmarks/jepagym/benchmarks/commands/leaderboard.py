"""`jepagym leaderboard`."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import jepagym.leaderboards
from jepagym.benchmarks.catalogue import REGISTERED, track_named, track_names
from jepagym.benchmarks.commands.verified_once import verified_once
from jepagym.benchmarks.models.descriptions import descriptions
from jepagym.benchmarks.models.world_track import WorldTrack
from jepagym.benchmarks.reports import worlds
from jepagym.benchmarks.store.run_folder import AnyPath
from jepagym.core import files
from jepagym.core.cache import cached
from jepagym.core.errors import InputError, require
from jepagym.core.files import is_litter
from jepagym.leaderboards.ranking import Board, VerifiedSubmission, boards
from jepagym.leaderboards.site import pages
from jepagym.leaderboards.suite_board import SuiteBoard, VerifiedSuite
from jepagym.leaderboards.suites import PROFILE, READABLE_SUITES, SUITES
from jepagym.leaderboards.tables import Table

Checked = TypeVar("Checked", VerifiedSubmission, VerifiedSuite)

OUR_RESULTS = Path(jepagym.leaderboards.__file__).parent / "results"  # a folder for each track and each suite


@dataclass(frozen=True)
class Leaderboard:
    boards: list[Board]
    refused: dict[Path, str]  # why each of these files is on no board
    suites: list[SuiteBoard] = field(default_factory=list)

    @property
    def tables(self) -> list[Table]:
        by_track = [table for board in self.boards for table in (*board.tables(), *board.published)]
        return [*(suite.table() for suite in self.suites), *by_track]


def leaderboard(
    *sources: AnyPath, html: AnyPath | None = None, markdown: AnyPath | None = None, plot: AnyPath | None = None
) -> Leaderboard:
    """Verify and rank submissions, given as files or folders, among our own results for the same tracks and suites.

    A bad file is set aside in `refused`, and the others still rank. With no sources, all our results are shown.
    `plot` is a picture file for the profiles' suite scores against FLOPs.
    """
    named = list(dict.fromkeys(path.resolve() for source in sources for path in _submissions(Path(source))))
    checked: dict[Path, VerifiedSubmission | VerifiedSuite] = {}
    refused: dict[Path, str] = {}

    def check(path: Path) -> VerifiedSubmission | VerifiedSuite | None:
        try:
            return verified_once(path)
        except InputError as error:
            refused[path] = str(error)
        except Exception as error:  # anyone may have written the file, and it must cost the others nothing
            refused[path] = f"{path} can't be checked: {type(error).__name__}: {error}. Submit the run again."
        return None

    for path in named:
        if verified := check(path):
            checked[path] = verified
    require(checked or not sources, "\n".join(refused.values()) or "No .json file was found there. Check the path.")

    tracks = {part.submission.track for part in _by_track(checked)}
    suites = {verified.suite.name for verified in checked.values() if isinstance(verified, VerifiedSuite)}
    folders = folders_with(tracks)
    for path in (path.resolve() for path in _submissions(OUR_RESULTS) if not sources or path.parent.name in folders):
        ours = checked.pop(path, None) or check(path)
        if ours is None:
            continue
        is_rule = isinstance(ours, VerifiedSubmission) and ours.submission.entry.kind == "reference"
        checked[path] = replace(ours, reference=True) if isinstance(ours, VerifiedSubmission) and is_rule else ours
    result = Leaderboard(
        [
            board
            for board in boards(_each_once(_by_track(checked)), track_names())
            if not sources or board.track in tracks
        ],
        refused,
        [board for board in _suite_boards(checked) if not sources or board.suite.name in suites],
    )

    if plot is not None:
        _plot(result, Path(plot))
    if html is not None:
        with_manual = Path(html, "manual", "index.html").is_file()
        site = pages(result.boards, result.suites, dict(_pictures(result)), with_manual, descriptions())
        for name, page in site.items():
            _write_if_changed(Path(html, name), page.encode() if isinstance(page, str) else page)
    if markdown is not None:
        files.write(Path(markdown), "\n".join(["# jepagym leaderboards\n", *map(Table.markdown, result.tables)]))
    return result


def folders_with(tracks: Collection[str]) -> list[str]:
    """Those of our results that have rows on these tracks, the suites' first."""
    return [*(f"{name}_suite" for name, suite in READABLE_SUITES.items() if suite.scales.keys() & tracks), *tracks]


def _write_if_changed(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        files.write(path, content)


def _by_track(checked: dict[Path, VerifiedSubmission | VerifiedSuite]) -> Iterator[VerifiedSubmission]:
    for verified in checked.values():
        yield from verified.tracks if isinstance(verified, VerifiedSuite) else [verified]


def _each_once(submissions: Iterable[Checked]) -> list[Checked]:
    """A copy of a file counts once. Ours come last, and so keep their mark as reference rows."""
    return list({verified.checksum: verified for verified in submissions}.values())


def _suite_boards(checked: dict[Path, VerifiedSubmission | VerifiedSuite]) -> Iterator[SuiteBoard]:
    submissions = _each_once(verified for verified in checked.values() if isinstance(verified, VerifiedSuite))
    for suite in SUITES.values():
        of_suite = [verified for verified in submissions if verified.suite == suite]
        if of_suite or suite.abilities:  # which has its simple rules to show
            yield SuiteBoard(suite, of_suite)


def _pictures(result: Leaderboard) -> Iterator[tuple[str, bytes]]:
    yield "drift", cached("pictures", "drift", worlds.drift)
    for board in result.boards:
        track = track_named(board.track)
        if isinstance(track, WorldTrack):
            draw = partial(worlds.in_motion, track.world)
            yield board.track, draw() if track.name in REGISTERED else cached("pictures", track.name, draw)


def _plot(result: Leaderboard, path: Path) -> None:
    from jepagym.benchmarks.reports.suite_plot import score_against_flops  # here, since Matplotlib is slow to load

    rows = [verified.row for board in result.suites if board.suite == PROFILE for verified in board.submissions]
    require(rows, "--plot shows the profile suite, and none of these files is a submission to it. Leave it out.")
    score_against_flops(rows, path)


def _submissions(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    paths = (path for path in sorted(source.rglob("*")) if path.suffix.lower() == ".json" and path.is_file())
    return [path for path in paths if not any(is_litter(Path(part)) for part in path.relative_to(source).parts)]
