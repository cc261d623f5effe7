"""`jepagym leaderboard`."""

from dataclasses import dataclass, replace
from pathlib import Path

import jepagym.leaderboards
from jepagym.benchmarks.commands.verify import verify
from jepagym.benchmarks.run_folder import AnyPath
from jepagym.core import files
from jepagym.core.errors import InputError, require
from jepagym.core.files import is_litter
from jepagym.leaderboards.ranking import Board, Standing, boards
from jepagym.leaderboards.site import pages
from jepagym.leaderboards.tables import Table

OUR_RESULTS = Path(jepagym.leaderboards.__file__).parent / "results"


@dataclass(frozen=True)
class Leaderboard:
    boards: list[Board]
    refused: dict[Path, str]  # why each of these files is on no board

    @property
    def tables(self) -> list[Table]:
        return [table for board in self.boards for table in (*board.tables(), *board.published)]


def leaderboard(*sources: AnyPath, html: AnyPath | None = None, markdown: AnyPath | None = None) -> Leaderboard:
    """Verify and rank submissions, given as files or folders, among our own results for the same tracks.

    A bad file is set aside in `refused`, and the others still rank. With no sources, all our results are shown.
    """
    named = list(dict.fromkeys(path.resolve() for source in sources for path in _submissions(Path(source))))
    standings: dict[Path, Standing] = {}
    refused = {}
    for path in named:
        try:
            standings[path] = verify(path)
        except InputError as error:
            refused[path] = str(error)
    require(standings or not sources, "\n".join(refused.values()) or "No .json file was found there. Check the path.")

    tracks = {standing.submission.track for standing in standings.values()}
    for path in (path.resolve() for path in _submissions(OUR_RESULTS) if not sources or path.parent.name in tracks):
        ours = standings.get(path) or verify(path)
        standings[path] = replace(ours, reference=ours.submission.entry.kind == "reference")
    # A copy of a file counts once. Ours come last, and so keep their mark as reference rows.
    unique = {standing.submission.model_dump_json(): standing for standing in standings.values()}
    result = Leaderboard(boards(list(unique.values())), refused)

    if html is not None:
        for name, page in pages(result.boards).items():
            files.write(Path(html, name), page)
    if markdown is not None:
        files.write(Path(markdown), "\n".join(["# jepagym leaderboards\n", *map(Table.markdown, result.tables)]))
    return result


def _submissions(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    paths = (path for path in sorted(source.rglob("*")) if path.suffix.lower() == ".json" and path.is_file())
    return [path for path in paths if not any(is_litter(Path(part)) for part in path.relative_to(source).parts)]
