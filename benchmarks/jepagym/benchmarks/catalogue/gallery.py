"""Memory: from a walk of 256 steps and 64 more moves, draw the rooms again."""

from jepagym.benchmarks.models.tile_presets import presets
from jepagym.benchmarks.tasks.forecast.memory_metrics import Recall
from jepagym.benchmarks.tasks.forecast.presets import for_frames, for_suite
from jepagym.benchmarks.tasks.forecast.track import ForecastTrack
from jepagym.core.presets import section
from jepagym.envs import Gallery

DATA = section("data", episodes=16_384, statistics_sample=16_384)  # a sample that has all 864 frames

QUICK = (
    dict(for_frames(Gallery.frame_shape)["quick"])
    | DATA
    | section("patch_codes", patch=16)  # one token a frame, so that the budget goes on time
    # Training clips have 64 frames. A model that can read more than its clips reads the whole context.
    | section("world_model", window=48, replace=0.0)
    | section("block_causal", window=None)
    | section("gru", clips_in_a_row=4)
    | section("ssm", clips_in_a_row=4)
    | section("world_model.train", steps=2500, batch_size=8)
    # With an embedding for each code, or at its usual rate, block_causal learns the map and recalls nothing.
    | section("world_model", free_embeddings=False)
    | section("block_causal.train", lr=3e-3, batch_size=8)
)

TRACK = ForecastTrack(
    name="gallery",
    title="Gallery",
    summary="A visitor walks at random through 36 rooms, and sees one at a time. After 256 steps a model draws 64 "
    "more from the moves alone, so it must remember what each room holds.",
    protocol="v1",
    world=Gallery(),
    event_metric=Recall(),
    explainer="jepagym.benchmarks.tasks.forecast.memory_report:MemoryExplainer",
    presets=presets(QUICK, suite=for_suite(Gallery()) | DATA),
    default_models={"patch_codes": ("block_causal",)},
)
