"""Taking features out of the patched activation: the selective ones, and random ones that are as active."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jepagym.benchmarks.stages import Stage
from jepagym.benchmarks.tracks.repair import patching
from jepagym.benchmarks.tracks.repair.autoencoder import matched
from jepagym.benchmarks.tracks.repair.bench import Bench
from jepagym.benchmarks.tracks.repair.cases import Case
from jepagym.benchmarks.tracks.repair.metrics import estimate, point, sign_flip_p
from jepagym.leaderboards.schema import Metric

WHOLE, SELECTIVE, RANDOM = range(3)


@dataclass(frozen=True)
class Ablation:
    bench: Bench
    layer: int
    autoencoder: Stage
    selective: Tensor  # the features' numbers
    activity: Tensor  # each feature's mean in the patched activations
    live: Tensor

    def run(self) -> tuple[dict[str, Metric], float]:
        """The metrics, and the activity of the random sets over that of the selective one."""
        settings = self.bench.recipe.features
        inputs = [self.autoencoder.checksum, self.selective.tolist(), settings.controls]
        done = self.bench.for_each("ablating", self.bench.cases[: settings.images], inputs, self._one_image)
        rescues, removed = (torch.stack([each[name] for each in done]).numpy() for name in ("rescues", "removed"))
        metrics = {
            "rescue_drop": estimate(rescues, lambda means: 1 - means[..., SELECTIVE] / means[..., WHOLE]),
            "rescue_drop_random": estimate(rescues, lambda means: 1 - means[..., RANDOM] / means[..., WHOLE]),
            "rescue_drop_p": point(sign_flip_p(rescues[:, RANDOM] - rescues[:, SELECTIVE])),
        }
        return metrics, float(removed.mean()) / max(float(self.activity[self.selective].sum()), 1e-12)

    def _one_image(self, case: Case) -> dict[str, Tensor]:
        adapter, recipe, layer = self.bench.subject.adapter, self.bench.recipe, self.layer
        clean, corrupted = self.bench.traces(case, recipe.masks[0])
        context, target = patching.context_tokens(case.masks[recipe.masks[0]], clean), adapter.norm(clean.hidden[-1])
        patched = patching.overwritten(corrupted.hidden[layer], context, clean.hidden[layer])
        prefix, patches = patched.tensor_split([-len(case.object)], dim=1)
        unpatched = patching.distance(adapter.norm(corrupted.hidden[-1]), target, context)

        def rescue_without(features: Tensor) -> Tensor:
            tokens = torch.cat([prefix, self.autoencoder.model.without(patches, features)], dim=1)
            output = patching.resume(adapter, corrupted, layer + 1, tokens)
            return 1 - patching.distance(output, target, context) / unpatched

        controls = torch.stack(
            [matched(self.activity, self.selective, self.live) for _ in range(recipe.features.controls)]
        )
        random = torch.stack([rescue_without(control) for control in controls]).mean()
        rescues = torch.stack([rescue_without(self.selective[:0]), rescue_without(self.selective), random])
        return {"rescues": rescues, "removed": self.activity[controls].sum(dim=1).mean()}
