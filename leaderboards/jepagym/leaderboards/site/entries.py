"""Each entry's page, and its file."""

import hashlib
from collections.abc import Sequence
from typing import Any

from jepagym.leaderboards.glossary import model_words
from jepagym.leaderboards.metrics import about, place
from jepagym.leaderboards.ranking import Board, Standing
from jepagym.leaderboards.schema import Entry
from jepagym.leaderboards.suite_board import SuiteBoard, SuiteStanding
from jepagym.leaderboards.tables import MISSING, Cell, Column, Table, count_cell, teraflops_cell


class Files:
    """The submissions for download, each named by its checksum."""

    def __init__(self, boards: Sequence[Board], suites: Sequence[SuiteBoard]) -> None:
        self.contents: dict[str, bytes] = {}
        self._keys: dict[int, str] = {}
        self.suites = {id(part): whole for board in suites for whole in board.standings for part in whole.tracks}
        for standing in (each for board in boards for each in board.standings):
            self._add(standing)
        for whole in (each for board in suites for each in board.standings):
            self._add(whole)
        for part in (part for board in suites for whole in board.standings for part in whole.tracks):
            if id(part) not in self._keys:  # an equal copy stands on the track's board
                self._add(part)

    def _add(self, standing: Standing | SuiteStanding) -> None:
        content = standing.submission.model_dump_json(indent=1).encode()
        self._keys[id(standing)] = hashlib.sha256(content).hexdigest()[:16]
        self.contents[self.file(standing)] = content

    def file(self, standing: Standing | SuiteStanding) -> str:
        return f"files/{self._keys[id(standing)]}.json"

    def page(self, standing: Standing) -> str:
        return f"entries/{self._keys[id(standing)]}.html"


def described(standing: Standing, files: Files) -> dict[str, Any]:
    entry, whole = standing.submission.entry, files.suites.get(id(standing))
    return {
        "standing": standing,
        "submission": standing.submission,
        "file": files.file(standing),
        "suite_file": whole and files.file(whole),
        "figures": _figures(standing),
        "budget": _budget(entry),
        "models": model_words([entry.name]),
    }


def _figures(standing: Standing) -> Table:
    entry = standing.submission.entry
    metrics = {name: metric for name, metric in entry.metrics.items() if metric}
    steps = sorted({int(step) for metric in metrics.values() for step in metric.at})
    rows = [
        [
            Cell(about(name).label, detail="recomputed" if name in standing.recomputed else "as reported"),
            *(Column(name, step, interval=True).cell(entry) for step in (None, *steps)),
        ]
        for name in sorted(metrics, key=place)
    ]
    unit = "step" if standing.submission.horizon else "distance"
    return Table("", ["metric", "overall", *(f"{unit} {step:,}" for step in steps)], rows)


def _budget(entry: Entry) -> dict[str, str]:
    """As its authors report it, without what they don't."""
    budget = {
        "Seeds": ", ".join(map(str, entry.seeds)),
        "Parameters": count_cell(entry.parameters).text,
        "Training steps": count_cell(entry.training_steps).text,
        "Training TFLOPs": teraflops_cell(entry.flops).text,
        "Training seconds": count_cell(entry.seconds).text,
        "Hardware": entry.hardware or MISSING,
        "Frames in a training clip": count_cell(entry.clip_length).text,
        "Bits a frame": count_cell(entry.bits_per_frame).text,
        "Learns from labels": {None: MISSING, True: "yes", False: "no"}[entry.uses_labels],
        "Sampling temperature": MISSING if entry.temperature is None else f"{entry.temperature:g}",
        "Pretrained network": entry.pretraining or MISSING,
    }
    return {name: text for name, text in budget.items() if text != MISSING}
