"""The settings of scoring, and the scorer that they ask for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field

from jepagym.benchmarks.metrics.perceptual import Download, Lpips, Unavailable, check_size
from jepagym.benchmarks.metrics.pixels import SSIM_WINDOW
from jepagym.benchmarks.tasks.forecast.eval_set import ForecastEvalSet
from jepagym.benchmarks.tasks.forecast.scorer import Scorer
from jepagym.benchmarks.tasks.forecast.users_metrics import users_metrics
from jepagym.core.config import config
from jepagym.core.console import note
from jepagym.core.errors import require


@config
class ScoringConfig:
    lpips: Literal["windows", "every_step", "off"] = Field("windows", description="the steps at which LPIPS is taken")
    ssim: Literal["windows", "every_step", "off"] = Field(
        "windows", description="the steps at which SSIM is taken; all steps up to a horizon of 100"
    )
    ceiling_steps: Annotated[int, Field(ge=1)] | None = Field(
        None, description="how far the ceiling is scored; null is the horizon, which law overlap always needs"
    )
    second_rollouts: bool = Field(True, description="roll out again for the diagnostics `pool` and `limit`")
    blame: Annotated[int, Field(ge=0)] = Field(256, description="the most steps behind 'Why did it fail?'; 0 is off")
    watch: bool = Field(True, description="log a short val rollout a few times during training")


def make_scorer(
    eval_set: ForecastEvalSet,
    settings: ScoringConfig,
    weights: Path | None,
    device: torch.device,
    batch_size: int | None = None,
    metrics: Sequence[Any] = (),
    download: Download = "now",
) -> tuple[Scorer, dict[str, str]]:
    """The scorer, and the reason for each metric that it can't give."""
    unavailable = dict(eval_set.event_metric.left_out)
    lpips = None
    require(not (metrics and "mse" in unavailable), f"--metric doesn't apply here. {unavailable.get('mse')}")
    for name in ("ssim", "lpips"):
        if getattr(settings, name) == "off":
            unavailable.setdefault(name, f"It is switched off, by the setting scoring.{name}=off.")
    if min(eval_set.world.frame_shape[:2]) < SSIM_WINDOW:
        unavailable.setdefault("ssim", f"It needs frames of {SSIM_WINDOW} px or more on each side.")
    if "lpips" not in unavailable:
        try:
            lpips = Lpips(weights, device, download)
        except Unavailable as reason:
            note(f"Going on without LPIPS. {reason}")
            unavailable["lpips"] = str(reason)
        else:
            check_size(eval_set.world.frame_shape)
    ssim = "off" if "ssim" in unavailable else settings.ssim
    extra_metrics = users_metrics(metrics, eval_set.world)
    return Scorer(eval_set, lpips, settings.lpips == "every_step", batch_size, ssim, extra_metrics), unavailable
