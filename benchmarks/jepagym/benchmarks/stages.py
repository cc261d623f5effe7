"""Training stages. A stage is skipped when its weights exist under the same key, which also gives resume."""

import math
import shutil
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import nn

from jepagym.benchmarks.request import Request
from jepagym.benchmarks.run_folder import claim, default_folder, short_key
from jepagym.core import KEY_VERSION, checkpoint, distributed, files
from jepagym.core.config import as_dict, as_stored
from jepagym.core.console import note
from jepagym.core.contents import Origin
from jepagym.core.errors import require
from jepagym.core.history import CHECKPOINT, History
from jepagym.core.interfaces import Spec
from jepagym.core.memory import fitting_in_memory
from jepagym.core.modes import held_in_eval
from jepagym.core.plugins import Plugin
from jepagym.core.recipes import Use
from jepagym.core.runtime import derive_seed, hardware, seeded
from jepagym.core.trackers import summary_writer, wandb_module, wandb_run
from jepagym.core.training import TrainConfig, fit, step_flops

STAGES, WEIGHTS = "stages", "weights.safetensors"
WITNESS_TOLERANCE = 0.02  # another processor rounds otherwise
Watch = Callable[[], Mapping[str, float]]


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
    origin: Origin = field(default_factory=Origin)
    keep_in_eval: Sequence[nn.Module] = ()
    use: Use | None = None  # its settings beside the paper's
    witness: Callable[[], list[float] | None] | None = None  # a few numbers that change if a plug-in's output does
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
        return self.use.departures() if self.use else []

    def load(self, folder: Path) -> None:
        """Only on top of the very weights and code that it was trained on."""
        saved = checkpoint.load(folder / WEIGHTS)
        if self.upstream is not None:
            require(
                saved.record["upstream"][1] == self.upstream.checksum,
                f"{folder} was trained on other weights of {self.upstream.name} than the run now holds: that was "
                "trained again, by a run that did not finish. Finish that run, with --reuse-plugins to resume it.",
            )
        if isinstance(self.model, nn.Module):
            checkpoint.restore(self.model.eval(), saved.tensors, folder / WEIGHTS)
        self.folder, self.record, self.checksum = folder, saved.record, checkpoint.checksum(saved.tensors)
        if self.witness is not None and (expected := saved.record.get("witness")):
            found = self.witness()
            require(
                found is not None and math.dist(found, expected) <= WITNESS_TOLERANCE * math.hypot(*expected),
                f"{self.name} no longer gives the output that the later stages of {folder.parents[1]} were trained on. "
                "Restore its code and arguments, or train the run again without --reuse-plugins.",
            )


def build_stage(
    plugin: Plugin, spec: Spec, settings: Any, needs: Sequence[str], upstream: Stage | None = None
) -> Stage:
    copies = 4 if plugin.builtin and spec.device == "cpu" else 1  # with gradients, and Adam's two moments
    with (
        seeded(spec.seed, plugin.role, "weights"),
        torch.enable_grad(),
        fitting_in_memory(plugin.name, plugin.role, copies),
    ):
        model = plugin.build(spec, settings, needs)
        keep_in_eval = held_in_eval(model) if isinstance(model, nn.Module) else []
        if isinstance(model, nn.Module):
            model.to(spec.device).eval()
    trainable = isinstance(model, nn.Module) and any(weight.requires_grad for weight in model.parameters())
    require(
        trainable or not hasattr(model, "loss"),
        f"{plugin.name} has a loss, but is not a torch.nn.Module with parameters to train. Make it one, or drop loss.",
    )
    if hasattr(model, "loss"):
        require(
            all(earlier() is not model for earlier in plugin.trained),
            f"{plugin.name} returned the same network twice, so one training would go on from another. "
            "Make a new one at each call.",
        )
        plugin.trained.append(weakref.ref(model))
    arguments, origin = None if plugin.builtin else plugin.arguments, Origin.of(plugin, model)
    return Stage(
        plugin.role,
        plugin.name,
        model,
        settings,
        spec.seed,
        arguments,
        upstream,
        spec.frame_shape,
        origin,
        keep_in_eval,
    )


def use_of(plugin: Plugin, stage: Stage, paper: Any, section: str | None = None) -> Use:
    """A plug-in that is not given our config is reached by its section `train` alone, and a frozen one by none."""
    unused = list(getattr(stage.model, "unused_settings", ()))
    if not plugin.builtin and plugin.config_class is None:
        unused = [name for name in vars(stage.settings) if name != "train"]
    if not hasattr(stage.model, "loss"):
        unused.append("train")
    return Use(section or plugin.role, stage.settings, paper, plugin.name if plugin.builtin else None, unused)


@dataclass(frozen=True)
class Stages:
    """The stages of the run in `folder`."""

    folder: Path
    data: Mapping[str, Any]  # identifies the protocol and the training data
    device: torch.device
    request: Request = field(default_factory=Request)
    data_is_plugin: bool = False
    digest: str | None = None  # of all the data, where `data` covers only a part
    shared: Path | None = None  # where other runs leave stages for this one to copy

    @property
    def root(self) -> Path:
        return self.folder / STAGES

    def train(
        self,
        stage: Stage,
        batches: Callable[[int], Iterator[Any]],
        sample: Callable[[], Any],
        feed: Mapping[str, Any] | None = None,
        watch: Watch | None = None,
    ) -> None:
        """`feed` describes whatever shapes this stage's batches alone."""
        if stage.folder is not None:
            return
        description = self._describe(stage) | dict(feed or {})
        folder = distributed.agreed(self._folder(stage, description))
        label = f"{stage.role.replace('_', ' ')} {stage.name}, seed {stage.seed}"
        # We can't see whether the user's code has changed.
        trusted = self.request.reuse_plugins or not (stage.rests_on_plugin or self.data_is_plugin)
        writer = distributed.is_writer()
        with _kept(folder, trusted, self.shared) if writer else nullcontext():
            if distributed.agreed((folder / WEIGHTS).exists()):
                note(f"{label}: already trained")
            else:
                outcome = self._fit(stage, batches, sample, folder, label, watch)
                if writer:
                    weights = stage.model.state_dict() if isinstance(stage.model, nn.Module) else {}
                    checkpoint.save(folder / WEIGHTS, weights, description | outcome)
                    (folder / CHECKPOINT).unlink(missing_ok=True)
        distributed.agreed()
        stage.load(folder)

    def adopt(self, stage: Stage) -> None:
        """Load a stage that another process of this run has trained."""
        if stage.folder is None:
            stage.load(self._folder(stage, self._describe(stage)))

    def _folder(self, stage: Stage, description: dict[str, Any]) -> Path:
        """The first release left the digest out of the key, and its stages are kept."""
        earlier = self.root / f"{stage.role}-{short_key(description)}"
        if self.digest is None or earlier.exists():
            return earlier
        return self.root / f"{stage.role}-{short_key([description, self.digest])}"

    def _describe(self, stage: Stage) -> dict[str, Any]:
        upstream = stage.upstream
        return {
            "name": stage.name,
            "settings": as_stored(stage.settings),
            "arguments": repr(stage.arguments and sorted(stage.arguments.items())),
            "seed": stage.seed,
            "version": KEY_VERSION,
            "data": self.data,
            # With its weights, so that nothing trained on an earlier version of a plug-in is ever taken for current.
            "upstream": upstream and upstream.folder and [upstream.folder.name, upstream.checksum],
        }

    def _fit(
        self,
        stage: Stage,
        batches: Callable[[int], Iterator[Any]],
        sample: Callable[[], Any],
        folder: Path,
        label: str,
        watch: Watch | None,
    ) -> dict[str, Any]:
        history, tracked = History(), partial(wandb_run, self.folder, label, as_dict(stage.settings), folder)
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
                keep_in_eval=stage.keep_in_eval,
                watch=watch,
                wandb=tracked if self.request.wandb else None,
            )
        flops = 0
        if history.step:
            flops = step_flops(stage.model, batches, stage.settings.train, self.device, stage.keep_in_eval)
        return {
            "frame_shape": stage.frame_shape,
            "steps": history.step,
            "seconds": history.seconds,
            "flops": history.step * flops,
            "witness": stage.witness and stage.witness(),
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
    """Claim the run's folder. Under `torchrun` the writer does, and the others learn where it is.

    A name doesn't tell one live object from another, so a run that has any never takes a finished run's default folder.
    It copies what it can from that run's stages.
    """
    if request.tensorboard:
        summary_writer()  # fails now if it is missing
    if request.wandb:
        wandb_module()
    afresh, shared = request.has_live_objects and request.out is None, request.shared_stages
    with claim(request.out, configuration, afresh) if distributed.is_writer() else nullcontext() as folder:
        for path in folder.glob(f"{STAGES}/*/[!.]*.safetensors") if folder else []:
            checkpoint.load(path)  # a corrupt file stops the run now, and not after other stages have trained
        if folder and afresh and folder != default_folder(configuration):
            shared = default_folder(configuration) / STAGES
        digest = configuration.get("digest")
        yield Stages(distributed.agreed(folder), data, device, request, data_is_plugin, digest, shared)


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
    flops: list[Any] = [stage.record.get("flops") for stage in first]  # the first release counted none
    seconds = sum(stage.record["seconds"] for stages in stages_by_seed for stage in stages) / len(stages_by_seed)
    return {
        "parameters": sum(stage.parameters for stage in first),
        "training_steps": sum(stage.record["steps"] for stage in first),
        "seconds": round(seconds, 1),
        "flops": None if None in flops else float(sum(flops)),
        "hardware": "; ".join(sorted({stage.record["hardware"] for stages in stages_by_seed for stage in stages})),
        "departures": [departure for stage in first for departure in stage.departures()],
    }
