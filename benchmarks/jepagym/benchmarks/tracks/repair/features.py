"""At the layer of peak drift: a sparse autoencoder, the ablation of its selective features, and the linear bridge."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from jepagym.benchmarks.scoring.bootstrap import Floats
from jepagym.benchmarks.stages import Stage
from jepagym.benchmarks.tracks.repair.ablation import Ablation
from jepagym.benchmarks.tracks.repair.autoencoder import SparseAutoencoder, selectivity
from jepagym.benchmarks.tracks.repair.bench import Bench
from jepagym.benchmarks.tracks.repair.bridge import bridge
from jepagym.benchmarks.tracks.repair.cases import Case
from jepagym.benchmarks.tracks.repair.metrics import estimate, point
from jepagym.core.console import progress
from jepagym.core.runtime import seeded
from jepagym.core.training import endless
from jepagym.leaderboards.metrics import REPAIR_METRICS
from jepagym.leaderboards.schema import Metric

NAMES = REPAIR_METRICS[REPAIR_METRICS.index("selectivity") :]
SMALL_DICTIONARY_SHARE = 0.08
SHOWN_FEATURES = 3


@dataclass(frozen=True)
class Activations:
    """One image at the peak layer, without prefix tokens: each `[patches, width]`, on the CPU."""

    case: Case
    mask: Tensor
    clean: Tensor
    corrupted: Tensor
    final: Tensor  # the clean output y

    @property
    def patched(self) -> Tensor:
        return torch.where(self.mask[:, None], self.corrupted, self.clean)

    @property
    def masked(self) -> tuple[Tensor, Tensor]:
        """What the bridge maps from, and to."""
        return self.corrupted[self.mask], self.final[self.mask]


@dataclass(frozen=True)
class Findings:
    layer: int
    metrics: dict[str, Metric]
    selectivity: Floats  # of every feature, on the fitting images; NaN if dead
    ablated: int
    activity_ratio: float  # what the random sets remove, over what the selective set does
    maps: list[tuple[int, Case, Tensor]]  # top features, each on the held-out image where it is most active


@torch.no_grad()
def study_features(bench: Bench, layer: int) -> Findings | str:
    """The findings, or why there are none."""
    images = _collect(bench, layer)
    fitting = [each for place, each in enumerate(images) if not is_held_out(place)]
    held_out = [each for place, each in enumerate(images) if is_held_out(place)]
    if not (_has_both_regions(fitting) and _has_both_regions(held_out)):
        return "It needs four or more images, with patches of object and of background."
    stage = _train_autoencoder(bench, layer, torch.cat([each.clean for each in fitting]))
    sae: SparseAutoencoder = stage.model

    def features(tokens: Tensor) -> Tensor:
        return sae.encode(tokens.to(bench.device)).cpu()

    fitting_codes, held_out_codes = (
        torch.stack([features(each.clean) for each in part]) for part in (fitting, held_out)
    )
    on_object, on_background = _region_means(fitting_codes, fitting)
    scores, live = selectivity(on_object, on_background), fitting_codes.amax(dim=(0, 1)) > 0
    count = min(bench.recipe.features.top, round(SMALL_DICTIONARY_SHARE * len(live)), int(scores.isfinite().sum()) // 2)
    if not count:
        return "The autoencoder has no live features. Lower autoencoder.l1."
    # Many features never fire on background. Among those, the most active come first.
    top = torch.tensor(np.lexsort((-on_object.numpy(), -scores.nan_to_num(-2).numpy()))[:count])

    activity = torch.stack([features(each.patched).mean(dim=0) for each in images]).mean(dim=0)
    drops, activity_ratio = Ablation(bench, layer, stage, top, activity, live).run()
    tokens = torch.cat([each.clean for each in held_out])
    error = sae.decode(held_out_codes.flatten(0, 1).to(bench.device)).cpu() - tokens
    cosines = bridge([each.masked for each in fitting], [each.masked for each in held_out])
    metrics = {
        "selectivity": point(float(selectivity(*_region_means(held_out_codes, held_out))[top].nanmean())),
        **drops,
        "bridge": estimate(cosines[:, :1]),
        "bridge_of_mean": estimate(cosines[:, 1:]),
        "sae_variance_explained": point(1 - float(error.square().mean() / tokens.var(dim=0).mean())),
        "sae_l0": point(float((held_out_codes > 0).sum(dim=-1).float().mean())),
        "sae_dead": point(1 - float(live.float().mean())),
    }
    maps = []
    for feature in top[on_object[top].argsort(descending=True)[:SHOWN_FEATURES]].tolist():
        best = int(held_out_codes[..., feature].sum(dim=1).argmax())
        maps.append((feature, held_out[best].case, held_out_codes[best, :, feature].clone()))
    return Findings(layer, metrics, scores.double().numpy(), count, activity_ratio, maps)


def is_held_out(place: int) -> bool:
    """One image in four, at odd and even places in turn: Pet's cats and dogs alternate, and both must be held out."""
    return place % 8 in (3, 6)


def _has_both_regions(images: list[Activations]) -> bool:
    return any(each.case.object.any() for each in images) and any(each.case.background.any() for each in images)


def _region_means(codes: Tensor, images: list[Activations]) -> tuple[Tensor, Tensor]:
    """From `[images, patches, features]`, each feature's mean on object patches and on background patches."""
    on_object = codes[torch.stack([each.case.object for each in images])]
    return on_object.mean(dim=0), codes[torch.stack([each.case.background for each in images])].mean(dim=0)


def _collect(bench: Bench, layer: int) -> list[Activations]:
    kind, cases, images = bench.recipe.masks[0], bench.cases[: bench.recipe.features.images], []
    with progress(f"activations of {bench.subject.name}", len(cases)) as advance:
        for case in cases:
            clean, corrupted = bench.traces(case, kind)
            parts = (clean.hidden[layer], corrupted.hidden[layer], bench.subject.adapter.norm(clean.hidden[-1]))
            images.append(Activations(case, case.masks[kind], *(part[0, -len(case.object) :].cpu() for part in parts)))
            advance(1)
    return images


def _train_autoencoder(bench: Bench, layer: int, tokens: Tensor) -> Stage:
    settings = bench.recipe.autoencoder
    with seeded(bench.seed, "autoencoder"):
        model = SparseAutoencoder(settings, tokens.shape[1])
    stage = Stage(
        "autoencoder", f"on {bench.subject.name}", model.to(bench.device), settings, bench.seed, bench.subject.arguments
    )
    batches = endless(lambda: tokens[torch.randint(len(tokens), (settings.train.batch_size,))].to(bench.device))
    feed = {"inputs": bench.checksum, "layer": layer, "tokens": len(tokens)}
    with torch.enable_grad():
        bench.stages.train(stage, batches, lambda: tokens.to(bench.device), feed)
    return stage
