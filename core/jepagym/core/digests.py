"""Finding equal frames or tokens, so that each is handled once."""

from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray


def digests(rows: NDArray[Any]) -> list[bytes]:
    """128 bits for each item along the first axis. Rollouts repeat themselves, and equal frames are handled once."""
    return [xxhash.xxh3_128_digest(row) for row in np.ascontiguousarray(rows)]


def distinct(keys: list[bytes]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Where each distinct key first occurs, and each key's place among those."""
    places: dict[bytes, int] = {}
    inverse = np.array([places.setdefault(key, len(places)) for key in keys])
    return np.unique(inverse, return_index=True)[1], inverse
