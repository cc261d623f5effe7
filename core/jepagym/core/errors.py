"""The one error that a user can cause, and helpers that word it."""

from collections.abc import Iterable
from difflib import get_close_matches

__all__ = ["InputError"]


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy; the command line prints it and exits with status 2."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_whole(name: str, value: object, low: int, high: int) -> None:
    whole = hasattr(value, "__index__") and not isinstance(value, bool)
    require(
        whole and value in range(low, high + 1),
        f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.",
    )


def unknown(kind: str, name: object, known: Iterable[str], also: str = "") -> InputError:
    choices = list(known)
    close = get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}{also}.")
