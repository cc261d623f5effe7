"""The format of a submission: one entry's figures, with the evidence to recompute them."""

import base64
import json
import math
import zlib
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator

from jepagym.core.errors import InputError, require
from jepagym.leaderboards.provenance import Text
from jepagym.leaderboards.schema import Conditions, Entry
from jepagym.leaderboards.strict_json import Strict

SCHEMA_VERSION = 1
MAX_EVIDENCE_BYTES = 64 * 2**20  # decompressed, over all seeds: 40 seeds of an official run
ITEM = np.dtype("<i2")


class PackedEvidence(Strict):
    """What the scorer read for every test item. Each seed's array is int16, column by column, deflated, in base64."""

    shape: Annotated[list[PositiveInt], Field(min_length=1, max_length=4)]
    per_seed: Annotated[list[str], Field(min_length=1)]

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        size = math.prod(self.shape) * ITEM.itemsize * len(self.per_seed)
        require(size <= MAX_EVIDENCE_BYTES, f"it unpacks to more than the limit of {MAX_EVIDENCE_BYTES // 2**20} MB")
        return self

    @classmethod
    def pack(cls, seeds: NDArray[np.int16]) -> dict[str, list[int] | list[str]]:
        by_column = np.moveaxis(seeds, -1, 1).astype(ITEM)  # one factor's steps in a row repeat, and so deflate best
        packed = [base64.b64encode(zlib.compress(seed.tobytes())).decode() for seed in by_column]
        return {"shape": list(seeds.shape[1:]), "per_seed": packed}

    def unpack(self) -> NDArray[np.int16]:
        size = math.prod(self.shape) * ITEM.itemsize
        seeds = []
        for index, text in enumerate(self.per_seed):
            inflater = zlib.decompressobj()
            try:
                content = inflater.decompress(base64.b64decode(text, validate=True), size + 1)
            except (ValueError, zlib.error) as error:
                raise InputError(f"evidence.per_seed.{index} is damaged ({error}). Submit the run again.") from None
            require(
                len(content) == size and inflater.eof,
                f"evidence.per_seed.{index} does not unpack to the size that evidence.shape states. Submit it again.",
            )
            seeds.append(np.frombuffer(content, ITEM).reshape(self.shape[-1], *self.shape[:-1]))
        return np.moveaxis(np.stack(seeds), 1, -1)


class Submission(Conditions):
    """A jepagym leaderboard submission."""

    schema_version: Literal[1]
    name: Annotated[str, Field(min_length=1, max_length=200, pattern=r"\S")]
    authors: Text | None = None
    url: Annotated[str, Field(max_length=2000, pattern=r"^https?://\S+$")] | None = None
    description: Text | None = None
    preset: Text | None = None
    command: Text | None = None  # that made its run, with no path in it
    entry: Entry
    evidence: PackedEvidence | None  # none on a track whose figures can't be recomputed without the model

    @model_validator(mode="after")
    def _evidence_for_each_seed(self) -> Self:
        seeds = self.entry.seeds
        require(len(set(seeds)) == len(seeds), "entry.seeds has a repeated seed")
        require(
            not self.evidence or len(self.evidence.per_seed) == len(seeds), "evidence and entry.seeds differ in number"
        )
        provenance = self.entry.provenance
        require(not provenance or len(provenance.weights) == len(seeds), "provenance and entry.seeds differ in number")
        untrained = self.entry.untrained
        require(untrained is None or len(untrained) == len(seeds), "entry.untrained and entry.seeds differ in number")
        return self


def json_schema() -> str:
    return json.dumps(Submission.model_json_schema(), indent=1)
