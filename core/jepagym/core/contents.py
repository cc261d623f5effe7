"""What is inside a user's object: its networks, its numbers and its source."""

import ast
import inspect
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from jepagym.core.plugins import Plugin

DEPTH = 4  # of attributes and containers. A wrapper's network is near the top, and a logger's whole world far below
MOST_ITEMS = 1000  # of one container


@dataclass(frozen=True)
class Origin:
    """What tells one plug-in from another of the same name. It is empty for our own models."""

    arguments: Mapping[str, str] = field(default_factory=dict)
    code: str = ""

    @classmethod
    def of(cls, plugin: Plugin, built: Any) -> "Origin":
        if plugin.builtin:
            return cls()
        if plugin.instance is not None:
            arguments, code = constructor_arguments(built), source_checksum(type(built))
        else:
            arguments = _enclosed(plugin.factory) | dict(plugin.arguments)
            code = source_checksum(plugin.factory, type(built))
        return cls({key: shown(value) for key, value in arguments.items()}, code)


def held(value: Any, depth: int = DEPTH) -> Iterator[nn.Module | Tensor | np.ndarray[Any, Any]]:
    """The networks, tensors and arrays that the object is, or holds."""
    if isinstance(value, nn.Module | Tensor | np.ndarray):
        yield value
    elif depth and not isinstance(value, type | ModuleType):
        if isinstance(value, Mapping):
            parts = list(value.values())
        elif isinstance(value, list | tuple):
            parts = list(value)
        else:
            parts = list(getattr(value, "__dict__", {}).values())
        for part in parts[:MOST_ITEMS]:
            yield from held(part, depth - 1)


def weights_checksum(value: Any) -> str:
    digest = xxhash.xxh3_128()
    for part in held(value):
        for numbers in part.state_dict().values() if isinstance(part, nn.Module) else [part]:
            digest.update(_as_bytes(numbers))
    return digest.hexdigest()


def source_checksum(*sources: Any) -> str:
    """Of functions and classes, whatever their comments and layout. One typed at a prompt has no source to read."""
    digest = xxhash.xxh3_64()
    for source in sources:
        try:
            text = inspect.getsource(source)
            digest.update(ast.unparse(ast.parse(textwrap.dedent(text))).encode())
        except (OSError, TypeError, SyntaxError):
            continue
    return digest.hexdigest()


def constructor_arguments(value: Any) -> dict[str, Any]:
    """Of a live object: the attributes that are named as its class's parameters are, and are not weights."""
    names = inspect.signature(type(value).__init__).parameters
    kept = {name: part for name, part in getattr(value, "__dict__", {}).items() if name.lstrip("_") in names}
    return {name: part for name, part in kept.items() if isinstance(part, str | int | float | list | tuple | None)}


def shown(value: Any) -> str:
    """An argument as short text that is the same in every process."""
    if any(True for _ in held(value)):
        return f"<{type(value).__name__} {weights_checksum(value)}>"
    if inspect.isroutine(value):
        return f"<{value.__name__} {source_checksum(value)}>"
    if repr(value) == object.__repr__(value):  # which gives an address
        return f"<{type(value).__name__} {constructor_arguments(value)}>"[:500]
    text = repr(value)
    return text if len(text) <= 500 else f"{text[:400]}... {xxhash.xxh3_64_hexdigest(text.encode())}"


def _enclosed(factory: Any) -> dict[str, Any]:
    """The values that a factory carries with it, as `lambda: Net(width)` does when made in a loop."""
    if not inspect.isfunction(factory):
        return {}
    variables = inspect.getclosurevars(factory)
    found = {**variables.globals, **variables.nonlocals}
    return {name: value for name, value in found.items() if isinstance(value, str | int | float)}


def _as_bytes(numbers: Any) -> bytes:
    if isinstance(numbers, np.ndarray):
        return b"" if numbers.dtype.hasobject else numbers.tobytes()
    if not isinstance(numbers, Tensor) or nn.parameter.is_lazy(numbers) or numbers.is_meta:
        return b""
    dense = numbers.dequantize() if numbers.is_quantized else numbers.to_dense()
    return dense.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
