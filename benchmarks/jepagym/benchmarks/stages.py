"""Training stages. A stage is skipped when its weights exist under the same key, which also gives resume."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import nn

from jepagym.benchmarks.request import Request
from jepagym.benchmarks.run_folder import claim, short_key
from jepagym.core import __version__, checkpoint, distributed, files
from jepagym.core.config import as_dict
from jepagym.core.console import note
from jepagym.core.errors import require
from jepagym.core.history import CHECKPOINT, History, summary_writer
from jepagym.core.interfaces import Spec
from jepagym.core.plugins import Plugin
from jepagym.core.runtime import derive_seed, hardware, seeded
from jepagym.core.training import TrainConfig, fit

STAGES, WEIGHTS = "stages", "weights.safetensors"


@dataclass(eq=False)
class Stage:
    """A model with all that decides how it is trained. `Stages.train` fills in `folder`, `record` and `checksum`."""

    role: str
    name: str
    model: Any
    settings: Any  # a config with a field `train`
    seed: int
    arguments: Mapping[str, Any] | None = None  # a plug-in's; None for our own models
    upstream: "Stage | None" = None
    frame_shape: tuple[int, int, int] | None = None  # kept with the weights, so a tokenizer can be rebuilt from them
    folder: Path | None = None
    record: dict[str, Any] = field(default_factory=dict)
    checksum: str = ""
    batch_size: int = field(init=False)  # this process's share

    def __post_init__(self) -> None:
        self.batch_size = distributed.share(self.settings.train.batch_size) if hasattr(self.model, "loss") else 0

    @property
    def rests_on_plugin(self) -> bool:
        return self.arguments is not None or (self.upstream is not None and self.upstream.rests_on_plugin)

    @property
    def parameters(self) -> int:
        """Those that are trained, so not a target encoder's copies; or all of a frozen model's."""
        weights = list(self.model.parameters()) if isinstance(self.model, nn.Module) else []
        return sum(weight.numel() for weight in [each for each in weights if each.requires_grad] or weights)

    def departures(self) -> list[str]:
        own = self.model.departures() if self.arguments is None else []
        return [f"{self.role}.{departure}" for departure in own]

    def load(self, folder: Path) -> None:
        saved = checkpoint.load(folder / WEIGHTS)
        if isinstance(self.model, nn.Module):
            checkpoint.restore(self.model.eval(), saved.tensors, folder / WEIGHTS)
        self.folder, self.record, self.checksum = folder, saved.record, checkpoint.checksum(saved.tensors)


def build_stage(
    plugin: Plugin, spec: Spec, settings: Any, needs: Sequence[str], upstream: Stage | None = None
) -> Stage:
    with seeded(spec.seed, plugin.role, "weights"), torch.enable_grad():
        model = plugin.build(spec, settings, needs)
    if isinstance(model, nn.Module):
        model.to(spec.device).eval()
    trainable = isinstance(model, nn.Module) and any(weight.requires_grad for weight in model.parameters())
    require(
        trainable or not hasattr(model, "loss"),
        f"{plugin.name} has a loss, but is not a torch.nn.Module with parameters to train. Make it one, or drop loss.",
    )
    arguments = None if plugin.builtin else plugin.arguments
    return Stage(plugin.role, plugin.name, model, settings, spec.seed, arguments, upstream, spec.frame_shape)


@dataclass(frozen=True)
class Stages:
    """The stages of the run in `folder`."""

    folder: Path
    data: Mapping[str, Any]  # identifies the protocol and the training data
    device: torch.device
    request: Request = field(default_factory=Request)
    data_is_plugin: bool = False

    @property
    def root(self) -> Path:
        return self.folder / STAGES

    def train(
        self,
        stage: Stage,
        batches: Callable[[int], Iterator[Any]],
        sample: Callable[[], Any],
        feed: Mapping[str, Any] | None = None,
    ) -> None:
        """`feed` describes whatever shapes this stage's batches alone."""
        if stage.folder is not None:
            return
        description = self._describe(stage) | dict(feed or {})
        folder = self.root / f"{stage.role}-{short_key(description)}"
        label = f"{stage.role.replace('_', ' ')} {stage.name}, seed {stage.seed}"
        # We can't see whether the user's code has changed.
        trusted = self.request.reuse_plugins or not (stage.rests_on_plugin or self.data_is_plugin)
        writer = distributed.is_writer()
        with _kept(folder, trusted, self.request.shared_stages) if writer else nullcontext():
            if distributed.agreed((folder / WEIGHTS).exists()):
                note(f"{label}: already trained")
            else:
                outcome = self._fit(stage, batches, sample, folder, label)
                if writer:
                    weights = stage.model.state_dict() if isinstance(stage.model, nn.Module) else {}
                    checkpoint.save(folder / WEIGHTS, weights, description | outcome)
                    (folder / CHECKPOINT).unlink(missing_ok=True)
        distributed.agreed()
        stage.load(folder)

    def _describe(self, stage: Stage) -> dict[str, Any]:
        upstream = stage.upstream
        return {
            "name": stage.name,
            "settings": as_dict(stage.settings),
            "arguments": repr(stage.arguments and sorted(stage.arguments.items())),
            "seed": stage.seed,
            "version": __version__,
            "data": self.data,
            # With its weights, so that nothing trained on an earlier version of a plug-in is ever taken for current.
            "upstream": upstream and upstream.folder and [upstream.folder.name, upstream.checksum],
        }

    def _fit(
        self, stage: Stage, batches: Callable[[int], Iterator[Any]], sample: Callable[[], Any], folder: Path, label: str
    ) -> dict[str, Any]:
        history = History()
        if isinstance(stage.model, nn.Module):
            history = fit(
                stage.model,
                batches,
                stage.settings.train if hasattr(stage.model, "loss") else TrainConfig(steps=0),  # hooks alone
                folder,
                seed=derive_seed(stage.seed, stage.role),
                device=self.device,
                label=label,
                sample=sample,
                tensorboard=self.request.tensorboard,
            )
        return {
            "frame_shape": stage.frame_shape,
            "steps": history.step,
            "seconds": history.seconds,
            "hardware": hardware(self.device),
            "world_size": distributed.size(),
            "log": history.rows,
        }


@contextmanager
def open_stages(
    request: Request,
    configuration: Mapping[str, Any],
    data: Mapping[str, Any],
    device: torch.device,
    data_is_plugin: bool = False,
) -> Iterator[Stages]:
    """Claim the run's folder. Under `torchrun` the writer does, and the others learn where it is."""
    if request.tensorboard:
        summary_writer()  # fails now if it is missing
    with claim(request.out, configuration) if distributed.is_writer() else nullcontext() as folder:
        for path in folder.glob(f"{STAGES}/*/[!.]*.safetensors") if folder else []:
            checkpoint.load(path)  # a corrupt file stops the run now, and not after other stages have trained
        yield Stages(distributed.agreed(folder), data, device, request, data_is_plugin)


@contextmanager
def _kept(folder: Path, trusted: bool, shared: Path | None) -> Iterator[None]:
    """Drop what can't be trusted. In a sweep, one job trains a stage, and the others wait and copy it."""
    if not trusted:
        for name in (WEIGHTS, CHECKPOINT):
            (folder / name).unlink(missing_ok=True)
    if not trusted or shared is None:
        yield
        return
    with FileLock(shared / f".{folder.name}.lock"):
        _copy_weights(shared / folder.name, folder)
        yield
        _copy_weights(folder, shared / folder.name)


def _copy_weights(source: Path, target: Path) -> None:
    if (source / WEIGHTS).exists() and not (target / WEIGHTS).exists():
        with files.atomic(target / WEIGHTS) as draft:
            shutil.copyfile(source / WEIGHTS, draft)


def world_size(stages: Iterable[Stage]) -> int:
    """The most processes that shared any of these stages."""
    return max((stage.record.get("world_size", 1) for stage in stages), default=1)


def budget(stages_by_seed: list[list[Stage]]) -> dict[str, Any]:
    """The fields of an entry that its stages decide. Seconds are the mean over seeds."""
    first = stages_by_seed[0]
    seconds = sum(stage.record["seconds"] for stages in stages_by_seed for stage in stages) / len(stages_by_seed)
    return {
        "parameters": sum(stage.parameters for stage in first),
        "training_steps": sum(stage.record["steps"] for stage in first),
        "seconds": round(seconds, 1),
        "hardware": "; ".join(sorted({stage.record["hardware"] for stages in stages_by_seed for stage in stages})),
        "departures": [departure for stage in first for departure in stage.departures()],
    }
