"""`readouts.npz`: each entry's values for every test item, from which `compare` and `submit` work."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from jepagym.benchmarks.metrics.bootstrap import Floats
from jepagym.benchmarks.store.run_folder import READOUTS, Run
from jepagym.core.errors import InputError, require
from jepagym.core.files import atomic
from jepagym.leaderboards.ranking import VerifiedSubmission

FORMAT_VERSION = 1
EVIDENCE = "readouts"


@dataclass(frozen=True)
class ItemValues:
    """One entry's arrays. Each starts with the axes `[seeds, items]`, where an item is an episode or an image."""

    evidence: NDArray[np.int16] | None
    summaries: Mapping[str, Floats]  # the last axis holds the mean, then each window


@dataclass(frozen=True)
class RunReadouts:
    clusters: NDArray[np.int64]
    steps: Sequence[int]
    entries: Mapping[str, ItemValues]

    @classmethod
    def of(cls, verified: VerifiedSubmission, name: str) -> Self:
        """A submission has only the metrics that follow from its evidence."""
        items = verified.items
        evidence = verified.submission.evidence
        if items is None or evidence is None:
            return cls(np.empty((0, 1), np.int64), [], {name: ItemValues(None, {})})
        return cls(items.clusters, items.steps, {name: ItemValues(evidence.unpack(), items.summaries)})


def write_readouts(folder: Path, readouts: RunReadouts) -> None:
    """Entries are keyed by their place in `results.json`, so a user's text never becomes a name in the archive."""
    arrays: dict[str, Any] = {"format_version": FORMAT_VERSION, "clusters": readouts.clusters, "steps": readouts.steps}
    for place, values in enumerate(readouts.entries.values()):
        of_entry = {**values.summaries} | ({} if values.evidence is None else {EVIDENCE: values.evidence})
        arrays |= {f"{place}.{name}": array for name, array in of_entry.items()}
    with atomic(folder / READOUTS) as draft:
        np.savez_compressed(draft, **arrays)


def read_readouts(run: Run) -> RunReadouts:
    path = run.folder / READOUTS
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
        version, clusters, steps = (arrays[key] for key in ("format_version", "clusters", "steps"))
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} can't be read ({error}). Start that run again to rewrite it.") from None
    require(version == FORMAT_VERSION, f"{path} has format version {version}. Upgrade jepagym.")
    entries = {}
    for place, entry in enumerate(run.results.entries):
        of_entry = {key.partition(".")[2]: array for key, array in arrays.items() if key.startswith(f"{place}.")}
        entries[entry.name] = ItemValues(of_entry.pop(EVIDENCE, None), of_entry)
    return RunReadouts(clusters, steps.tolist(), entries)
