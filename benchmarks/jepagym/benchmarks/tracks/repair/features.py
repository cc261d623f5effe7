"""At the layer of peak drift: a sparse autoencoder, the ablation of its selective features, and the linear bridge."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from jepagym.benchmarks.scoring.bootstrap import Floats
from jepagym.benchmarks.stages import Stage
from jepagym.benchmarks.tracks.repair import patching
from jepagym.benchmarks.tracks.repair.autoencoder import SparseAutoencoder, matched, selectivity
from jepagym.benchmarks.tracks.repair.bench import Bench
from jepagym.benchmarks.tracks.repair.bridge import bridge
from jepagym.benchmarks.tracks.repair.cases import Case
from jepagym.benchmarks.tracks.repair.metrics import estimate, point, sign_flip_p
from jepagym.core.console import progress
from jepagym.core.runtime import seeded
from jepagym.core.training import endless
from jepagym.leaderboards.schema import Metric
from jepagym.leaderboards.tables import REPAIR_METRICS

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
    """The findings, or why there are none. Every fourth image is held out from all fitting and choosing."""
    images = _collect(bench, layer)
    fitting, held_out = [each for place, each in enumerate(images) if place % 4 != 3], images[3::4]
    if not held_out or not all(
        any(getattr(each.case, region).any() for each in part)
        for region in ("object", "background")
        for part in (fitting, held_out)
    ):
        return "It needs four or more images, with patches of object and of background."
    stage = _train_autoencoder(bench, layer, torch.cat([each.clean for each in fitting]))
    sae: SparseAutoencoder = stage.model

    def features(tokens: Tensor) -> Tensor:
        return sae.encode(tokens.to(bench.device)).cpu()

    def region_means(part: list[Activations]) -> list[Tensor]:
        regions = [(features(each.clean), each.case) for each in part]
        return [
            torch.cat([x[getattr(case, region)] for x, case in regions]).mean(dim=0)
            for region in ("object", "background")
        ]

    on_object, on_background = region_means(fitting)
    scores = selectivity(on_object, on_background)
    live = torch.stack([features(each.clean).amax(dim=0) for each in fitting]).amax(dim=0) > 0
    count = min(bench.recipe.features.top, round(SMALL_DICTIONARY_SHARE * len(live)), int(scores.isfinite().sum()) // 2)
    if not count:
        return "The autoencoder has no live features. Lower autoencoder.l1."
    # Many features never fire on background. Among those, the most active come first.
    top = torch.tensor(np.lexsort((-on_object.numpy(), -scores.nan_to_num(-2).numpy()))[:count].copy())

    activity = torch.stack([features(each.patched).mean(dim=0) for each in images]).mean(dim=0)
    rescues, removed = _ablate(bench, layer, stage, top, activity, live)
    tokens = torch.cat([each.clean for each in held_out])
    codes = features(tokens)
    unexplained = (sae.decode(codes.to(bench.device)).cpu() - tokens).square().mean() / tokens.var(dim=0).mean()
    cosines = bridge(
        *([(each.corrupted[each.mask], each.final[each.mask]) for each in part] for part in (fitting, held_out))
    )
    values = [
        point(float(selectivity(*region_means(held_out))[top].nanmean())),
        estimate(rescues, lambda means: 1 - means[..., 1] / means[..., 0]),
        estimate(rescues, lambda means: 1 - means[..., 2] / means[..., 0]),
        point(sign_flip_p(rescues[:, 2] - rescues[:, 1])),
        estimate(cosines[:, :1]),
        estimate(cosines[:, 1:]),
        point(1 - float(unexplained)),
        point(float((codes > 0).sum(dim=1).float().mean())),
        point(1 - float(live.float().mean())),
    ]
    maps = []
    for feature in top[on_object[top].argsort(descending=True)[:SHOWN_FEATURES]].tolist():
        by_image = codes[:, feature].view(len(held_out), -1)
        best = int(by_image.sum(dim=1).argmax())
        maps.append((feature, held_out[best].case, by_image[best]))
    ratio = removed / max(float(activity[top].sum()), 1e-12)
    return Findings(layer, dict(zip(NAMES, values, strict=True)), scores.double().numpy(), count, ratio, maps)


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


def _ablate(
    bench: Bench, layer: int, stage: Stage, top: Tensor, activity: Tensor, live: Tensor
) -> tuple[Floats, float]:
    """Each image's rescue: whole, less the selective features, and less matched random ones."""
    adapter, kind, settings = bench.subject.adapter, bench.recipe.masks[0], bench.recipe.features

    def rescues(case: Case) -> dict[str, Tensor]:
        clean, corrupted = bench.traces(case, kind)
        context, target = patching.context_tokens(case.masks[kind], clean), adapter.norm(clean.hidden[-1])
        patched, prefix = (
            torch.where(context[:, None], clean.hidden[layer], corrupted.hidden[layer]),
            len(context) - len(case.object),
        )
        sets = [top[:0], top, *(matched(activity, top, live) for _ in range(settings.controls))]
        ablated = [
            torch.cat([patched[:, :prefix], stage.model.without(patched[:, prefix:], chosen)], dim=1) for chosen in sets
        ]
        distances = torch.stack(
            [
                patching.distance(patching.resume(adapter, corrupted, layer + 1, each), target, context)
                for each in ablated
            ]
        )
        found = 1 - distances / patching.distance(adapter.norm(corrupted.hidden[-1]), target, context)
        removed = torch.stack([activity[chosen].sum() for chosen in sets[2:]]).mean()
        return {"rescues": torch.stack([found[0], found[1], found[2:].mean()]), "removed": removed}

    done = bench.for_each(
        "ablating", bench.cases[: settings.images], [stage.checksum, len(top), settings.controls], rescues
    )
    return torch.stack([each["rescues"] for each in done]).numpy(), float(
        torch.stack([each["removed"] for each in done]).mean()
    )
