"""The order in which a run's stages are trained and its models evaluated."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jepagym.benchmarks.model import Model
from jepagym.benchmarks.stages import Stage


class Step(NamedTuple):
    model: int  # its place among the task's
    seed: int
    stage: int | None = None  # its place among the model's; None is to evaluate the model


def schedule(models: Sequence[Model]) -> dict[Step, Step | None]:
    """Each step, with the one that it waits for. A stage that models share is trained by the first of them.

    Every model's first seed comes before any second one, so that only one seed's networks are in memory at a time.
    """
    owners: dict[Stage, tuple[int, int]] = {}
    chains = []
    for place, model in enumerate(models):
        stages = model.stages(model.seeds[0])  # every seed is like the first
        chains.append([owners.setdefault(stage, (place, number)) for number, stage in enumerate(stages)])

    needs: dict[Step, Step | None] = {}
    for turn in range(max(len(model.seeds) for model in models)):
        for place, model in enumerate(models):
            if turn < len(model.seeds):
                seed = model.seeds[turn]
                previous = None
                for owner, number in chains[place]:
                    needs.setdefault(Step(owner, seed, number), previous)
                    previous = Step(owner, seed, number)
                needs[Step(place, seed)] = previous
    return needs


def training_first(needs: Mapping[Step, Step | None]) -> dict[Step, Step | None]:
    """For workers, whose last steps should be short. Ready models stay ahead, since a fault should cost no training."""
    first_to_train = min((step.model for step in needs if step.stage is not None), default=0)

    def can_wait(step: Step) -> bool:
        return step.stage is None and step.model >= first_to_train

    return {step: needs[step] for step in sorted(needs, key=can_wait)}


def weight(models: Sequence[Model], step: Step) -> int:
    """Its part of the run, for the time left. A reference row is over in moments."""
    return int(models[step.model].kind != "reference" or step.stage is not None)


def across_tracks(models: Mapping[str, Sequence[Model]]) -> dict[tuple[str, Step], tuple[str, Step] | None]:
    """The steps of several tracks, for one pool of workers.

    Every first stage comes first, the longest ahead, so that no track is left to run alone at the end. The rest go
    track by track, so that a worker keeps its tokens, and the reference rows fill the last gaps.
    """
    needs = {
        (track, step): None if earlier is None else (track, earlier)
        for track, of_track in models.items()
        for step, earlier in schedule(of_track).items()
    }

    def order(job: tuple[str, Step]) -> tuple[int, int]:
        track, step = job
        model = models[track][step.model]
        if step.stage == 0 and step.seed == model.seeds[0]:
            return 0, -_cost(model.stages(step.seed)[0])
        return (2, 0) if model.kind == "reference" else (1, 0)

    return {job: needs[job] for job in sorted(needs, key=order)}


def _cost(stage: Stage) -> int:
    """Roughly in proportion to its time."""
    if not stage.batch_size:
        return 0
    return int(stage.budget() or stage.settings.train.steps * stage.batch_size * stage.parameters)
