"""`jepagym run`."""

from collections.abc import Mapping, Sequence
from typing import Any

from jepagym.benchmarks.request import Request, optional_path
from jepagym.benchmarks.run_folder import AnyPath, Run
from jepagym.benchmarks.tracks.base import load_track


def run(
    track: str,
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
    out: AnyPath | None = None,
) -> Run:
    """Train and score on a track, and write the run's folder.

    The arguments are the command's flags, with `args` for `--arg` and `settings` for `--set`. `tokenizer`,
    `world_model`, `model` and `agent` each take a name, `module:factory`, a factory, a live object, or a list of those.
    `seeds` is by default 0 alone, and 0, 1 and 2 for the study `comparison`.
    """
    request = Request(
        preset=preset,
        tokenizer=_listed(tokenizer),
        world_model=_listed(world_model),
        model=_listed(model),
        agent=_listed(agent),
        args=args or {},
        study=study,
        split=split,
        seeds=list(seeds),
        episodes=episodes,
        horizon=horizon,
        batch_size=batch_size,
        data=optional_path(data),
        lpips_weights=optional_path(lpips_weights),
        device=device,
        settings=settings or {},
        reuse_plugins=reuse_plugins,
        out=optional_path(out),
    )
    return load_track(track).run(request)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]
