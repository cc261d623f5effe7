"""Why did it fail? The same few steps, each drawn from its own true frame, from the true frames before it, and in
the scored rollout. Each way needs more of the model than the last, so their differences split the error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from jepagym.benchmarks.metrics.bootstrap import Floats, figures
from jepagym.benchmarks.metrics.pixels import mean_squared_errors
from jepagym.benchmarks.tasks.forecast.eval_set import UNREADABLE, ForecastEvalSet, Scores
from jepagym.core.actions import with_actions
from jepagym.core.chunks import Chunk, chunks
from jepagym.core.interfaces import Clip, Forecaster, Tokens
from jepagym.core.layers import as_tensor
from jepagym.core.ready import input_dtype, layers_in
from jepagym.envs.formats.base import as_uint8
from jepagym.envs.world import FactorWorld, Flags, Frames, Ints
from jepagym.worldmodels.decoding import as_frames
from jepagym.worldmodels.forecaster import TrainedModel
from jepagym.worldmodels.method import TrainedMethod, has_dynamics, state_vectors
from jepagym.worldmodels.pipeline import Pipeline

FIRST_EPISODES = 256  # among which the sample lies
FIRST_STEPS = 1000
FEWEST = 16  # steps in a sample
COST = 1 / 8  # its contexts have this share of the frames that scoring handles
PARTS = {"redrawn": "drawing", "one_step": "step", "rollout": "drift"}  # each way, and the part of the error it adds

Way = Callable[[Frames, NDArray[Any] | None], Chunk]
"""From true clips `[B, context + 1, H, W, 3]` and the actions between their frames, a drawing of the last frame."""


@dataclass(frozen=True)
class Sample:
    """Some steps of an eval set, as pairs of an episode's number and a step. The first after the context is 0."""

    numbers: Ints
    steps: Ints


@dataclass(frozen=True)
class Errors:
    """Of one seed: for each way, a value for each step of the sample."""

    sample: Sample
    ways: dict[str, Floats]


def choose_sample(eval_set: ForecastEvalSet, counted: Callable[[int, int], Flags], most: int) -> Sample:
    """As many from each episode, and the same for every model. `counted` is an `Explainer`'s."""
    context = eval_set.world.context
    affordable = int(COST * eval_set.count * (context + eval_set.horizon) / context)
    size = min(most, max(affordable, FEWEST))
    flags = counted(min(eval_set.count, FIRST_EPISODES), min(eval_set.horizon, FIRST_STEPS))
    numbers = np.flatnonzero(flags.any(axis=1))[:size]
    generator = np.random.RandomState(0)  # evenly spaced steps could fall in with a world's period
    pairs = [
        (number, step)
        for number in numbers
        for step in generator.permutation(np.flatnonzero(flags[number]))[: size // len(numbers)]
    ]
    pairs.sort(key=lambda pair: pair[1])  # a world that is simulated then takes a batch only as far as it must
    return Sample(*np.array(pairs, np.int64).reshape(-1, 2).T)


def ways_of(forecaster: Forecaster, name: str) -> dict[str, Way]:
    """A model that has no state to draw, such as one that goes from pixels to pixels, can't redraw a frame."""
    one_step: Way = partial(_one_step, forecaster, name)
    if isinstance(forecaster, Pipeline):
        return {"redrawn": partial(_from_tokens, forecaster), "one_step": one_step}
    network: Any = forecaster
    decoding = None
    if isinstance(forecaster, TrainedMethod):
        network = forecaster.method.model
        decoding = forecaster.decoding
    if has_dynamics(network) and (decoding is not None or hasattr(network, "decode")):
        return {"redrawn": partial(_from_state, network, decoding, name), "one_step": one_step}
    return {"one_step": one_step}


@torch.no_grad()
def errors_of(way: Way, eval_set: ForecastEvalSet, sample: Sample, batch: int, name: str) -> Floats:
    """1 for a wrong step and 0 for a right one, or in a world without events the MSE."""
    world = eval_set.world
    errors: list[NDArray[Any]] = []
    for first in range(0, len(sample.steps), batch):
        part = Sample(sample.numbers[first : first + batch], sample.steps[first : first + batch])
        episodes = eval_set.episodes[part.numbers]
        times = part.steps[:, None] + np.arange(world.context + 1)
        clips = world.frames(episodes, times)
        truth = world.scored(clips[:, -1].copy())
        drawing = way(clips, world.actions(episodes, times[:, :-1]))
        (chunk,) = chunks([drawing], clips[:, -1:].shape, name)
        frames = world.scored(as_uint8(chunk.frames[:, 0], name))
        if eval_set.event_columns:
            errors.append(_are_wrong(eval_set, part, frames, chunk.diverged))
        else:
            errors.append(mean_squared_errors(frames, truth))
    return np.concatenate(errors, dtype=np.float64)


def rollout_errors(eval_set: ForecastEvalSet, sample: Sample, scores: Scores) -> Floats:
    """Those that were scored."""
    if scores.readouts is not None and eval_set.event_columns:
        right = {
            number: eval_set.right_steps(number, scores.readouts[number, :FIRST_STEPS])
            for number in set(sample.numbers.tolist())
        }
        return np.array(
            [not right[number][step] for number, step in zip(sample.numbers, sample.steps, strict=True)], float
        )
    if "mse" in scores.by_step:
        return np.asarray(scores.by_step["mse"][sample.numbers, sample.steps], np.float64)
    return np.asarray(scores.summaries["mse"][sample.numbers, 0])  # a large eval set keeps only each episode's mean


def split(eval_set: ForecastEvalSet, seeds: Sequence[Errors]) -> dict[str, Any]:
    """The parts add up to the rollout's error. A way that does worse than a later one is held to that one's error."""
    sample = seeds[0].sample
    ways = [way for way in PARTS if all(way in seed.ways for seed in seeds)]
    numbers = np.unique(sample.numbers)
    by_step = np.array([[seed.ways[way] for way in ways] for seed in seeds])  # [seeds, ways, steps]
    values = np.stack([by_step[..., sample.numbers == number].mean(axis=-1) for number in numbers], axis=1)
    clusters = eval_set.clusters[numbers]
    means = values.mean(axis=(0, 1))
    held_to = [place + int(means[place:].argmin()) for place in range(len(ways))]
    parts = np.diff(values[..., held_to], axis=-1, prepend=0)  # [seeds, episodes, parts]
    sizes = parts.mean(axis=(0, 1))
    second, largest = sizes.argsort(kind="stable")[-2:]
    lead = figures(parts[..., [largest]] - parts[..., [second]], clusters)[0]
    return {
        "measure": "wrong_steps" if eval_set.event_columns else "mse",
        "episodes": len(numbers),
        "steps": len(sample.steps),
        "errors": {way: error.model_dump() for way, error in zip(ways, figures(values, clusters), strict=True)},
        "parts": {PARTS[way]: float(size) for way, size in zip(ways, sizes, strict=True)},
        "cause": PARTS[ways[largest]] if means[-1] > 0 else None,
        "is_clear": lead.ci95 is not None and lead.ci95[0] > 0,
    }


def _are_wrong(eval_set: ForecastEvalSet, sample: Sample, frames: Frames, diverged: Flags | None) -> Flags:
    world = eval_set.world
    assert isinstance(world, FactorWorld)
    readouts = eval_set.event_metric.read(world, eval_set.episodes[sample.numbers], frames[:, None])[:, 0]
    if diverged is not None:
        readouts = np.where(diverged, UNREADABLE, readouts)
    return ~np.array(list(map(eval_set.is_right_after_truth, sample.numbers, sample.steps, readouts)))


def _one_step(forecaster: Forecaster, name: str, clips: Frames, actions: NDArray[Any] | None) -> Chunk:
    """By the call that is scored, so a model that samples does so here too."""
    predict = forecaster.stream if isinstance(forecaster, TrainedModel) else forecaster.predict
    prediction = with_actions(predict, clips[:, :-1].copy(), 1, actions=actions)
    (chunk,) = chunks(prediction, clips[:, -1:].shape, name)
    return chunk


def _from_tokens(pipeline: Pipeline, clips: Frames, actions: NDArray[Any] | None) -> Chunk:
    values = pipeline.encode(clips[:, -1]).as_form(pipeline.world_model.model.predicts)
    return Chunk(np.stack([pipeline.decode(value[None], clip[:-1]) for value, clip in zip(values, clips, strict=True)]))


def _from_state(network: Any, decoding: Any, name: str, clips: Frames, actions: NDArray[Any] | None) -> Chunk:
    """`encode` gets as many frames as a context has, since it may know no other length."""
    weights = next((weight for layer in layers_in(network) for weight in layer.parameters(recurse=False)), None)
    device = torch.device("cpu") if weights is None else weights.device
    dtype = input_dtype(network)
    between = None if actions is None else torch.tensor(actions[:, 1:], device=device)
    if between is not None and between.is_floating_point():
        between = between.to(dtype)
    state = network.encode(Clip(as_tensor(clips[:, 1:], device).to(dtype), between))
    if decoding is None:
        return Chunk(as_frames(network.decode(state).nan_to_num(0, 0, 0))[:, None])
    vectors = state_vectors(state, name).nan_to_num(0, 0, 0)
    return Chunk(
        np.stack([decoding.frames(Tokens(row[None]), clip[:-1]) for row, clip in zip(vectors, clips, strict=True)])
    )
