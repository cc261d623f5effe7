"""The page of each entry and of each profile, and their files."""

import re
from collections.abc import Mapping
from typing import Any

from jepagym.leaderboards.glossary import words_for
from jepagym.leaderboards.metrics import about, place
from jepagym.leaderboards.profile import Leader, profile_of
from jepagym.leaderboards.ranking import VerifiedSubmission
from jepagym.leaderboards.schema import Entry
from jepagym.leaderboards.suite_board import VerifiedSuite
from jepagym.leaderboards.tables import MISSING, Cell, Column, Table, count_cell, teraflops_cell


def file_path(verified: VerifiedSubmission | VerifiedSuite) -> str:
    return f"files/{verified.checksum}.json"


def described(
    verified: VerifiedSubmission, whole: VerifiedSuite | None, descriptions: Mapping[str, str]
) -> dict[str, Any]:
    """`whole` is the submission to a suite of which it is a part."""
    entry = verified.submission.entry
    return {
        "verified": verified,
        "submission": verified.submission,
        "file": file_path(verified),
        "stem": _stem(verified.submission.name),
        "profile_page": whole and whole.page,
        "suite_file": whole and file_path(whole),
        "figures": _figures(verified),
        "budget": _budget(entry),
        "models": words_for([entry.name], descriptions),
    }


def described_profile(
    whole: VerifiedSuite, leaders: Mapping[str, Leader], descriptions: Mapping[str, str]
) -> dict[str, Any]:
    first = whole.submission.tracks[0]
    return {
        "submission": first,
        "profile": profile_of(whole.row, leaders),
        "links": {part.submission.track: f"../{part.page}" for part in whole.tracks},
        "command": whole.submission.command,
        "file": file_path(whole),
        "stem": _stem(first.name),
        "models": words_for([first.entry.name], descriptions),
    }


def _stem(name: str) -> str:
    return re.sub(r"[^\w+-]+", "_", name).strip("_")[:60] or "model"


def _figures(verified: VerifiedSubmission) -> Table:
    entry = verified.submission.entry
    metrics = {name: metric for name, metric in entry.metrics.items() if metric}
    steps = sorted({int(step) for metric in metrics.values() for step in metric.at})
    rows = [
        [
            Cell(about(name).label, detail="recomputed" if name in verified.recomputed else "as reported"),
            *(Column(name, step, interval=True).cell(entry) for step in (None, *steps)),
        ]
        for name in sorted(metrics, key=place)
    ]
    unit = verified.submission.axis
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
