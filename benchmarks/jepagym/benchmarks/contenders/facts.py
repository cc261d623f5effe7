"""What an entry says of its model, apart from the figures. Plain data, which a worker can send."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from jepagym.benchmarks.contenders.base import Entrant
from jepagym.benchmarks.stages import budget, world_size
from jepagym.core.console import note
from jepagym.core.runtime import versions
from jepagym.leaderboards.provenance import Provenance, joined
from jepagym.leaderboards.schema import Kind

Log = list[dict[str, float]]


@dataclass(frozen=True)
class Facts:
    """Of one seed."""

    seed: int
    kind: Kind
    provenance: Provenance | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)  # the budget and the departures
    notes: Sequence[str] = ()
    logs: Mapping[str, Log] = field(default_factory=dict)  # by the stage's role
    world_size: int = 1
    saved: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, name: str, seed: int, entrant: Entrant) -> "Facts":
        """After scoring. Any warning is also shown at once, since the table may be hours away."""
        stages, notes = list(entrant.stages), entrant.warnings()
        for warning in notes:
            note(f"Warning: {name}: {warning}")
        fields = (budget([stages]) if stages else {}) | dict(entrant.facts)
        logs = {stage.role: stage.record["log"] for stage in stages}
        return cls(seed, entrant.kind, entrant.provenance, fields, notes, logs, world_size(stages), entrant.saved)


def entry_fields(name: str, seeds: Sequence[Facts]) -> dict[str, Any]:
    """All of an entry but its metrics and diagnostics. Seconds are the mean over seeds."""
    fields, records = dict(seeds[0].fields), [each.provenance for each in seeds if each.provenance]
    if "hardware" in fields:
        fields["seconds"] = round(fmean(each.fields["seconds"] for each in seeds), 1)
        fields["hardware"] = "; ".join(sorted({each.fields["hardware"] for each in seeds}))
    return fields | {
        "name": name,
        "kind": seeds[0].kind,
        "seeds": [each.seed for each in seeds],
        "versions": versions(),
        "notes": list(dict.fromkeys(text for each in seeds for text in each.notes)),
        "provenance": joined(records) if records else None,
    }
