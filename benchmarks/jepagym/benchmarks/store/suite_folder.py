"""A suite's folder: its configuration, its scores, and a run's folder for each track."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jepagym.benchmarks.store.run_folder import CONFIG, RESULTS, AnyPath, Run, open_run, read_config
from jepagym.leaderboards.profile import Profile
from jepagym.leaderboards.suite_board import SuiteRow
from jepagym.leaderboards.suites import Suite, suite_named
from jepagym.leaderboards.tables import Table

SCORES = "suite.json"
MARKDOWN = "suite.md"
PAGE = "profile.html"


@dataclass(frozen=True)
class SuiteRun:
    """It can stand wherever the path of a suite's folder is wanted."""

    folder: Path
    suite: Suite
    runs: Mapping[str, Run]  # of the tracks that have finished
    rows: Sequence[SuiteRow] = ()
    tables: Sequence[Table] = field(default=(), repr=False)
    profiles: Sequence[Profile] = field(default=(), repr=False)  # one for each row, if the suite has abilities

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_markdown_(self) -> str | None:
        """For a notebook."""
        return self.tables[0].markdown() if self.tables else None


def is_suite(folder: AnyPath) -> bool:
    return Path(folder, CONFIG).is_file() and "suite" in read_config(Path(folder))


def open_suite(folder: AnyPath) -> SuiteRun:
    if isinstance(folder, SuiteRun):
        return folder
    path = Path(folder)
    config = read_config(path)
    suite = suite_named(config["suite"], config["version"])
    finished = [track for track in suite.scales if (path / track / RESULTS).is_file()]
    return SuiteRun(path, suite, {track: open_run(path / track) for track in finished})
