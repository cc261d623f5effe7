"""The one training loop."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from jepagym.core import distributed
from jepagym.core.actions import on_batch
from jepagym.core.config import Share, config
from jepagym.core.console import note, progress
from jepagym.core.determinism import DeterministicKernels
from jepagym.core.errors import InputError, require
from jepagym.core.flops import count_flops, total
from jepagym.core.history import CHECKPOINT, History, Recorder, resume
from jepagym.core.interfaces import State
from jepagym.core.losses import with_total
from jepagym.core.memory import out_of_memory
from jepagym.core.modes import start_training, unchanged
from jepagym.core.plugins import copy_of
from jepagym.core.runtime import Precision, autocast, derive_seed, seed_generators, seeded

Batch = TypeVar("Batch")
Beta = Annotated[float, Field(ge=0, lt=1)]

LOG_ROWS = 100
WATCHES = 8  # at most, and one for every five steps
SPENT = 0.995  # of a budget in FLOPs. The rest is for hooks that cost more later than when they were tried


@config
class TrainConfig:
    steps: NonNegativeInt = Field(1000, description="of the optimizer; 0 leaves the stage untrained")
    flops: PositiveFloat | Literal["rest"] | None = Field(
        None, description="a budget that sets the steps; rest is what the model's other stages leave of the suite's"
    )
    batch_size: int = Field(32, ge=2, description="over all processes; batch statistics need two")
    lr: PositiveFloat = Field(1e-3, description="the peak learning rate")
    warmup: Share = Field(0.05, description="the share of steps in which the rate rises, before a cosine to zero")
    weight_decay: NonNegativeFloat = Field(0.01, description="on every weight")
    betas: tuple[Beta, Beta] = Field((0.9, 0.999), description="Adam's; LARS takes the first as its momentum")
    clip: PositiveFloat = Field(1.0, description="the gradient's largest norm")
    optimizer: Literal["adamw", "adam", "lars"] = Field("adamw", description="the update rule")
    precision: Precision = Field("auto", description="auto is bfloat16 where the device has it, and else float32")
    log_every: PositiveInt | None = Field(None, description="steps; by default the log has a hundred rows")

    def unused(self) -> list[str]:
        return [] if self.flops is None else ["steps"]


def endless(sample: Callable[[], Batch]) -> Callable[[int], Iterator[Batch]]:
    """Batches for `fit` from a function that draws one with torch's global generator."""
    return lambda first_step: (sample() for _ in itertools.count())


@torch.enable_grad()
def fit(
    model: nn.Module,
    batches: Callable[[int], Iterator[Any]],
    settings: TrainConfig,
    folder: Path,
    *,
    seed: int,
    device: torch.device,
    label: str,
    sample: Callable[[], Any] | None = None,
    tensorboard: bool = False,
    keep_in_eval: Sequence[nn.Module] = (),
    watch: Callable[[], Mapping[str, float]] | None = None,
    wandb: Callable[[], AbstractContextManager[Any]] | None = None,
) -> History:
    """Train `model` on `batches(first_step)`, resuming from a checkpoint in `folder` if there is one.

    torch is seeded afresh at every step, so a resumed run ends with the same weights as one left alone. Under
    `torchrun` every process calls this, with its own share of each batch.

    The model supplies `loss(batch)`: a tensor, or named terms to be summed. Its optional hooks:

    - `before_training(sample)` and `after_training(sample)` get one large batch, for statistics;
    - `after_step(progress)` gets the share of steps done;
    - `monitor()` returns further figures for the log;
    - `own_schedules()` returns `(parameters, lr, warmup)` for parameters with a schedule of their own;
    - `carried_loss(batch, state)` takes the place of `loss` if the attribute `clips_in_a_row` is above 1, and returns a
      state too. That many batches in a row then go on from each other, and each gets the state of the one before.

    `watch` is called a few times, in eval mode, for further figures. It has no effect on the weights. `wandb` starts
    the Weights & Biases run that gets the log.
    """
    writer = distributed.is_main_process()
    with DeterministicKernels(device, label) as kernels, ExitStack() as until_trained:
        history = History(hook_flops=_call_with_sample(model.to(device), "before_training", sample, seed))
        if hasattr(model, "loss"):  # even for zero steps, so that a control has the weights that training starts from
            _fill_lazy_layers(model, batches, seed)
        if settings.steps:
            optimizer = _optimizer(model, settings)
            if (folder / CHECKPOINT).exists():
                history = resume(model, optimizer, folder / CHECKPOINT)
                note(f"{label}: resuming at step {history.step:,}")
            wandb_run = until_trained.enter_context(wandb()) if wandb and writer else None
            start_training(model, but=keep_in_eval)
            with (
                seeded(seed),
                out_of_memory(f"{label} ran out of memory. Lower its train.batch_size, width or depth."),
                distributed.shared_batch_norm(model),
                closing(Recorder(folder, history, tensorboard and writer, wandb_run)) as recorder,
                progress(label, settings.steps, history.step) as advance,
            ):
                steps = _steps(model, optimizer, batches(history.step), settings, history, seed, device, kernels, label)
                for row in steps:
                    advance(1, f"loss {history.rows[-1]['loss']:.4f}" if history.rows else "")
                    if row is not None and writer:
                        if watch is not None and _is_watched(history, settings.steps):
                            row |= _watched(model, watch, seed)
                        recorder.log()
                    if writer and history.step % clips_in_a_row(model) == 0:  # so no carried state need be saved
                        recorder.save_if_due(model, optimizer)
        afterwards = _call_with_sample(model.eval(), "after_training", sample, seed)
        history.hook_flops = total([history.hook_flops, afterwards])
    return history


def _steps(
    model: Any,
    optimizer: torch.optim.Optimizer,
    batches: Iterator[Any],
    settings: TrainConfig,
    history: History,
    seed: int,
    device: torch.device,
    kernels: DeterministicKernels,
    label: str,
) -> Iterator[dict[str, float] | None]:
    """Take the remaining steps, keeping `history` up to date. After each, yield its log row if it has one."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    log_every = settings.log_every or min(math.ceil(settings.steps / LOG_ROWS), 500)
    shared = distributed.size() > 1
    objective: Callable[..., Any] = partial(_losses, model)
    if shared:
        objective = nn.parallel.DistributedDataParallel(_Objective(model), find_unused_parameters=True)

    def differentiate(batch: Any, state: State) -> tuple[dict[str, Tensor], State]:
        with autocast(device, settings.precision):
            losses, state = objective(batch, state)
        terms = with_total(losses, label)
        optimizer.zero_grad()
        terms["loss"].backward()
        return terms, state

    state = None
    while history.step < settings.steps:
        started = time.perf_counter()
        seed_generators(derive_seed(seed, history.step) + distributed.rank())
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * schedule(history.step, settings.steps, group["warmup"])

        if history.step % clips_in_a_row(model) == 0:
            state = None
        terms, state = kernels.insisting(partial(differentiate, next(batches), state))
        nn.utils.clip_grad_norm_(parameters, settings.clip, foreach=device.type != "mps")
        optimizer.step()
        history.step += 1
        if hasattr(model, "after_step"):
            if shared:  # whatever the hook draws, such as a dead code's replacement, must be the same everywhere
                seed_generators(derive_seed(seed, history.step, "after_step"))
            history.hook_flops = total([history.hook_flops, _call_after_step(model, history.step / settings.steps)])
        history.seconds += time.perf_counter() - started

        row = None
        if history.step % log_every == 0 or history.step in (1, settings.steps):
            row = _log_row(model, terms, history, optimizer.param_groups[0]["lr"], label)
            history.rows.append(row)
        yield row


@torch.no_grad()
def _log_row(model: Any, terms: Mapping[str, Tensor], history: History, lr: float, label: str) -> dict[str, float]:
    row = {"step": history.step, "seconds": history.seconds, "lr": lr}
    row |= {name: float(distributed.averaged(term)) for name, term in terms.items()}
    require(
        math.isfinite(row["loss"]),
        f"{label} diverged: the loss is {row['loss']} by step {history.step}. Lower its train.lr.",
    )
    monitored = model.monitor() if hasattr(model, "monitor") else {}
    for name in monitored:
        require(name not in row, f"{label}: the log already has a column {name!r}. Rename that value of monitor.")
    return row | monitored


def _is_watched(history: History, steps: int) -> bool:
    """Whether the latest row is the first of a new stretch of training."""
    watches = min(WATCHES, steps // 5)
    earlier = history.rows[-2]["step"] if len(history.rows) > 1 else 0
    return history.step * watches // steps > earlier * watches // steps


def _watched(model: nn.Module, watch: Callable[[], Mapping[str, float]], seed: int) -> Mapping[str, float]:
    with unchanged(model), seeded(seed, "watch"), distributed.alone(), torch.no_grad():
        model.eval()
        return watch()


def _fill_lazy_layers(model: Any, batches: Callable[[int], Iterator[Any]], seed: int) -> None:
    """A lazy layer draws its weights at its first call, which must come before the optimizer and any checkpoint."""
    if any(map(nn.parameter.is_lazy, model.parameters())):
        with unchanged(model), seeded(seed, "lazy layers"), distributed.alone(), torch.no_grad():
            on_batch(model.eval().loss, next(batches(0)))


@torch.enable_grad()
def step_flops(
    model: Any,
    batches: Callable[[int], Iterator[Any]],
    settings: TrainConfig,
    device: torch.device,
    keep_in_eval: Sequence[nn.Module] = (),
) -> int | None:
    """Of one forward and backward pass over a whole batch, or None if unknown. The model is left as it is."""

    def one_step() -> None:
        with autocast(device, settings.precision):  # a batch that fitted in bfloat16 may not fit in float32
            losses, _ = _losses(model, batch, None)
        with_total(losses)["loss"].backward()

    model.zero_grad()
    try:
        with unchanged(model), seeded("flops"):
            start_training(model, but=keep_in_eval)
            batch = next(batches(0))
            with distributed.alone():
                flops = count_flops(one_step)
    except Exception as error:  # the weights are trained and not yet saved, and are worth more than this figure
        note(f"The FLOPs of training are unknown, since counting them failed with {type(error).__name__}: {error}")
        return None
    finally:
        model.zero_grad()
    return None if flops is None else flops * distributed.size()


def steps_within(
    budget: float,
    model: nn.Module,
    batches: Callable[[int], Iterator[Any]],
    settings: TrainConfig,
    *,
    seed: int,
    device: torch.device,
    label: str,
    sample: Callable[[], Any] | None = None,
    keep_in_eval: Sequence[nn.Module] = (),
) -> int:
    """How many steps of `fit` the FLOPs pay for, with its hooks. Each is tried once, on a copy of the model."""
    trial = copy_of(model, label, "Give its train.steps in the place of train.flops.").to(device)
    held = [trial.get_submodule(name) for name, part in model.named_modules() if part in keep_in_eval]
    before = _call_with_sample(trial, "before_training", sample, seed)
    _fill_lazy_layers(trial, batches, seed)
    step = step_flops(trial, batches, settings, device, held)
    with seeded(seed, "after_step"):
        start_training(trial, but=held)
        after_step = _call_after_step(trial, 0.0) if hasattr(trial, "after_step") else 0
    once = total([before, _call_with_sample(trial.eval(), "after_training", sample, seed)])
    per_step = total([step, after_step])
    if once is None or not per_step:
        raise InputError(f"{label}: its FLOPs can't be counted, so train.flops can't set its steps. Give train.steps.")
    steps = int((SPENT * budget - once) // per_step)
    require(
        steps > 0,
        f"{label}: {max(budget, 0):.3g} FLOPs don't pay for one step, which with its hooks takes "
        f"{once + per_step:.3g}. Raise its train.flops.",
    )
    return distributed.broadcast(steps)


def training_flops(history: History, per_step: int | None) -> int | None:
    """Of all steps and hooks, or None if unknown."""
    return None if per_step is None else total([history.step * per_step, history.hook_flops])


class _Objective(nn.Module):
    """DDP averages the gradients of `forward` alone."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Any, state: State) -> Any:
        return _losses(self.model, batch, state)


def clips_in_a_row(model: Any) -> int:
    return getattr(model, "clips_in_a_row", 1)


def _losses(model: Any, batch: Any, state: State) -> tuple[Any, State]:
    """With the state to carry to the next batch."""
    if clips_in_a_row(model) == 1:
        return on_batch(model.loss, batch), None
    result = on_batch(partial(model.carried_loss, state=state), batch)
    losses, state = result if isinstance(result, tuple) and len(result) == 2 else (None, None)
    parts = state if isinstance(state, tuple) else (state,)
    require(
        all(isinstance(part, Tensor) for part in parts),
        f"{type(model).__name__}.carried_loss must return the loss and then the state: a tensor, or a tuple of them.",
    )
    return losses, tuple(part.detach() for part in parts) if isinstance(state, tuple) else state.detach()


def schedule(step: int, steps: int, warmup: float) -> float:
    """The share of the peak learning rate: a linear rise, then a cosine to zero."""
    rise = round(warmup * steps)
    if step < rise:
        return (step + 1) / rise
    return 0.5 * (1 + math.cos(math.pi * (step - rise) / (steps - rise)))


def _optimizer(model: Any, settings: TrainConfig) -> torch.optim.Optimizer:
    schedules = model.own_schedules() if hasattr(model, "own_schedules") else []
    taken = {id(parameter) for parameters, _, _ in schedules for parameter in parameters}
    rest = [parameter for parameter in model.parameters() if parameter.requires_grad and id(parameter) not in taken]
    groups = [
        {"params": parameters, "peak_lr": lr, "warmup": warmup}
        for parameters, lr, warmup in [(rest, settings.lr, settings.warmup), *schedules]
    ]
    if settings.optimizer == "lars":
        from timm.optim import Lars  # here, since timm takes seconds to import

        # Without always_adapt, timm's LARS is plain SGD when there is no weight decay.
        return Lars(groups, momentum=settings.betas[0], weight_decay=settings.weight_decay, always_adapt=True)
    adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, betas=settings.betas, weight_decay=settings.weight_decay, fused=True)


@torch.no_grad()
def _call_after_step(model: Any, progress: float) -> int | None:
    """Return the hook's FLOPs."""
    return count_flops(partial(model.after_step, progress))


def _call_with_sample(model: nn.Module, hook: str, sample: Callable[[], Any] | None, seed: int) -> int | None:
    """Return the hook's FLOPs."""
    if sample is None or not hasattr(model, hook):
        return 0
    with seeded(seed, hook), torch.no_grad():
        return count_flops(partial(on_batch, getattr(model, hook), sample()))
