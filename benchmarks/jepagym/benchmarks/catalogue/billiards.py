"""Physics: from 8 frames of pucks on a table, draw where they go."""

from jepagym.benchmarks.models.tile_presets import presets
from jepagym.benchmarks.tasks.forecast.physics_metrics import OnCourse
from jepagym.benchmarks.tasks.forecast.presets import for_frames, for_suite
from jepagym.benchmarks.tasks.forecast.track import ForecastTrack
from jepagym.core.presets import section
from jepagym.envs import Billiards

QUICK = (
    dict(for_frames(Billiards.frame_shape)["quick"])
    | section("data", episodes=12_000, statistics_sample=2048)
    # Patches this small have few codes, which draw a puck of any size. Four of them make one of conv's cells.
    | section("patch_codes", patch=2, codes=64, dim=8)
    | section("conv", window=3, stride=2, width=48, depth=4, mlp_ratio=2)
    | section("world_model.train", steps=5500)
    | section("conv.train", lr=1e-2, betas=(0.9, 0.95), weight_decay=0.01)
    | section("scoring", lpips="off", ssim="off")
)

TRACK = ForecastTrack(
    name="billiards",
    title="Billiards",
    summary="Two pucks slide on a table, and bounce off the walls and each other. A model sees 8 frames and draws 64. "
    "The test also has speeds and a size that training lacks, and clips that break the law.",
    protocol="v1",
    world=Billiards(),
    event_metric=OnCourse(),
    explainer="jepagym.benchmarks.tasks.forecast.physics_report:PhysicsExplainer",
    presets=presets(QUICK, suite=for_suite(Billiards()) | {"data.episodes": 12_000}),
    default_models={"patch_codes": ("conv",)},
)
