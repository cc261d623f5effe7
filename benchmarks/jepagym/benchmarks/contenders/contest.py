"""Training and scoring every contender for every seed, one task after another or side by side."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from jepagym.benchmarks.contenders.base import Contender, Entrant
from jepagym.benchmarks.stages import Stage, Stages
from jepagym.benchmarks.workers import side_by_side
from jepagym.core.distributed import is_writer
from jepagym.core.interfaces import Forecaster
from jepagym.core.training import endless

Outcome = TypeVar("Outcome")


class Task(NamedTuple):
    contender: int
    seed: int
    lesson: int | None  # None is to score it


@dataclass(frozen=True)
class Contest(Generic[Outcome]):
    contenders: Sequence[Contender]
    stages: Stages
    judge: Callable[[str, int, Entrant], Outcome]  # from a name and a seed. What it gives must be picklable
    watch: Callable[[Forecaster], Mapping[str, float]] | None = None

    def __call__(self, task: Task) -> Outcome | None:
        contender = self.contenders[task.contender]
        lessons = contender.lessons(task.seed)
        for earlier in lessons[: task.lesson]:
            self.stages.adopt(earlier.stage)
        if task.lesson is None:
            return self.judge(contender.name, task.seed, contender.entrant(task.seed)) if is_writer() else None
        lesson = lessons[task.lesson]
        self.stages.train(
            lesson.stage,
            endless(partial(lesson.draw, lesson.stage.batch_size)),
            partial(lesson.draw, lesson.sample_size),
            watch=partial(self.watch, lesson.rollout) if self.watch and lesson.rollout else None,
        )
        return None

    def play(self, workers: int, reopen: Callable[[], "Contest[Outcome]"]) -> dict[str, list[Outcome]]:
        """Each contender's outcomes, by seed. `reopen` makes the same contest in another process."""
        needs = dict(self._tasks())
        if workers > 1:
            # Training goes before scoring, so that the end is made of short tasks. Only the contenders that are listed
            # before any that trains go sooner still, since a fault in them should cost no training.
            first_to_train = min((task.contender for task in needs if task.lesson is not None), default=0)
            order = sorted(needs, key=lambda task: task.lesson is None and task.contender >= first_to_train)
            done = side_by_side(reopen, {task: needs[task] for task in order}, workers)
        else:
            done = {task: self(task) for task in needs}
        return {
            contender.name: [each for seed in contender.seeds if (each := done[Task(place, seed, None)]) is not None]
            for place, contender in enumerate(self.contenders)
        }

    def _tasks(self) -> Iterator[tuple[Task, Task | None]]:
        """Each with the one that it waits for. Every seed is like the first, so only that one is built."""
        owners: dict[Stage, tuple[int, int]] = {}
        chains = [
            [owners.setdefault(lesson.stage, (place, at)) for at, lesson in enumerate(each.lessons(each.seeds[0]))]
            for place, each in enumerate(self.contenders)
        ]
        for turn in range(max(len(contender.seeds) for contender in self.contenders)):
            for place, contender in enumerate(self.contenders):
                for seed in contender.seeds[turn : turn + 1]:
                    previous = None
                    for owner, lesson in chains[place]:
                        if owner == place:
                            yield Task(owner, seed, lesson), previous
                        previous = Task(owner, seed, lesson)
                    yield Task(place, seed, None), previous
