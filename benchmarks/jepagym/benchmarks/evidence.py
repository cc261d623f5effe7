"""What an evaluation gives for one seed of a model, and how seeds pool into an entry. `run` and `submit` share it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Self

import numpy as np

from jepagym.benchmarks.metrics.bootstrap import Floats
from jepagym.benchmarks.metrics.pooling import pool, pool_seeds
from jepagym.benchmarks.store.manifest import SavedModel
from jepagym.benchmarks.store.readouts import ItemValues
from jepagym.benchmarks.track import Readouts
from jepagym.envs.world import Ints
from jepagym.leaderboards.provenance import Provenance, joined
from jepagym.leaderboards.schema import Entry, Kind, MetricEstimate

INEXACT = {"lpips", "ssim", "psnr"}  # another machine rounds them otherwise

Log = list[dict[str, float]]


@dataclass(frozen=True)
class ModelInfo:
    """What an entry says of one seed of its model, apart from the figures. Plain data, which a worker can send."""

    name: str
    seed: int
    kind: Kind
    provenance: Provenance | None = None
    budget: Mapping[str, Any] = field(default_factory=dict)  # fields of an Entry
    notes: Sequence[str] = ()
    logs: Mapping[str, Log] = field(default_factory=dict)  # by the stage's role
    world_size: int = 1  # the most processes that shared one of its stages
    saved: SavedModel | None = None  # how a later run loads it, if this one trained it
    untrained: float | None = None  # in a profile, its ability's metric before any training

    def with_budget(self, **fields: Any) -> Self:
        return replace(self, budget={**self.budget, **fields})


@dataclass(frozen=True)
class Evidence:
    info: ModelInfo
    values: dict[str, Floats] = field(default_factory=dict)  # each metric's `[items, 1 + steps]`
    readouts: Readouts | None = None
    estimates: Mapping[str, MetricEstimate | None] = field(default_factory=dict)  # metrics with no value for each item
    details: Any = None  # for the task's own diagnostics and report


@dataclass(frozen=True)
class Row:
    """The distinct seeds of one model."""

    seeds: Sequence[Evidence]
    clusters: Ints
    steps: Sequence[int]
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, seeds: Sequence[Evidence], clusters: Ints, steps: Sequence[int]) -> Self:
        """A seed that only repeats an earlier one counts once."""
        kept: list[Evidence] = []
        notes = []
        for seed in seeds:
            earlier = next((other for other in kept if _repeats(seed, other)), None)
            if earlier is None:
                kept.append(seed)
            else:
                notes.append(
                    f"Seed {seed.info.seed} has the weights and the predictions of seed {earlier.info.seed}, "
                    "and so is not counted."
                )
        return cls(kept, clusters, steps, notes)

    @property
    def name(self) -> str:
        return self.seeds[0].info.name

    @property
    def kind(self) -> Kind:
        return self.seeds[0].info.kind

    @property
    def details(self) -> list[Any]:
        return [seed.details for seed in self.seeds]

    def item_values(self) -> ItemValues:
        """Of the metrics that every seed has."""
        names = [name for name in self.seeds[0].values if all(name in seed.values for seed in self.seeds)]
        readouts = [seed.readouts for seed in self.seeds if seed.readouts is not None]
        return ItemValues(
            np.stack(readouts) if readouts else None,
            {name: np.stack([seed.values[name] for seed in self.seeds]) for name in names},
        )

    def entry(
        self,
        notes: Sequence[str] = (),
        diagnostics: Mapping[str, Any] | None = None,
        unavailable: Mapping[str, str] | None = None,
    ) -> Entry:
        """`unavailable` has the reason for each metric that could not be given."""
        infos = [seed.info for seed in self.seeds]
        metrics: dict[str, MetricEstimate | None] = {**pool(self.item_values().summaries, self.clusters, self.steps)}
        for name in self.seeds[0].estimates:
            metrics[name] = pool_seeds([seed.estimates.get(name) for seed in self.seeds])
        records = [info.provenance for info in infos if info.provenance]
        untrained = [info.untrained for info in infos if info.untrained is not None]
        return Entry(
            **_joint_budget(infos),
            name=self.name,
            kind=self.kind,
            seeds=[info.seed for info in infos],
            metrics=metrics | dict.fromkeys(unavailable or ()),
            unavailable=dict(unavailable or {}),
            notes=list(dict.fromkeys([*(text for info in infos for text in info.notes), *self.notes, *notes])),
            diagnostics=dict(diagnostics or {}),
            untrained=untrained if len(untrained) == len(infos) else None,
            provenance=joined(records) if records else None,
        )


def _repeats(seed: Evidence, earlier: Evidence) -> bool:
    """Without a record of their weights, models that we trained and their controls are known to differ by seed."""
    ours = seed.info.provenance
    theirs = earlier.info.provenance
    if ours is None and seed.info.kind in ("pipeline", "reference"):
        return False
    if ours is not None and theirs is not None and ours.weights != theirs.weights:
        return False
    names = (seed.values.keys() & earlier.values.keys()) - INEXACT
    return all(np.array_equal(seed.values[name], earlier.values[name], equal_nan=True) for name in names)


def _joint_budget(infos: Sequence[ModelInfo]) -> dict[str, Any]:
    """The first seed's, with the mean seconds, every machine, and the most FLOPs, which the budget limits."""
    budget = dict(infos[0].budget)
    if budget.get("flops") is not None:
        flops = [info.budget.get("flops") for info in infos]
        budget["flops"] = None if None in flops else max(filter(None, flops), default=0.0)
    if seconds := [info.budget["seconds"] for info in infos if info.budget.get("seconds") is not None]:
        budget["seconds"] = round(fmean(seconds), 1)
    if machines := {name for info in infos for name in (info.budget.get("hardware") or "").split("; ") if name}:
        budget["hardware"] = "; ".join(sorted(machines))
    return budget
