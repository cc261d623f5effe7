"""The format of `results.json`."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, JsonValue, NonNegativeFloat, PositiveInt

from jepagym.core import MAX_SEEDS
from jepagym.leaderboards.provenance import Provenance, Text
from jepagym.leaderboards.strict_json import Strict

SCHEMA_VERSION = 1

Count = Annotated[int, Field(ge=0, le=10**15)]
Size = Annotated[int, Field(ge=1, le=10**15)]
Axis = Literal["step", "lag", "distance", "layer"]
Kind = Literal["pipeline", "method", "model", "agent", "predictions", "reference"]


class Estimate(Strict):
    """One number, with its 95% bootstrap interval and its value for each seed. Null where not computed."""

    mean: float | None = None
    ci95: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    per_seed: list[float] | None = None


class MetricEstimate(Estimate):
    """The figure over all steps, and under `at` the figure for the ten steps that end at each reported step."""

    at: dict[Annotated[str, Field(pattern=r"^[1-9][0-9]{0,8}$")], Estimate] = {}


class Budget(Strict):
    """What went into a model, for one seed. Null where it is not known."""

    parameters: Count | None = None
    training_steps: Count | None = None
    seconds: NonNegativeFloat | None = None
    flops: NonNegativeFloat | None = None  # of training
    hardware: Text | None = None
    clip_length: Size | None = None
    uses_labels: bool | None = None
    bits_per_frame: NonNegativeFloat | None = None
    temperature: NonNegativeFloat | None = None  # at which it samples; 0 if it could, and takes the likeliest
    pretraining: Text | None = None  # a frozen network in it, whose own training `flops` leaves out


class Entry(Budget):
    name: Text
    kind: Kind
    seeds: Annotated[list[Count], Field(min_length=1, max_length=MAX_SEEDS)]
    metrics: dict[Text, MetricEstimate | None]
    unavailable: dict[Text, Text] = {}
    departures: list[Text] = []
    notes: list[Text] = []
    versions: dict[Text, Text] = {}
    diagnostics: dict[str, JsonValue] = {}
    untrained: list[float] | None = None  # in a profile, for each seed: the ability's metric before any training
    provenance: Provenance | None = None  # null for a reference row, and in the first release's files

    def figures(self) -> Iterator[tuple[str, int | None, Estimate]]:
        """Each that was computed, with its metric and its step, which is None for the mean over all."""
        for name, metric in self.metrics.items():
            if metric:
                steps = [(None, metric), *((int(step), estimate) for step, estimate in metric.at.items())]
                yield from ((name, step, figure) for step, figure in steps if figure.mean is not None)


class Conditions(Strict):
    """What was scored. Figures can be compared only where these agree."""

    track: Text
    task: Text  # the kind of evaluation
    axis: Axis | None = None  # along which a metric's `at` runs
    ranked: Text | None = None  # the metric by which models are ranked
    protocol: Text
    split: Literal["val", "test"]
    episodes: Size | None = None
    horizon: Size | None = None
    images: dict[Text, Count] | None = None
    changes: dict[Text, JsonValue] = {}  # settings that differ from the track's protocol
    fingerprint: Text
    digest: Text | None = None  # "version:checksum" of all the data, where the fingerprint covers only a part

    def difference(self, other: "Conditions") -> str | None:
        """The first field that differs. The first release's files have no digest, and so can't differ in it."""
        for name in Conditions.model_fields:
            ours = getattr(self, name)
            theirs = getattr(other, name)
            if ours != theirs and (name != "digest" or (ours and theirs)):
                return name
        return None


class Results(Conditions):
    schema_version: Literal[1] = 1
    preset: Text | None
    world_size: PositiveInt = 1  # processes that shared the training
    entries: list[Entry]

    def conditions(self) -> Conditions:
        return Conditions(**{name: getattr(self, name) for name in Conditions.model_fields})

    def entry(self, name: str) -> Entry:
        return {entry.name: entry for entry in self.entries}[name]
