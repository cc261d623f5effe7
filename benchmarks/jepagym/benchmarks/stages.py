"""A stage is one network's training. Its weights are stored under a key of all that decides them.

So unchanged work is skipped or resumed, changed work gets a new folder, and no weights are ever replaced.
"""

import json
import math
import os
import shutil
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from filelock import FileLock
from torch import nn

from jepagym.benchmarks import migrations
from jepagym.benchmarks.config import RunConfig
from jepagym.benchmarks.store.run_folder import claim, default_folder, short_key
from jepagym.core import checkpoint, distributed, files
from jepagym.core.config import as_dict
from jepagym.core.console import note
from jepagym.core.contents import Origin, initial_checksum, weights_checksum
from jepagym.core.errors import require
from jepagym.core.history import CHECKPOINT, History
from jepagym.core.hooks import hooks_of
from jepagym.core.interfaces import Spec
from jepagym.core.memory import fitting_in_memory
from jepagym.core.modes import held_in_eval
from jepagym.core.plugins import Plugin
from jepagym.core.recipes import Use
from jepagym.core.runtime import derive_seed, hardware, seeded
from jepagym.core.source import source_checksum
from jepagym.core.trackers import summary_writer, wandb_module, wandb_run
from jepagym.core.training import TrainConfig, endless, fit, step_flops, steps_within, training_flops
from jepagym.leaderboards.suites import MOST_FLOPS
from jepagym.worldmodels.forecaster import Part

STAGES = "stages"
WEIGHTS = "weights.safetensors"
WITNESS_TOLERANCE = 0.02  # another processor rounds otherwise
REASONS = {  # for training a stage again, by the first part of its key that differs
    "live": "a live object may hold anything",
    "code": "its code has changed",
    "arguments": "its arguments have changed",
    "settings": "its settings have changed",
    "initial": "its initial weights or constants have changed",
    "loop": "the training loop has changed",
    "data": "its data has changed",
    "upstream": "the stage before it has changed",
}

Watch = Callable[[], Mapping[str, float]]


@dataclass(frozen=True)
class Batches:
    """What a stage learns from."""

    stream: Callable[[int], Iterator[Any]]  # from a step on
    sample: Callable[[], Any]  # one large batch, for statistics
    description: Mapping[str, Any] = field(default_factory=dict)  # of whatever shapes this stage's batches alone


@dataclass(eq=False, kw_only=True)
class Stage(Part):
    """A network with all that decides how it is trained. Its weights fill in `folder`, `record` and `checksum`."""

    role: str
    use: Use  # its settings, beside the paper's
    seed: int
    origin: Origin
    upstream: "Stage | None" = None
    frame_shape: tuple[int, int, int] | None = None  # kept with the weights, so a tokenizer can be rebuilt from them
    initial: str = ""  # the checksum of the new model, where its code and seed don't decide that
    keep_in_eval: Sequence[nn.Module] = ()
    witness: Callable[[], list[float] | None] | None = None  # a few numbers that change if a plug-in's output does
    rebuild: Callable[[], "Stage"] | None = None  # gives it again, as it was before training
    batches: Batches | None = None
    others: Sequence["Stage"] = ()  # of the same model, which come first in its budget
    completes: Any = None  # the whole model, if this stage is the last that it lacks
    folder: Path | None = None
    record: dict[str, Any] = field(default_factory=dict)
    checksum: str = ""
    batch_size: int = field(init=False)  # this process's share

    def __post_init__(self) -> None:
        self.builtin = self.origin.builtin
        self.trained = not hasattr(self.model, "loss")
        self.batch_size = 0 if self.trained else distributed.share(self.settings.train.batch_size)

    @property
    def settings(self) -> Any:
        return self.use.settings

    @property
    def label(self) -> str:
        return f"{self.role.replace('_', ' ')} {self.name}, seed {self.seed}"

    @property
    def is_edited(self) -> bool:
        """Whether its weights may have come from other code or arguments than it now runs with."""
        if self.record["code"] is None:  # an earlier release recorded none. Our own models still give what they gave
            return not self.builtin
        return (self.record["code"], self.record["arguments"]) != (self.origin.code, self.origin.arguments)

    @property
    def parameters(self) -> int:
        """Those that are trained, so not a target encoder's copies; or all of a frozen model's."""
        weights = list(self.model.parameters()) if isinstance(self.model, nn.Module) else []
        learned = [weight for weight in weights if weight.requires_grad]
        return sum(weight.numel() for weight in learned or weights)

    def budget(self, share: float = 1.0) -> float | None:
        """In FLOPs, if they set its steps. Of the other stages, one that is yet to train counts with its own budget."""
        flops = self.settings.train.flops if hasattr(self.model, "loss") else None
        if flops != "rest":
            return flops and share * flops
        spent = (stage.record["flops"] if stage.record else stage.budget(share) for stage in self.others)
        return share * MOST_FLOPS - sum(filter(None, spent))

    def learn_from(self, draw: Callable[[int], Any], sample_size: int) -> Self:
        """`draw` gives a batch of the size that it is asked for, by torch's global generator."""
        self.batches = Batches(endless(partial(draw, self.batch_size)), partial(draw, sample_size))
        return self

    def load(self, folder: Path) -> None:
        """Only on top of the very weights that it was trained on."""
        saved = checkpoint.load(folder / WEIGHTS)
        if self.upstream is not None:
            require(
                saved.record["upstream"][1] == self.upstream.checksum,
                f"{folder} was trained on other weights of {self.upstream.name} than the run now holds. "
                "Start the run again.",
            )
        if isinstance(self.model, nn.Module):
            checkpoint.restore(self.model.eval(), saved.tensors, folder / WEIGHTS)
        self.folder = folder
        self.record = migrations.upgrade_stage(saved.record, folder.name)
        self.checksum = checkpoint.checksum(saved.tensors)
        self.trained = self.trained or self.record["steps"] > 0
        if self.witness is not None and (expected := saved.record.get("witness")):
            found = self.witness()
            require(
                found is not None and math.dist(found, expected) <= WITNESS_TOLERANCE * math.hypot(*expected),
                f"{self.name} no longer gives the output that the later stages of {folder.parents[1]} were trained on. "
                "Restore its code and arguments, or train it again with another --out.",
            )


def build_stage(
    plugin: Plugin, spec: Spec, use: Use, needs: Sequence[str] = (), upstream: Stage | None = None
) -> Stage:
    copies = 4 if plugin.builtin and spec.device == "cpu" else 1  # with gradients, and Adam's two moments
    with (
        seeded(spec.seed, plugin.role, "weights"),
        torch.enable_grad(),
        fitting_in_memory(plugin.name, plugin.role, copies),
    ):
        model = plugin.build(spec, use.settings, needs)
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
    stage = Stage(
        role=plugin.role,
        name=plugin.name,
        model=model,
        use=_as_read_by(plugin, model, use),
        seed=spec.seed,
        origin=Origin.of(plugin, model),
        upstream=upstream,
        frame_shape=spec.frame_shape,
        keep_in_eval=keep_in_eval,
        rebuild=partial(build_stage, plugin, spec, use, needs, upstream),
    )
    if not plugin.builtin:
        stage.initial = initial_checksum(plugin, model)
    elif hasattr(model, "pretraining"):
        stage.initial = weights_checksum(model)
    return stage


def builtin_stage(role: str, name: str, model: nn.Module, use: Use, seed: int, upstream: Stage | None = None) -> Stage:
    """For a network of ours that has no name to be chosen by, such as a decoder."""
    origin = Origin(source_checksum(type(model)))
    return Stage(role=role, name=name, model=model, use=use, seed=seed, origin=origin, upstream=upstream)


def _as_read_by(plugin: Plugin, model: Any, use: Use) -> Use:
    unused = list(getattr(model, "unused_settings", ())) if plugin.builtin else []  # with this tokenizer
    if not hasattr(model, "loss"):
        unused.append("train")
    if plugin.builtin:
        return replace(use, unused=unused)
    hooks = ", ".join(hooks_of(plugin.role, model)) or "no optional hook"
    return replace(use, unused=unused, hooks=f"{plugin.name} has: {hooks}")


@dataclass(frozen=True)
class StageStore:
    """The stages of the run in `folder`."""

    folder: Path
    data: Mapping[str, Any]  # identifies the protocol and the training data
    device: torch.device
    config: RunConfig
    digest: str | None = None  # of all the data, where `data` covers only a part
    shared: Path | None = None  # where other runs leave stages for this one to copy
    earlier: Sequence[Mapping[str, Any]] = ()  # the records of the stages that the folder held, the latest first

    @property
    def root(self) -> Path:
        return self.folder / STAGES

    def train(self, stage: Stage, watch: Watch | None = None) -> None:
        """Give it its weights, by training unless they are stored."""
        if stage.folder is not None:
            return
        assert stage.batches is not None
        description = self._describe(stage) | dict(stage.batches.description)
        folder = distributed.broadcast(self.root / f"{stage.role}-{short_key(description)}")
        is_main = distributed.is_main_process()
        with _shared(folder, self.shared) if is_main else nullcontext():
            if distributed.broadcast((folder / WEIGHTS).exists()):
                note(f"{stage.label}: already trained")
            else:
                if reason := self._why_again(description):
                    note(f"{stage.label}: training again, since {reason}. The earlier weights are kept.")
                outcome = self._fit(stage, stage.batches, folder, watch)
                if is_main:
                    weights = stage.model.state_dict() if isinstance(stage.model, nn.Module) else {}
                    checkpoint.save(folder / WEIGHTS, weights, description | outcome)
                    (folder / CHECKPOINT).unlink(missing_ok=True)
        if is_main:
            files.write(self._pointer(stage), folder.name)
        distributed.broadcast()
        stage.load(folder)

    def adopt(self, stage: Stage) -> None:
        """Load a stage that another process of this run has trained."""
        if stage.folder is None:
            stage.load(self.root / self._pointer(stage).read_text())

    def _pointer(self, stage: Stage) -> Path:
        """It names the stage's folder. Another process would find another key, for a model that ignores the seed."""
        upstream = stage.upstream and stage.upstream.checksum
        return self.root / f".{short_key([stage.label, as_dict(stage.settings), upstream])}"

    def _describe(self, stage: Stage) -> dict[str, Any]:
        upstream = stage.upstream
        return {
            "role": stage.role,
            "name": stage.name,
            "seed": stage.seed,
            "live": uuid.uuid4().hex if stage.origin.live else None,  # so it is never taken for an earlier one
            "code": stage.origin.code,
            "arguments": dict(stage.origin.arguments),
            "settings": as_dict(stage.settings),
            "budget": stage.budget(self.config.budget_share),
            "initial": stage.initial,
            "loop": source_checksum(fit),
            "data": {**self.data, "digest": self.digest},
            "upstream": upstream and upstream.folder and [upstream.folder.name, upstream.checksum],
        }

    def _why_again(self, description: dict[str, Any]) -> str | None:
        wanted = json.loads(json.dumps(description))
        for record in self.earlier:
            if all(record[key] == wanted[key] for key in ("role", "name", "seed")):
                if record["code"] is None:
                    return "an earlier release did not record the code that trained it"
                return next((reason for key, reason in REASONS.items() if record[key] != wanted[key]), None)
        return None

    def _with_steps(self, stage: Stage, batches: Batches) -> TrainConfig:
        if not hasattr(stage.model, "loss"):
            return TrainConfig(steps=0)  # hooks alone
        budget = stage.budget(self.config.budget_share)
        if budget is None:
            return stage.settings.train
        steps = steps_within(
            budget,
            stage.model,
            batches.stream,
            stage.settings.train,
            seed=derive_seed(stage.seed, stage.role),
            device=self.device,
            label=stage.label,
            sample=batches.sample,
            keep_in_eval=stage.keep_in_eval,
        )
        return replace(stage.settings.train, steps=steps)

    def _fit(self, stage: Stage, batches: Batches, folder: Path, watch: Watch | None) -> dict[str, Any]:
        history = History()
        tracked = partial(wandb_run, self.folder, stage.label, as_dict(stage.settings), folder)
        if isinstance(stage.model, nn.Module):
            history = fit(
                stage.model,
                batches.stream,
                self._with_steps(stage, batches),
                folder,
                seed=derive_seed(stage.seed, stage.role),
                device=self.device,
                label=stage.label,
                sample=batches.sample,
                tensorboard=self.config.tensorboard,
                keep_in_eval=stage.keep_in_eval,
                watch=watch,
                wandb=tracked if self.config.wandb else None,
            )
        flops: int | None = 0
        if history.step:
            flops = step_flops(stage.model, batches.stream, stage.settings.train, self.device, stage.keep_in_eval)
        return {
            "frame_shape": stage.frame_shape,
            "steps": history.step,
            "seconds": history.seconds,
            "flops": training_flops(history, flops),
            "witness": stage.witness and stage.witness(),
            "hardware": hardware(self.device),
            "world_size": distributed.size(),
            "log": history.rows,
        }


@contextmanager
def open_stages(
    config: RunConfig,
    configuration: Mapping[str, Any],
    data: Mapping[str, Any],
    device: torch.device,
) -> Iterator[StageStore]:
    """Claim the run's folder. Under `torchrun` the main process does, and the others learn where it is.

    A name doesn't tell one live object from another, so a run that has any never takes a finished run's default folder.
    It copies what it can from that run's stages.
    """
    if config.tensorboard:
        summary_writer()  # fails now if it is missing
    if config.wandb:
        wandb_module()
    afresh = config.has_live_objects and config.out is None
    shared = config.shared_stages
    with claim(config.out, configuration, afresh) if distributed.is_main_process() else nullcontext() as folder:
        paths = sorted(folder.glob(f"{STAGES}/*/[!.]*.safetensors"), key=os.path.getmtime) if folder else []
        # A corrupt file stops the run now, and not after other stages have trained.
        records = {path: checkpoint.load(path).record for path in paths[::-1]}
        earlier = [
            migrations.upgrade_stage(record, path.parent.name)
            for path, record in records.items()
            if path.name == WEIGHTS
        ]
        if folder and afresh and folder != default_folder(configuration):
            shared = default_folder(configuration) / STAGES
        yield StageStore(
            distributed.broadcast(folder), data, device, config, configuration.get("digest"), shared, earlier
        )


@contextmanager
def _shared(folder: Path, shared: Path | None) -> Iterator[None]:
    """In a sweep, one job trains a stage, and the others wait and copy it."""
    if shared is None:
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
