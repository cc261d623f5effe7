"""Devices, precision, seeds, and a description of the machine."""

import ctypes
import hashlib
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from typing import Any, Literal

import cpuinfo
import torch

from jepagym.core import __version__
from jepagym.core.errors import require, unknown

Precision = Literal["auto", "float32", "bfloat16"]


def pick_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise unknown("device", name, ["auto", "cpu", "cuda"])
    cuda = name != "cpu" and torch.cuda.is_available()
    require(cuda or name != "cuda", "--device cuda was asked for, but torch finds no GPU. Use --device cpu.")
    return torch.device("cuda" if cuda else "cpu")


@cache
def _cpu() -> dict[str, Any]:
    return dict(cpuinfo.get_cpu_info())


def bfloat16_is_fast(device: torch.device) -> bool:
    """Without the instructions, bfloat16 is emulated and several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool({"avx512_bf16", "amx_bf16"} & set(_cpu().get("flags", ())))


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    enabled = precision == "bfloat16" or (precision == "auto" and bfloat16_is_fast(device))
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def derive_seed(*parts: object) -> int:
    """An independent seed for each purpose, so that one stage's random draws never shift another's."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


def seed_torch(seed: int) -> None:
    torch.default_generator.manual_seed(seed)  # torch.manual_seed is too slow to call at every step
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


@contextmanager
def seeded(*parts: object) -> Iterator[None]:
    """Seed torch for the block, and leave the caller's CPU generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(derive_seed(*parts))
        yield


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"{_cpu().get('brand_raw', platform.machine())}, {threads} thread{'s' * (threads > 1)}"


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "numpy", "pillow", "timm")}
    return {"jepagym": __version__, "python": platform.python_version()} | libraries


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the system, and faulting them in again at the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # mallopt's names for them
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
