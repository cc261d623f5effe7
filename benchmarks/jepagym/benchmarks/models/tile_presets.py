"""The recipe for control worlds, which planning tracks and their forecasts share: a token for each of 8x8 tiles."""

import math

from jepagym.core.presets import Settings, section
from jepagym.tokenizers import lifs_settings

SMOKE = {"data.episodes": 16, "data.statistics_sample": 16} | {
    f"{stage}.train.steps": 4 for stage in ("tokenizer", "world_model", "decoder", "method")
}
SMALL_PRETRAINED = section("pretrained.network", side=56, components=64, frames=8000)
# Under the preset `suite`, on every track. A model with no tokenizer or decoder to train has all the more for the rest.
SUITE_BUDGET = {"tokenizer.train.flops": 1e12, "decoder.train.flops": 1e12} | {
    f"{stage}.train.flops": "rest" for stage in ("world_model", "method")
}


def for_tiles(frame_shape: tuple[int, int, int], patch: int | None = None) -> dict[str, object]:
    """`patch` is a tile's side in pixels, for a world whose tiles are not 8x8."""
    height, width, _ = frame_shape
    patch = patch or math.ceil(max(height, width) / 8)
    rows = math.ceil(height / patch)
    columns = math.ceil(width / patch)
    return (
        section("data", episodes=2500, frames=12, statistics_sample=512)
        # With one layer, a strong pull to its own patch and no positions, a tile has the same code wherever it is.
        | section("tokenizer.encoder", patch=patch, pad=True, width=32, depth=1, heads=2, mlp_ratio=2)
        | section("tokenizer.encoder", locality=8.0, positions="none")
        | section("tokenizer", centre_targets="position", target_ema=(0.99, 0.99))
        | section("tokenizer.predictor", width=32, depth=1, heads=2, attention="cross")
        | section("tokenizer.semantic", slots=rows * columns, dim=16, anchor=8.0, s2p_everywhere=True)
        | section("tokenizer.semantic", p2s_weight=0.1, p2p_weight=0.1)
        | section("tokenizer.quantizer", codes=32, ema=0.99, restart_every=20, restart_until=0.8, refit=True)
        | section("tokenizer.masks", hidden=(0.4, 0.6))
        | section("tokenizer.train", steps=100, batch_size=16, lr=2e-3, precision="float32")
        | lifs_settings(projector=128)
        | {"discrete_jepa.masks.hidden": (0.0, 0.15)}
        | {f"{name}.encoder.whiten": True for name in ("ijepa", "lifs_jepa")}
        | {f"{name}.target_ema": (0.9995, 0.9995) for name in ("ijepa", "lifs_jepa")}  # or their tokens collapse
        | section("world_model", width=32, depth=3, mlp_ratio=1, position_std=1.0, standardise=True, input_noise=0.2)
        | section("world_model.train", steps=900, batch_size=48, lr=1e-2, betas=(0.9, 0.95), precision="float32")
        | {"ssm.train.batch_size": 8, "block_causal.train.batch_size": 4}  # their steps cost more
        | section("decoder", patch=patch, width=48, depth=1, heads=1, mlp_ratio=2, standardise=True)
        | section("decoder", locality=8.0 if rows == columns else 0.0)
        | section("decoder.train", steps=250, batch_size=8, lr=1e-2, betas=(0.9, 0.95), precision="float32")
    )


def with_controls(recipe: Settings) -> Settings:
    """A control gets the settings of the model that it is a control for."""
    for control, original in {"r2r_snap": "r2r_concat", "ijepa_kmeans": "ijepa", "lifs_baseline": "lifs_jepa"}.items():
        of_model = {key.partition(".")[2]: value for key, value in recipe.items() if key.startswith(f"{original}.")}
        recipe = {**recipe, **section(control, **of_model)}
    return recipe


def at_temperature(temperature: float) -> Settings:
    """For every model of ours that samples."""
    return {f"{model}.temperature": temperature for model in ("world_model", "rssm", "flow")}


def presets(quick: Settings, **others: Settings) -> dict[str, Settings]:
    """No paper has these worlds, so there is no preset `paper`."""
    quick = {**quick, **at_temperature(0.0)}  # nothing in them is left to chance
    recipes = {"smoke": {**quick, **SMOKE}, "quick": quick, **others}
    return {name: {**with_controls(recipe), **SMALL_PRETRAINED} for name, recipe in recipes.items()}
