"""Episodes on disk. Each format is a module, and nothing else knows a file's layout."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jepagym.core.errors import require
from jepagym.core.files import is_litter
from jepagym.envs.formats import arrays, pngs
from jepagym.envs.formats.base import Format, StoredEpisode

FORMATS: dict[str, Format] = {"npz": arrays, "png": pngs}
MANIFEST = "manifest.json"
UNFINISHED = "unfinished.json"  # an export's manifest has this name until its last episode is written


def episode_stem(number: int) -> str:
    return f"episode_{number:05d}"


def list_episodes(folder: Path) -> list[StoredEpisode]:
    require(folder.is_dir(), f"{folder} is not a folder. Check the path.")
    require(
        not (folder / UNFINISHED).exists(),
        f"{folder} is an export that was stopped before its end. Give the same `jepagym export` again to finish it.",
    )
    paths = (path for path in sorted(folder.iterdir()) if not is_litter(path))
    return [episode for path in paths for each in FORMATS.values() for episode in each.episodes(path)]


def unread(folder: Path, episodes: Sequence[StoredEpisode]) -> Iterator[Path]:
    """Whatever is in the folder, and is no part of these episodes."""
    taken = {episode.path for episode in episodes}
    for path in sorted(folder.iterdir()):
        if path not in taken:
            yield path
        elif path.is_dir():
            yield from (part for part in sorted(path.iterdir()) if part.suffix.lower() != ".png")


def find_episodes(folder: Path) -> dict[int, StoredEpisode]:
    """The files named `episode_<number>`, by number."""
    found: dict[int, StoredEpisode] = {}
    for file in list_episodes(folder):
        if match := re.fullmatch(r"episode_([0-9]+)(\.np[yz])?", file.path.name, re.IGNORECASE):
            other = found.setdefault(int(match[1]), file)
            require(other is file, f"{other.path} and {file.path} are the same episode. Keep one.")
    return found
