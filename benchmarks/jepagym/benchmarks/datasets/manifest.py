"""An export's manifest, which says what its episodes are. A folder of predictions may carry a copy."""

from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field, PositiveInt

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


def read_claims(path: Path) -> Claims:
    data = parse_json(path) if path.is_file() else None
    if not isinstance(data, dict):
        return Claims()
    if "format_version" not in data:  # another tool's file, whose other keys may mean anything
        split = data.get("split")
        return Claims(split=split if split in ("train", "val", "test") else None)
    return validated(Claims, read_json(path, "format_version", FORMAT_VERSION), path)
