"""What each column of a table means. A metric's words are in `metrics.py`, and those of the other columns here."""

from dataclasses import dataclass

from jepagym.leaderboards.metrics import METRICS, about
from jepagym.leaderboards.tables import ALL_WINDOWS, WINDOWS_NOTE, Table

COLUMNS = {
    "rank": "The place by the first metric. A reference row is marked ref, and takes no place.",
    "model": "A name with + is a chain of parts: a tokenizer, which turns a frame into tokens, and then a world model.",
    "metric": "What is measured.",
    "overall": "The mean over the whole test.",
    "why": "The reason why the row can't be compared with the ranked ones.",
    "score": "The metric by which the track ranks.",
    "seeds": "How many times the model was trained from scratch. Its scores are means over these.",
    "seed": "Which of those trainings it is.",
    "TFLOPs": "The trillions of arithmetic operations that training took, for one seed.",
    "TFLOPs a track": "The trillions of arithmetic operations that training took, as a mean over the tracks.",
    "parameters": "The weights that were trained.",
    "steps": "The steps of the optimizer, over all of the model's parts.",
    "seconds": "The time that training took, for one seed.",
    "clip": "The frames in a training clip.",
    "labels": "Whether any part of the model learnt from labels.",
    "bits a frame": "The size of what the world model predicts for one frame.",
    "departures": "How many settings differ from those of the model's paper.",
    "settings": "Each is written as --set takes it.",
    "ceiling": "The score of the true frames, encoded and decoded again. It is what a perfect world model would get.",
    "right for ever": "The episodes whose rollout falls into a loop that stays right.",
    "undecided": "The episodes whose rollout has not yet repeated, so that we can't say.",
    "agreement": "How far the tokens stay the same when only the clutter of a frame changes.",
    "surprise of": "How the model's surprise was measured.",
    "share of episodes that go wrong": "Those with at least one wrong step.",
    "their median first wrong step": "Half of those episodes have gone wrong by this step.",
    "pattern": "The kind of episode.",
    "tokenizer": "The part that turns a frame into tokens.",
    "state": "A tokenizer has collapsed if it gives nearly the same tokens for different frames.",
    "frames told apart": "How many distinct frames get distinct tokens.",
    "variance": "How much the tokens vary from frame to frame.",
    "codes in each slot": "How many codes each of a frame's tokens uses.",
    "prediction loss": "The objective's own loss at the end of training. It can't be compared between objectives.",
    "mask/site": "What was hidden, and which part of each block was patched.",
    "images": "How many images the row is measured on.",
    "accuracy by layer": "The hidden accuracy after each layer, from the first to the last.",
    "spec": "The loss that holds the maps' spectral norms down.",
    "spectral norm": "The most by which the matrix of a map stretches any vector.",
    "contraction": "The loss that makes the operator bring points closer together.",
    "gate entropy": "How evenly the operator mixes its maps. At 0 it takes just one.",
    "affine lipschitz": "The most by which the maps could stretch a distance, with their gates held fixed.",
    "measured lipschitz": "How much the whole operator stretches distances between real features.",
}
LABELS = {metric.label: name for name, metric in METRICS.items()}


@dataclass(frozen=True)
class Explanation:
    meaning: str
    lowest_first: bool = False  # at a first click on the heading


def explain(table: Table, heading: str) -> Explanation | None:
    if heading in table.meanings:
        return Explanation(table.meanings[heading])
    label, _, step = heading.removesuffix("†").partition(" @")
    if label in COLUMNS:
        return Explanation(COLUMNS[label], lowest_first=label == "rank")
    metric = about(LABELS.get(label, label.replace(" ", "_")))
    if not metric.meaning:
        return None
    sentences = [metric.meaning]
    if step == ALL_WINDOWS:
        sentences.append(WINDOWS_NOTE)
    elif step:
        sentences.append(f"This is the mean of the ten steps that end at step {step}.")
    if metric.better != "neither":
        sentences.append(f"{metric.better.capitalize()} is better.")
    return Explanation(" ".join(sentences), lowest_first=metric.better == "lower")
