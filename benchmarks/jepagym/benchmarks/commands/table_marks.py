"""What every table for a paper says of its cells: their spread, and which is best."""

from collections.abc import Sequence
from dataclasses import replace

from jepagym.leaderboards.tables import Cell

SPREADS = {"interval": "Brackets are 95% intervals.", "sd": "± is the standard deviation over seeds.", "none": ""}
LEFT_OUT = " doesn't compete, since "


def with_best(cells: Sequence[Cell], are_fair: Sequence[bool], better: str = "higher") -> list[Cell]:
    """Scores that print alike are equally best, and none is where all do."""
    competes = [cell.value is not None and is_fair for cell, is_fair in zip(cells, are_fair, strict=True)]
    rivals = [cell for cell, is_rival in zip(cells, competes, strict=True) if is_rival]
    if better == "neither" or len({cell.text for cell in rivals}) < 2:
        return list(cells)
    best = (max if better == "higher" else min)(rivals, key=lambda cell: cell.value or 0)
    return [
        replace(cell, best=is_rival and cell.text == best.text) for cell, is_rival in zip(cells, competes, strict=True)
    ]
