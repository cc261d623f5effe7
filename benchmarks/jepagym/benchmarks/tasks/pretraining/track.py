"""An image track: an encoder learns from photographs without labels, and a probe then reads the classes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from jepagym.benchmarks.tasks.pretraining.eval_set import COPIES, LINEAR, METRICS, TRUE, ImageEvalSet
from jepagym.benchmarks.track import Track
from jepagym.core.errors import InputError, require
from jepagym.leaderboards.metrics import Metric
from jepagym.leaderboards.submission import Submission

MOST_GUESSES = 5


@dataclass(frozen=True, kw_only=True)
class ImageTrack(Track):
    task = "pretraining"
    heading = "Learning from photographs"
    implementation = "jepagym.benchmarks.tasks.pretraining.task:PretrainingTask"

    metrics: Mapping[str, Metric] = field(default_factory=lambda: METRICS)
    full_set: tuple[int, int, int]  # the official data's training images, test images and classes
    cifar_classes: int | None = None
    classes: range | None = None  # how many its data, or a sample of that, may have
    least_side: int = 1  # px, of its images

    def eval_set_of(self, submission: Submission) -> ImageEvalSet:
        if submission.evidence is None or submission.images is None or set(submission.images) != {"train", "test"}:
            raise InputError("evidence and images must both be given on an image track. Submit the run again.")
        shape = submission.evidence.shape
        count = submission.images["test"]
        require(
            len(shape) == 2 and shape[0] == count and LINEAR < shape[1] <= LINEAR + MOST_GUESSES,
            f"It is incomplete: evidence.shape is {shape}, for {count} test images. Submit the whole run again.",
        )
        return ImageEvalSet(submission.evidence.unpack()[0, :, TRUE], submission.fingerprint, shape[1] - LINEAR)

    def why_unofficial(self, submission: Submission) -> str | None:
        if COPIES in submission.changes:
            return f"{submission.changes[COPIES]} of its test images are also in train or val"
        provenance = submission.entry.provenance
        if provenance and provenance.trained_on and submission.digest not in (None, provenance.trained_on.fingerprint):
            return "it was pretrained on other images than these"
        return super().why_unofficial(submission)

    def data_note(self, submission: Submission) -> str:
        train, test, classes = self.full_set
        used = submission.images or {}
        if (used["train"], used["test"]) == (train, test):
            return ""
        present = len(np.unique(self.eval_set_of(submission).labels))
        covered = "" if present == classes else f", in {present:,} of its {classes:,} classes"
        return (
            f"These scores are on a sample, of {used['train']:,} training and {used['test']:,} test images{covered}. "
            f"The full set has {train:,} and {test:,}, so they can't be set beside published ones."
        )
