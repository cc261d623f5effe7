"""Scoring a folder of predictions."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jepagym.benchmarks.scoring.exam import Exam, Scores
from jepagym.benchmarks.scoring.scorer import PAGE, Scorer
from jepagym.core.errors import require
from jepagym.envs.formats import episode_stem, find_episodes
from jepagym.envs.formats.base import StoredEpisode, as_uint8
from jepagym.envs.world import Frames


@dataclass(frozen=True)
class Predictions:
    files: list[StoredEpisode]

    @classmethod
    def open(cls, folder: Path, exam: Exam) -> "Predictions":
        """Check that every episode is there with the right shape, which needs only the files' headers."""
        found = find_episodes(folder)
        missing = [episode_stem(number) for number in range(exam.count) if number not in found]
        more = ", ..." if len(missing) > 5 else ""
        require(
            not missing,
            f"{folder} lacks {len(missing)} of {exam.count} episodes: {', '.join(missing[:5])}{more}. "
            "Add each as .npz, .npy or a folder of PNG files, or score fewer with --episodes.",
        )
        files = [found[number] for number in range(exam.count)]
        for file in files:
            _check_shape(file, exam)
        return cls(files)

    def score(self, scorer: Scorer, name: str) -> Scores:
        def source(numbers: range, context: Frames) -> Iterator[Frames]:
            file = self.files[numbers[0]]
            frames = file.read(scorer.exam.horizon)
            for first in range(0, len(frames), PAGE):
                yield as_uint8(frames[first : first + PAGE], str(file.path), first + 1)[None]

        return scorer.score_source(source, name, batch=1)


def _check_shape(file: StoredEpisode, exam: Exam) -> None:
    shape, world = file.shape(), exam.world
    channels_first = len(shape) == 4 and shape[1] == 3 != shape[3]
    require(
        shape[1:] == world.frame_shape,
        f"{file.path} has the shape {shape}{', with channels first' * channels_first}. "
        f"Save [steps, height, width, 3], which here is {(exam.horizon, *world.frame_shape)}.",
    )
    steps = shape[0]
    require(
        steps >= exam.horizon,
        f"{file.path} has too few steps: {steps} of {exam.horizon}. Predict them all, or score fewer with --horizon.",
    )
    # Any other length may begin with the context, and scoring it a few steps out of place would give a wrong number.
    require(
        steps in (exam.horizon, world.horizon) and steps != exam.horizon + world.context,
        f"{file.path} has {steps} steps, and {exam.horizon} are scored. "
        f"Leave out the {world.context} context frames if it has them, or else give --horizon {steps}.",
    )
