"""The one table of metrics. Tables, plots, the site's glossary and the ranking all read it, in its order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Metric:
    label: str
    better: Literal["higher", "lower", "neither"]
    unit: str
    meaning: str
    decimals: int = 4
    among_successes: bool = False  # pooled over the successes at every step, and not over the items' means
    citations: Sequence[str] = ()  # keys in references.bib
    # From an eval set and one seed's readouts, a value for each item, and perhaps for each step. A metric without it is
    # measured by its task, together with others.
    values: Callable[[Any, Any], Any] | None = None


SEQUENCE = {
    "event_accuracy": Metric(
        "event accuracy",
        "higher",
        "share",
        "The steps whose drawn frame shows the true event, such as the right ball in the right colour.",
    ),
    "law_overlap": Metric(
        "law overlap", "higher", "share", "How far runs of six moves are as frequent as the law of chance makes them."
    ),
    "legal_moves": Metric("legal moves", "higher", "share", "The moves that the law allows."),
    "clockwise_moves": Metric("clockwise moves", "neither", "share", "The legal clockwise moves; by the law, 0.75."),
    "recall": Metric(
        "recall",
        "higher",
        "share",
        "The first returns to a room of the context at which its exhibit is drawn. Each bin of lags weighs the same.",
    ),
    "memory_span": Metric(
        "memory span", "higher", "steps", "The lag up to which recall stays above half way from chance to 1.", 0
    ),
    "tracking": Metric(
        "tracking", "higher", "share", "The first returns to a room at which its dial is drawn where it has turned to."
    ),
    "place_accuracy": Metric("place accuracy", "higher", "share", "The steps whose landmark is the true one."),
    "on_course": Metric(
        "on course",
        "higher",
        "share",
        "The pucks that are drawn within 1 px of the truth, with step t weighted by 1/t, at the training's speeds and "
        "sizes.",
    ),
    "on_course_between": Metric(
        "on course, between",
        "higher",
        "share",
        "The pucks within 1 px of the truth, at a speed between the training's.",
    ),
    "on_course_faster": Metric(
        "on course, faster", "higher", "share", "The pucks within 1 px of the truth, at speeds above the training's."
    ),
    "on_course_size": Metric(
        "on course, size", "higher", "share", "The pucks within 1 px of the truth, at a size between the training's."
    ),
    "surprise_accuracy": Metric(
        "surprise accuracy",
        "higher",
        "share",
        "The pairs of impossible clips that surprise a model more than their possible ones. Chance is 0.5.",
    ),
    "free_flight": Metric(
        "free flight", "higher", "share", "The pucks within 1 px of the truth, on the steps before the first collision."
    ),
    "free_flight_between": Metric(
        "free flight, between",
        "higher",
        "share",
        "The pucks on course before the first collision, at a speed between the training's.",
    ),
    "free_flight_faster": Metric(
        "free flight, faster",
        "higher",
        "share",
        "The pucks on course before the first collision, at speeds above the training's.",
    ),
    "free_flight_size": Metric(
        "free flight, size",
        "higher",
        "share",
        "The pucks on course before the first collision, at a size between the training's.",
    ),
    "survival": Metric(
        "survival",
        "higher",
        "steps",
        "The steps before the first wrong event, illegal move or puck off course, or all of them if there is none. "
        "The episodes without one can make up most of the mean.",
        1,
    ),
    "pixel_accuracy": Metric("pixel accuracy", "higher", "share", "The pixels whose nearest colour is the true one."),
    "mse": Metric("MSE", "lower", "squared intensity", "The mean squared error of channels in [0, 1].", 5),
    "psnr": Metric(
        "PSNR", "higher", "dB", "The mean of each frame's peak signal-to-noise ratio. An exact frame counts as 100.", 2
    ),
    "ssim": Metric(
        "SSIM", "higher", "-1 to 1", "Structural similarity, in windows of 7x7 pixels.", citations=["wang2004ssim"]
    ),
    "lpips": Metric(
        "LPIPS",
        "lower",
        "distance",
        "How different the frames look to AlexNet's features.",
        citations=["zhang2018lpips"],
    ),
}
PLANNING = {
    "spl": Metric("SPL", "higher", "share", "Success weighted by path length: the best steps over those taken, or 0."),
    "success": Metric("success", "higher", "share", "The goals that are reached within the budget."),
    "regret": Metric(
        "regret", "lower", "steps", "The steps beyond the best, among the successes.", 2, among_successes=True
    ),
    "model_calls": Metric("model calls", "lower", "calls", "The states that a model steps in an episode.", 0),
}
CONTROL = {
    "learnt_return": Metric(
        "learnt return",
        "higher",
        "reward",
        "What a policy earns in a true episode, after learning only in the model.",
        2,
    ),
    "scaled_return": Metric(
        "scaled return",
        "higher",
        "share",
        "The learnt return on a scale where 0 is random play, and 1 is the same learner in the true environment.",
        2,
    ),
    "imagined_return": Metric("imagined return", "neither", "reward", "What that policy earns inside the model.", 2),
    "exploitation": Metric(
        "exploitation",
        "neither",
        "share",
        "The imagined return minus the learnt return, on that scale. Above 0, the model pays more than the truth does.",
        2,
    ),
    "fork_accuracy": Metric(
        "fork accuracy",
        "higher",
        "share",
        "The true states from which the model draws, for every action, what that action changes after 1 or 4 steps.",
    ),
    "reward_f1": Metric(
        "reward F1", "higher", "share", "How well the model's next frames show which true steps pay, by their F1 score."
    ),
    "end_f1": Metric("end F1", "higher", "share", "How well its next frames show which true steps end an episode."),
    "own_reward_f1": Metric("own reward F1", "higher", "share", "The reward F1 of the model's own reward predictions."),
    "own_end_f1": Metric("own end F1", "higher", "share", "The end F1 of the model's own predictions of ends."),
    "step_mse": Metric(
        "one-step MSE", "lower", "squared intensity", "The mean squared error of the frame after a true context.", 5
    ),
}
IMAGE = {
    "linear_top1": Metric("linear top1", "higher", "share", "The test images that a linear probe labels rightly."),
    "linear_top5": Metric(
        "linear top5", "higher", "share", "The test images whose label is among a linear probe's best five."
    ),
    "knn_top1": Metric(
        "k-NN top1", "higher", "share", "The test images that their nearest training images label rightly."
    ),
    "effective_rank": Metric("effective rank", "neither", "dimensions", "How many directions the features use.", 1),
}
TWINS = {
    "hidden_accuracy": Metric(
        "hidden accuracy",
        "higher",
        "share",
        "The hidden sprites whose colour a linear probe reads from their own token.",
    ),
    "repair_depth": Metric(
        "repair depth",
        "neither",
        "share of depth",
        "Where that is first half way from the untrained copy's to its best.",
    ),
}
REPAIR = {
    "aurc": Metric("AURC", "neither", "share", "The mean over depth of the damage that patching one layer undoes."),
    "onset_depth": Metric("onset depth", "neither", "share of depth", "Where that rescue first passes 0.05."),
    "window_mean": Metric("window mean", "neither", "share", "The mean rescue of the three best layers."),
    "peak_drift": Metric("peak drift", "neither", "1 - cosine", "The most that masking turns the unmasked tokens."),
    "peak_depth": Metric("peak depth", "neither", "share of depth", "Where it turns them most."),
    "log_dominance": Metric("log dominance", "neither", "log10", "How far the best patch shrinks the damage.", 2),
    "log_dominance_inner": Metric(
        "log dominance inner", "neither", "log10", "How far the best patch before the last layer shrinks the damage.", 2
    ),
    "masked_aurc": Metric("masked AURC", "neither", "share", "AURC, with the damage taken on the masked tokens."),
    "peak_masked_rescue": Metric(
        "peak masked rescue", "neither", "share", "The most of that damage that a patch undoes."
    ),
    "peak_recovery": Metric(
        "peak recovery",
        "neither",
        "R squared",
        "The most that masked tokens hold of their clean output.",
    ),
    "recovery_depth": Metric("recovery depth", "neither", "share of depth", "Where recovery first has half its peak."),
    "selectivity": Metric(
        "selectivity", "neither", "-1 to 1", "How far the top features prefer objects to background."
    ),
    "rescue_drop": Metric("rescue drop", "neither", "share", "The rescue that is lost without those features."),
    "rescue_drop_random": Metric(
        "rescue drop random", "neither", "share", "The rescue that is lost without random features that are as active."
    ),
    "rescue_drop_p": Metric("rescue drop p", "neither", "p-value", "Of the difference between the two rescue drops."),
    "bridge": Metric("bridge", "neither", "cosine", "How well a linear map gives the masked patches' clean output."),
    "bridge_of_mean": Metric(
        "bridge of mean", "neither", "cosine", "How well the mean alone gives the masked patches' clean output."
    ),
    "sae_variance_explained": Metric("sae variance explained", "higher", "share", "By the autoencoder, held out."),
    "sae_l0": Metric("sae l0", "neither", "features", "How many are active on a token.", 1),
    "sae_dead": Metric("sae dead", "lower", "share", "The features that are never active."),
    "pca_variance_explained": Metric(
        "pca variance explained", "neither", "share", "By as many principal components as a token has active features."
    ),
}
SUITE = {
    "suite_score": Metric(
        "suite score", "higher", "share", "The mean of a suite's scores. Each runs from 0 to 1, which is the oracle.", 3
    ),
    "weighted_accuracy": Metric(
        "weighted accuracy",
        "higher",
        "share",
        "Event accuracy with step t weighted by 1/t, so that each doubling of the horizon counts alike.",
    ),
    "unseen_period_accuracy": Metric(
        "unseen period accuracy",
        "higher",
        "share",
        "Weighted accuracy on the episodes of period 7, which training and val lack. On val, it is on period 5.",
    ),
}
METRICS = SEQUENCE | PLANNING | CONTROL | IMAGE | TWINS | REPAIR | SUITE
REPAIR_METRICS = tuple(REPAIR)


def about(metric: str) -> Metric:
    """Each factor of a world has an accuracy under its own name."""
    if metric in METRICS:
        return METRICS[metric]
    if ":" in metric:
        return Metric(metric, "neither", "", "A metric of your own.")
    if metric.endswith("_accuracy"):
        meaning = f"The steps whose {metric.removesuffix('_accuracy')} is read as the true one."
        return Metric(metric.replace("_", " "), "higher", "share", meaning)
    return Metric(metric.replace("_", " "), "neither", "", "")


def is_detail(metric: str) -> bool:
    """Short tables leave out the accuracies of pixels and of single factors."""
    return metric == "pixel_accuracy" or (metric.endswith("_accuracy") and metric not in METRICS)


def place(metric: str) -> tuple[float, str]:
    """A key to sort by. The factors' accuracies follow the event's, and a user's own come last."""
    return (list(METRICS).index(metric) if metric in METRICS else len(METRICS) if ":" in metric else 0.5), metric
