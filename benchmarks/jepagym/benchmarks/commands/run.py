"""`jepagym run`."""

from collections.abc import Mapping, Sequence
from typing import Any

from jepagym.benchmarks.request import Request
from jepagym.benchmarks.run_folder import AnyPath, Run
from jepagym.benchmarks.tracks.launch import carry_out


def run(
    track: Any,
    *,
    preset: str = "quick",
    tokenizer: Any = (),
    world_model: Any = (),
    model: Any = (),
    agent: Any = (),
    args: Mapping[str, Any] | None = None,
    study: str | None = None,
    split: str = "test",
    seeds: Sequence[int] = (),
    episodes: int | None = None,
    horizon: int | None = None,
    batch_size: int | None = None,
    data: AnyPath | None = None,
    lpips_weights: AnyPath | None = None,
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
    reuse_plugins: bool = False,
    tensorboard: bool = False,
    out: AnyPath | None = None,
) -> Run:
    """Train and score on a track, and write the run's folder.

    The arguments are the command's flags, with `args` for `--arg` and `settings` for `--set`. `tokenizer`,
    `world_model`, `model` and `agent` each take a name, `module:factory`, a factory, a live object, or a list of those.
    So does `track`, for one world. `seeds` is by default 0 alone, and 0, 1 and 2 for the study `comparison`.
    """
    options = dict(locals())
    return carry_out(options.pop("track"), Request.of(**options))
