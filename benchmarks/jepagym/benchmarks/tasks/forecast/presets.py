"""The recipes that sequence tracks share. docs/reference/departures.md says why they depart from the papers."""

import math

from jepagym.benchmarks.models.tile_presets import SMALL_PRETRAINED, SUITE_BUDGET, with_controls
from jepagym.core.presets import Settings, section
from jepagym.envs.world import World
from jepagym.tokenizers import PAPER_COMMITMENT, lifs_settings

# Models this small spend their time in dispatch, where bfloat16 can only add to it.
SMALL = (
    section("tokenizer.encoder", patch=16, width=64, depth=2, heads=4)
    | section("tokenizer.predictor", width=32, depth=1, heads=4)
    | section("tokenizer.semantic", batch_norm=True)
    | section("tokenizer.quantizer", refit=True)
    | section("tokenizer.train", batch_size=32, lr=2e-3, precision="float32")
    | lifs_settings(projector=128)
    | section("world_model", layout="frame", position_std=1.0, standardise=True, mlp_ratio=2)
    | {"ssm.clips_in_a_row": 4, "ssm.train.batch_size": 8, "block_causal.train.batch_size": 4}  # their steps cost more
    # With an embedding for each code, it learns a rule anew for each, and on random layouts runs out of budget.
    | {"block_causal.train.lr": 5e-3, "block_causal.free_embeddings": False}
    | section("world_model.train", batch_size=64, lr=3e-3, precision="float32")
    | section("decoder", mlp_ratio=2, position_std=1.0, query_norm=True, embed_indices=True, standardise=True)
    | section("decoder.train", batch_size=16, betas=(0.9, 0.95), precision="float32")
    | section("probe", concat=True, standardise=True)
    | section("probe.train", steps=4000, batch_size=256, lr=0.1, weight_decay=0, precision="float32")
)

BALLS_QUICK = (
    SMALL
    | section("tokenizer", centre_targets="position_and_image", target_ema=(0.999, 0.999))
    | section("tokenizer.semantic", slots=8, dim=16)
    | section("tokenizer.quantizer", codes=256)
    | section("tokenizer.train", steps=500)
    | section("world_model", width=96, components=32, input_noise=0.2, blend=0.4)
    | section("world_model.train", steps=1500)
    | section("decoder", patch=16, width=16, depth=1, heads=2, components=32, input_noise=0.2)
    | section("decoder.train", steps=1000, lr=1e-2)
)

ANCHORED_TOKENIZER = (
    section("tokenizer", centre_targets="position", target_ema=(0.9995, 0.9995))
    | section("tokenizer.encoder", positions="learned")
    | section("tokenizer.predictor", attention="cross")
    | section("tokenizer.semantic", slots=16, dim=8, anchor=8.0, s2p_everywhere=True, p2s_weight=0.1, p2p_weight=0.1)
    | section("tokenizer.quantizer", ema=0.99, restart_every=20, restart_until=0.8)
    | {"discrete_jepa.masks.hidden": (0.0, 0.15)}
)

# One layer keeps each token to its own patch, so its code follows that patch alone.
LOCAL_TOKENIZER = (
    ANCHORED_TOKENIZER
    | section("data", episodes=4000, statistics_sample=2048)
    | section("tokenizer.encoder", depth=1, locality=8.0, position_std=0.3, whiten=True)
    | section("tokenizer.semantic", dim=16)
    | section("tokenizer.quantizer", codes=384, refit_rounds=20)
    | section("tokenizer.train", steps=600)
)

SMOKE = {"data.episodes": 128, "data.statistics_sample": 64} | {
    f"{stage}.train.steps": 10 for stage in ("tokenizer", "world_model", "decoder", "probe", "method")
}

# The staged models' one recipe for every world of the suite.
COMMON = (
    SMALL
    | LOCAL_TOKENIZER
    | section("data", episodes=8000)
    | section("world_model", layout="two_path", width=48, depth=2, loss_slots=5, steady_weight=0.13)
    | section("world_model", vary_corruption=True, requantize=0.28, swap=0.02, replace=0.01, input_noise=0.3)
    | section("world_model.train", steps=3600, batch_size=32, lr=5e-3, betas=(0.9, 0.98), weight_decay=0.1)
    | section("decoder", patch=8, width=48, depth=2, heads=4, embed_indices=False, locality=4.0)
    | section("decoder", input_noise=0.2, neighbours=True)
    | section("decoder.train", steps=700, lr=5e-3)
    | section("probe.train", steps=2000)
    | section("scoring", lpips="off", ceiling_steps=20)
)

# On a pretrained network's tokens, the common recipe's corruption is too weak, and a rollout drifts in colour.
_SUITE_PRETRAINED = section("pretrained.r2r_concat", blend=0.4, input_noise=0.6, vary_corruption=False)
_ONLY_WHAT_A_SUITE_SHOWS = section("scoring", ssim="off", second_rollouts=False)
SUITE = COMMON | SUITE_BUDGET | _SUITE_PRETRAINED | _ONLY_WHAT_A_SUITE_SHOWS
# A narrower tokenizer with fewer codes. It has no positions, so that a patch has the same code wherever it is.
_MANY_TOKENS = (
    section("tokenizer.encoder", width=32, heads=2, mlp_ratio=2, positions="none")
    | section("tokenizer.quantizer", codes=96)
    | section("tokenizer.train", batch_size=16)
)
# There is no time to attend over, and no other frame by which a model could correct a corrupted one.
_ONE_FRAME = (
    section("world_model", layout="slot", width=32, depth=3, mlp_ratio=1, loss_slots=None, steady_weight=1.0)
    | section("world_model", requantize=0.0, swap=0.0, replace=0.0)
    | section("tokenizer.quantizer", codes=32)
)
SMALL_PATCH = 4  # pixels, on frames of up to 32
LONGEST_WINDOW = 48  # frames that a model reads, so that a training clip has 64 at most

BALLS_PAPER = (
    section("tokenizer.quantizer", lr=1e-5)  # for kind=soft, the other reading of the paper
    | PAPER_COMMITMENT
    | section("tokenizer.train", steps=300_000, batch_size=128, lr=1e-5)
    | {"ijepa.train.lr": 1e-3, "lifs_jepa.train.lr": 1e-3}
    | lifs_settings(projector=2048, paper=True)
    | {"lifs_jepa.lifs.depth": 3}
    | section("world_model.train", steps=15_000)
    | {"decoder.scene": True, "probe.decodes": True}
    | section("decoder.train", steps=50_000)
)
VARIED_PAPER = BALLS_PAPER | {"data.episodes": 4000}  # where few frames recur, and each must be encoded


def presets(quick: Settings, paper: Settings, **others: Settings) -> dict[str, Settings]:
    recipes = {"smoke": {**quick, **SMOKE}, "quick": quick, "suite": SUITE, **others, "paper": paper}
    return {
        name: {**with_controls(recipe), **({} if name == "paper" else SMALL_PRETRAINED)}
        for name, recipe in recipes.items()
    }


def for_suite(world: World) -> dict[str, object]:
    """The suite's one recipe, with the sizes that follow from a world's frames and context.

    A track may add how much data there is, and nothing else: a rank allows no tuning for one world.
    """
    size = max(world.frame_shape[:2])
    context = world.context
    patch = math.ceil(size / (4 if context > 1 else 8))  # with one frame to read, there is room for more tokens
    recipe = SUITE | section("decoder", patch=math.ceil(size / 8))
    if size <= 32:
        patch = SMALL_PATCH
        recipe |= section("patch_codes", patch=patch)
    slots = math.ceil(size / patch) ** 2
    recipe |= section("tokenizer.encoder", patch=patch) | section("tokenizer.semantic", slots=slots)
    if slots > 16:
        recipe |= _MANY_TOKENS
    if context == 1:
        recipe |= _ONE_FRAME
    if context > 8:  # fewer clips, for about as many FLOPs a step
        recipe |= {"world_model.train.batch_size": 8, "block_causal.train.batch_size": 2, "ssm.train.batch_size": 4}
    if context > LONGEST_WINDOW:  # one token a frame, so that the budget goes on time
        recipe |= {"patch_codes.patch": size, "block_causal.train.batch_size": 8, "ssm.train.batch_size": 8}
        recipe |= {"world_model.window": LONGEST_WINDOW, "block_causal.window": None}  # it can read more than its clips
    return recipe


def for_frames(frame_shape: tuple[int, int, int]) -> dict[str, Settings]:
    """For a user's world or recordings. The patches grow with the frames, so that the number of tokens doesn't."""
    height, width, _ = frame_shape
    patch = math.ceil(max(height, width) / 4)
    fine = math.ceil(max(height, width) / 8)
    rows = math.ceil(height / patch)
    columns = math.ceil(width / patch)
    quick = (
        SMALL
        | LOCAL_TOKENIZER
        | section("data", statistics_sample=min(2048, max(32, 2**24 // (height * width))))
        | section("tokenizer.encoder", patch=patch, pad=True)
        | section("tokenizer.semantic", slots=rows * columns)
        | section("world_model", width=96, replace=0.02, input_noise=0.2, blend=0.2)
        | section("ssm", clips_in_a_row=1)  # recordings may be short
        | section("world_model.train", steps=2000, batch_size=32, betas=(0.9, 0.98), weight_decay=0.1)
        | section(
            "decoder", patch=fine, width=64, depth=2, heads=4, embed_indices=False, locality=4.0 * (rows == columns)
        )
        | section("decoder.train", steps=1500, lr=5e-3)
        | {"scoring.ceiling_steps": 100}
    )
    paper = VARIED_PAPER | section("tokenizer.encoder", patch=fine, pad=True) | {"decoder.patch": fine}
    return {name: recipe for name, recipe in presets(quick, paper).items() if name != "suite"}
