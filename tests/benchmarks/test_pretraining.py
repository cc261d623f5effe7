import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from jepagym.benchmarks import compare, leaderboard, run, submit, verify
from jepagym.benchmarks.datasets.image_sets import ImageSet
from jepagym.benchmarks.tracks.pretraining.batches import Feed
from jepagym.benchmarks.tracks.pretraining.data import tenth
from jepagym.benchmarks.tracks.pretraining.probes import Labelled, knn_probe, linear_probe
from jepagym.benchmarks.tracks.pretraining.recipe import ROLES, EvaluationConfig, Recipe
from jepagym.benchmarks.tracks.pretraining.track import CIFAR10
from jepagym.core.errors import InputError
from jepagym.core.interfaces import Spec
from jepagym.core.presets import resolve_settings
from jepagym.leaderboards.submission import Evidence, read_submission
from jepagym.tokenizers.augment import AugmentConfig, augment
from jepagym.tokenizers.two_view import TwoViewConfig, TwoViewJEPA, TwoViewLIFSJEPA
from tests.benchmarks.test_image_data import class_folders
from tests.benchmarks.tiny import IMAGES, tinted
from tests.conftest import shared

CPU = torch.device("cpu")
STEPS = {f"{section}.train.{key}": 2 for section in ("two_view", "tokenizer") for key in ("steps", "batch_size")}


def test_the_probes_agree_with_scikit_learn_on_real_images():
    archive = np.load(shared("data/cifar10/train.npz"))
    features, labels = (
        archive["images"][:9000].reshape(-1, 8, 4, 8, 4, 3).mean(axis=(2, 4), dtype=np.float32).reshape(9000, -1) - 128,
        archive["labels"][:9000],
    )
    train, test, held_out = (
        Labelled(torch.tensor(features[:4000]), torch.tensor(labels[:4000])),
        torch.tensor(features[4000:]),
        tenth(4000, "probe"),
    )
    ours = linear_probe(train, torch.tensor(held_out), test, 10, EvaluationConfig(), 0, CPU)
    scaled = StandardScaler().fit(features[:4000]).transform(features)
    theirs = LogisticRegression(C=1 / (4000 * ours.penalty), max_iter=500).fit(scaled[:4000], labels[:4000])
    assert (ours.top[:, 0].numpy() == labels[4000:]).mean() == pytest.approx(
        theirs.score(scaled[4000:], labels[4000:]), abs=0.01
    )
    voters = KNeighborsClassifier(20, metric="cosine", weights=lambda distance: np.exp(-distance / 0.07))
    votes = voters.fit(features[:4000], labels[:4000]).predict(features[4000:4500])
    assert (knn_probe(train, test[:500], 10, 20, CPU).numpy() == votes).mean() > 0.99


def test_augmentation_has_known_limits():
    images = torch.rand(32, 3, 8, 8)
    plain = {"crop_area": (1, 1), "flip": 0, "jitter": 0, "grey": 0}
    columns = torch.linspace(0, 1, 8).expand(32, 3, 8, 8)
    assert (augment(columns, 8, AugmentConfig(**plain)).diff() > 0).all()
    assert (augment(columns, 8, AugmentConfig(**plain | {"flip": 1})).diff() < 0).all()
    flat = images[..., :1, :1].expand(-1, -1, 8, 8)
    luma = flat.movedim(1, -1) @ torch.tensor([0.299, 0.587, 0.114])
    torch.testing.assert_close(
        augment(flat, 8, AugmentConfig(jitter=0, grey=1)), luma[:, None].expand(-1, 3, -1, -1), atol=1e-4, rtol=0
    )
    views = augment(images[:1].expand(32, -1, -1, -1), 6, AugmentConfig())
    assert len(views.flatten(1).unique(dim=0)) == 32 and views.min() >= 0 and views.max() <= 1


def test_a_resumed_feed_gives_the_same_images_and_an_epoch_each_image_once():
    images = ImageSet(
        np.arange(12, dtype=np.uint8)[:, None, None, None] * np.ones((8, 8, 3), np.uint8), np.zeros(12, int)
    )
    feed = Feed(images, resolve_settings(Recipe(), [CIFAR10.presets["smoke"]], ROLES), 4, False, 0, CPU)
    whole, resumed = (
        torch.stack(list(islice(feed(first), 8 - first)))[:, :, 0, 0, 0].mul(255).round() for first in (0, 4)
    )
    assert torch.equal(whole[4:], resumed) and sorted(whole[:3].flatten().tolist()) == list(range(12))


def test_the_pair_differs_only_by_the_operator_and_the_matched_mlp_has_its_size():
    models = []
    for kind, matched in ((TwoViewJEPA, False), (TwoViewLIFSJEPA, False), (TwoViewJEPA, True)):
        torch.manual_seed(0)
        models.append(kind(Spec("test", (32, 32, 3)), TwoViewConfig(matched_mlp=matched)))
    plain, lifs, _ = (model.state_dict() for model in models)
    assert all(torch.equal(plain[name], lifs[name]) if name in plain else name.startswith("operator") for name in lifs)
    sizes = [sum(weight.numel() for weight in model.operator.parameters()) for model in models]
    assert sizes[2] == pytest.approx(sizes[1], rel=0.001)


@pytest.mark.real_plots
def test_every_method_runs_with_its_diagnostics(here, page):
    done = run(
        "cifar10",
        preset="smoke",
        data=tinted("data"),
        tokenizer="all",
        study="diagnostics",
        settings=IMAGES["settings"] | {"evaluation.epochs": 5},
    )
    names = [
        "two_view_jepa",
        "two_view_lifs_jepa",
        "discrete_jepa",
        "ijepa",
        "lifs_jepa",
        "random_init",
        "random_init (discrete_jepa)",
        "pixels",
    ]
    assert [entry.name for entry in done.results.entries] == names
    assert done.results.entry("pixels").metrics["linear_top1"].mean == 1 and done.results.images == {
        "train": 60,
        "test": 60,
    }
    page.goto((here / done.folder / "report.html").as_uri())
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 0).length") == 6


def test_the_other_studies(here):
    options = {"preset": "smoke", "data": tinted("data", 12), "settings": IMAGES["settings"]}
    assert run("cifar10", study="comparison", **options).results.entries[0].seeds == [0, 1, 2]
    ablation = run("cifar10", study="ablation", **options)
    assert [entry.name for entry in ablation.results.entries][1:5] == [
        f"two_view_lifs_jepa K={k} L={depth}" for k in (2, 4) for depth in (1, 2)
    ]
    assert len({entry.parameters for entry in ablation.results.entries[:5]}) == 3
    assert (ablation.folder / "pictures/k_by_l.png").exists()
    assert (
        run("cifar10", preset="smoke", study="smoke_test", settings=IMAGES["settings"]).results.images["train"] == 1000
    )


@pytest.mark.parametrize(
    ("track", "method", "width"), [("cifar10", "lifs_jepa", 384), ("imagenet", "two_view_lifs_jepa", 512)]
)
def test_paper_presets_take_real_steps_on_class_folders(here, track, method, width):
    settings = STEPS | {
        "data.epochs": None,
        "data.workers": 0,
        "data.limit": 4,
        "evaluation.epochs": 1,
        "evaluation.pixel_side": 8,
    }
    done = run(track, preset="paper", data=class_folders("data"), tokenizer=method, settings=settings)
    entry, recipe = done.results.entries[0], json.loads((done.folder / "config.json").read_text())["recipes"][method]
    assert entry.training_steps == 2 and entry.parameters > 11_000_000
    assert width == (recipe["two_view"]["dim"] if "two_view" in recipe else recipe["tokenizer"]["encoder"]["width"])


def mean_colour():
    return lambda images: images.mean(dim=(2, 3))


def constant():
    return lambda images: torch.ones(len(images), 4)


def test_outside_encoders_are_probed_submitted_and_ranked_only_on_their_own_data(here):
    small = {"two_view.widths": (4, 4, 4, 4), "data.side": 32}
    whole = run("imagenet", data=tinted("a"), model=[mean_colour, constant], settings=small)
    sample = run("imagenet", data=tinted("b", 30), model=mean_colour, settings=small)
    good, flat = whole.results.entries[:2]
    assert good.metrics["linear_top1"].mean == good.metrics["knn_top1"].mean == 1
    assert flat.metrics["linear_top1"].mean == pytest.approx(1 / 3) and "collapsed" in flat.notes[0]
    assert compare(whole).differences[0].mean == pytest.approx(-2 / 3)
    for name, done, entry in (("good", whole, good), ("flat", whole, flat), ("sample", sample, good)):
        submit(done, entry=entry.name, name=name, out=f"board/{name}.json")
    groups = leaderboard("board").boards[0].groups()
    assert sorted([each.submission.name for each in group] for group in groups) == [["good", "flat"], ["sample"]]

    data, labels = (
        json.loads(Path("board/flat.json").read_text()),
        read_submission(Path("board/flat.json")).evidence.unpack(),
    )
    labels[..., 0] = labels[..., 2]  # call whatever was predicted the truth
    Path("edited.json").write_text(json.dumps(data | {"evidence": Evidence.pack(labels)}))
    with pytest.raises(InputError, match="true labels"):
        verify("edited.json")


def test_a_saved_timm_network_is_probed_at_its_own_size(here):
    model = timm.create_model("test_resnet", pretrained_cfg_overlay={"input_size": (3, 32, 32)})
    timm.models._hub.save_for_hf(model, "saved", safe_serialization=True)
    entry = run("cifar10", preset="smoke", data=tinted("data"), model="saved").results.entries[0]
    assert entry.metrics["knn_top1"].mean == 1 and entry.parameters > 100_000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--horizon 5", "doesn't apply"),
        ("--study ablate", "Did you mean 'ablation'"),
        ("--study ablation --tokenizer ijepa", "needs --tokenizer"),
        ("--model resnet17", "Unknown model"),
    ],
)
def test_bad_flags(cli, flags, message):
    assert message in cli(f"run --track cifar10 --preset smoke --data {tinted('data')} {flags}", status=2)
