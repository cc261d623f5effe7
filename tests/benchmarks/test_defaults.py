"""Models that need settings of their own on a track get them unasked."""

import tomllib

import torch
import transformers

from jepagym.benchmarks.config import RunConfig
from jepagym.benchmarks.runner import open_task


def test_planning_models_have_the_same_episodes_and_no_remedy_of_their_own():
    task = open_task(RunConfig.of("two_rooms", tokenizer="patch_codes", method="lewm"))
    conv, lewm = (model.stages(0)[-1].completes for model in task.models[:2])
    lengths = [model.training.clip_length for model in (conv, lewm)]
    assert lengths[0] != lengths[1] and task.train_data.clips(lengths[0]) is task.train_data.clips(lengths[1])
    settings = conv.world_model.settings
    assert not (settings.max_pool or settings.oversample or lewm.method.settings.learned_cost)


def test_the_suite_gives_pretrained_tokens_settings_of_their_own(cli, here):
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 56}
    torch.manual_seed(0)
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained("network")
    transformers.BitImageProcessor(crop_size=56).save_pretrained("network")
    models = "--tokenizer pretrained ijepa --world-model r2r_concat --set pretrained.network.name=network"
    cli(f"run --track blinking_ball --preset suite {models} --dry-run recipe.toml")
    cli("run --config recipe.toml --dry-run again.toml")

    its_own = {"blend": 0.4, "input_noise": 0.6, "vary_corruption": False}
    for file in ("recipe.toml", "again.toml"):
        settings = tomllib.loads((here / file).read_text())["settings"]
        for key, common in {"blend": 0, "input_noise": 0.3, "vary_corruption": True}.items():
            assert settings["pretrained"]["r2r_concat"][key] == its_own[key]
            assert settings["r2r_concat"][key] == common
