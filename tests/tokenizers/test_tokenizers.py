import pkgutil

import pytest
import torch

from jepagym.core.config import changed
from jepagym.core.interfaces import Spec
from jepagym.core.training import endless, fit
from jepagym.tokenizers import TOKENIZERS, TWO_VIEW
from jepagym.tokenizers.settings import TokenizerConfig
from jepagym.tokenizers.two_view import TwoViewConfig

TINY = {"encoder.patch": 4, "encoder.width": 16, "encoder.depth": 1, "encoder.heads": 2, "predictor.width": 8}
TINY |= {"predictor.depth": 1, "predictor.heads": 2, "semantic.slots": 4, "semantic.dim": 4, "quantizer.codes": 16}
TINY |= {"train.steps": 3, "train.precision": "float32", "target_ema": (0.5, 0.5)}
VARIANTS = [
    {},
    {"quantizer.kind": "soft", "quantizer.lr": 1e-2, "lifs.gumbel": True, "lifs.rank": 2},
    {"quantizer.kind": "fsq", "masks.kind": "blocks", "semantic.anchor": 2.0, "projector": 8},
    {
        "predictor.attention": "cross",
        "semantic.batch_norm": True,
        "quantizer.refit": True,
        "train.precision": "bfloat16",
    },
]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", TOKENIZERS)
def test_every_weight_trains_and_the_target_only_follows(name, variant, tmp_path):
    torch.manual_seed(0)
    settings, frames = changed(TokenizerConfig(), TINY | variant), torch.rand(6, 3, 32, 24)
    model = pkgutil.resolve_name(TOKENIZERS[name])(spec=Spec("test", (32, 24, 3)), config=settings)
    start = model.encoder.embed.weight.clone()
    fit(
        model,
        endless(frames.clone),
        settings.train,
        tmp_path,
        seed=0,
        device=torch.device("cpu"),
        label=name,
        sample=frames.clone,
    )

    assert [key for key, weight in model.named_parameters() if weight.requires_grad == (weight.grad is None)] == []
    moved = [(encoder.embed.weight - start).norm() for encoder in (model.target_encoder, model.encoder)]
    assert 0 < moved[0] < moved[1]
    tokens = model.encode(frames)
    assert tokens.vectors.shape == (6, model.slots, model.dim)
    torch.testing.assert_close(model.encode(frames[:1]).vectors, tokens.vectors[:1])  # no dependence on the batch
    if tokens.indices is not None:
        assert torch.equal(model.lookup(tokens.indices), tokens.vectors)


@pytest.mark.parametrize("objective", ["cosine", "infonce"])
@pytest.mark.parametrize("name", TWO_VIEW)
def test_two_view_losses_keep_their_digits_under_bfloat16(name, objective):
    settings = changed(TwoViewConfig(), {"objective": objective, "widths": (4, 4, 4, 4), "hidden": 8, "dim": 8})
    model = pkgutil.resolve_name(TWO_VIEW[name])(spec=Spec("test", (16, 16, 3)), config=settings)
    with torch.autocast("cpu", torch.bfloat16):
        losses = model.loss(tuple(torch.rand(2, 6, 3, 16, 16)))
    assert {loss.dtype for loss in losses.values()} == {torch.float32}
