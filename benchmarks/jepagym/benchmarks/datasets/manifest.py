"""An export's manifest, which says what its episodes are. A folder of predictions may carry a copy."""

import unicodedata
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field, PositiveInt, field_validator

from jepagym.envs.world import SPLITS
from jepagym.leaderboards.strict_json import Strict, parse_json, read_json, validated

FORMAT_VERSION = 1
MAX_EPISODES = 100_000


class Claims(Strict):
    """What a manifest says of the episodes. One that a user's own script wrote may say only some of it."""

    model_config = ConfigDict(extra="ignore")

    track: str | None = None
    protocol: str | None = None
    split: str | None = None
    fingerprint: str | None = None
    episodes: Annotated[int, Field(ge=1, le=MAX_EPISODES)] | None = None
    context: PositiveInt | None = None
    horizon: PositiveInt | None = None
    context_only: bool | None = None

    @field_validator("split")
    @classmethod
    def _as_we_write_it(cls, split: str | None) -> str | None:
        name = unicodedata.normalize("NFKC", split or "").strip(" .").lower()
        return "val" if name in ("valid", "validation") else name or None


def read_claims(path: Path) -> Claims:
    data = parse_json(path) if path.is_file() else None
    if not isinstance(data, dict):
        return Claims()
    if "format_version" in data:
        return validated(Claims, read_json(path, "format_version", FORMAT_VERSION), path)
    claims = Claims(split=str(data.get("split")))  # another tool's file, whose other keys may mean anything
    return claims if claims.split in SPLITS else Claims()
