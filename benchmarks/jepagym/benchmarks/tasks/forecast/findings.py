"""What a run found, in a few plain sentences."""

from collections.abc import Callable, Iterator
from typing import Any

from jepagym.leaderboards.glossary import NO_FLOORS
from jepagym.leaderboards.metrics import about
from jepagym.leaderboards.schema import Entry, Estimate, MetricEstimate, Results
from jepagym.leaderboards.tables import Cell, Table, figure_cell, number

MOST_MODELS = 8  # that get a paragraph
FEW_WRONG = 0.01  # of steps, for which no cause is named
DRIFT = 0.05  # a fall of this much, from the first ten steps to the last, is called one
CAUSES = {
    "drawing": "drawing: it can't draw a frame that it is shown",
    "step": "the step: it is wrong even from true frames",
    "drift": "drift: it does worse from its own frames than from true ones",
}
WAYS = {
    "redrawn": "a true frame, encoded and decoded",
    "one_step": "one step from true frames",
    "rollout": "the rollout",
}
ACTIONS = {
    "yes": "which is worse, so it uses its actions",
    "no": "which is no worse: it gains nothing from its actions",
    "unclear": "which is not clearly worse: it may gain nothing from its actions",
    "too few episodes": "which is worse, on too few episodes to be sure",
}


def findings(results: Results, describe: Callable[[Entry, Results], str]) -> Iterator[str]:
    """`describe` says how a model goes wrong."""
    ranked = results.ranked or "mse"
    sign = 1 if about(ranked).better == "higher" else -1
    entries = sorted(results.entries, key=lambda entry: -sign * _mean(entry, ranked))
    models = [entry for entry in entries if entry.kind != "reference"]
    rule = next((entry for entry in entries if entry.kind == "reference" and entry.name not in NO_FLOORS), None)
    meaning = about(ranked).meaning
    text = f"Each model drew up to {results.horizon:,} steps of {results.episodes:,} {results.split} episodes. "
    text += f"The measure is {about(ranked).label}: {meaning[0].lower()}{meaning[1:]}"
    yield text + (f" The best rule without learning, {rule.name}, has {_shown(rule, ranked)}." if rule else "")
    for entry in models[:MOST_MODELS]:
        against = "" if rule is None else _against(entry, rule, ranked, sign)
        sentences = [
            f"{entry.name} has {_shown(entry, ranked)}{against}.",
            _actions(entry, ranked),
            describe(entry, results),
            _surprise(entry),
            _fault(entry),
        ]
        yield " ".join(filter(None, sentences))
    if len(models) > MOST_MODELS:
        yield f"The other {len(models) - MOST_MODELS} models are in the table."


def drift(entry: Entry, results: Results) -> str:
    return " ".join(filter(None, [_over_time(entry, results), _mistakes(entry)]))


def share(value: float) -> str:
    return f"{number(100 * value, decimals=0) if not 0.995 <= value < 1 else 'over 99'}%"


def _mean(entry: Entry, name: str) -> float:
    return (entry.metrics[name] or MetricEstimate()).mean or 0.0


def _shown(entry: Entry, name: str) -> str:
    return number(_mean(entry, name), name)


def _against(entry: Entry, rule: Entry, name: str, sign: int) -> str:
    ours = (entry.metrics[name] or MetricEstimate()).ci95
    theirs = (rule.metrics[name] or MetricEstimate()).ci95
    if (gap := sign * (_mean(entry, name) - _mean(rule, name))) == 0:
        return ", the same as that rule"
    overlap = ours is None or theirs is None or (ours[0] <= theirs[1] and theirs[0] <= ours[1])
    doubt = "" if not overlap else ", though their intervals overlap" if ours else ", on too few episodes to be sure"
    return f", which is {'better' if gap > 0 else 'worse'} than that rule{doubt}"


def _by_step(entry: Entry) -> str:
    names = ("event_accuracy", "legal_moves", "recall", "on_course", "mse")
    return next(name for name in names if entry.metrics.get(name))


def _surprise(entry: Entry) -> str:
    surprise: Any = entry.diagnostics.get("surprise")
    if surprise is None:
        return ""
    text = (
        f"The impossible surprises it more in {share(_mean(entry, 'surprise_accuracy'))} of pairs, where chance is 50%"
    )
    if "untrained" not in surprise:
        return f"{text}."
    bounds = surprise["gain"]["ci95"]
    verdict = "so it has learnt that" if bounds and bounds[0] > 0 else "so it may have learnt nothing of that"
    return f"{text}. Untrained it has {share(next(iter(surprise['untrained'].values()))['mean'])}, {verdict}."


def _uses_actions(entry: Entry) -> str | None:
    stored: Any = entry.diagnostics.get("action_gain", {})
    gain = Estimate(**stored)
    if gain.mean is None:
        return None
    if gain.mean <= 0:
        return "no"
    if gain.ci95 is None:
        return "too few episodes"
    return "yes" if gain.ci95[0] > 0 else "unclear"


def _actions(entry: Entry, ranked: str) -> str:
    if (answer := _uses_actions(entry)) is None:
        return ""
    swapped: Any = entry.diagnostics["other_actions"]
    return f"With another episode's actions it has {number(swapped[ranked]['mean'], ranked)}, {ACTIONS[answer]}."


def _over_time(entry: Entry, results: Results) -> str:
    name = _by_step(entry)
    windows = [figure.mean or 0.0 for figure in (entry.metrics[name] or MetricEstimate()).at.values()]
    if len(windows) < 2 or (name != "mse" and _mean(entry, name) == 1):
        return ""
    first = windows[0]
    last = windows[-1]
    if name == "mse":
        text = f"Its MSE goes from {number(first, name)} in the first ten steps to {number(last, name)} in the last"
        episodes_at: Any = entry.diagnostics.get("episodes_at", {})
        reaching = episodes_at.get(str(results.horizon), results.episodes)
        if reaching != results.episodes:
            text += f", where only {reaching:,} of the {results.episodes:,} episodes are left"
        return f"{text}."
    text = f"{share(first)} of the first ten steps are {_right(entry)}, and {share(last)} of the last."
    return f"It drifts: {text}" if first - last > DRIFT else text.capitalize()


def _right(entry: Entry) -> str:
    return "right" if _by_step(entry) == "event_accuracy" else "legal"


def _mistakes(entry: Entry) -> str:
    mistakes: Any = entry.diagnostics.get("mistakes")
    if mistakes is None:
        return ""
    if not mistakes["share"]:
        return f"Every step of every episode is {_right(entry)}."
    median = mistakes["median_step"]
    return f"It goes wrong in {share(mistakes['share'])} of episodes, in half of those by step {median:,}."


def _cause(blame: Any) -> str | None:
    is_slight = blame["measure"] != "mse" and blame["errors"]["rollout"]["mean"] <= FEW_WRONG
    return None if is_slight else blame["cause"]


def _fault(entry: Entry) -> str:
    blame: Any = entry.diagnostics.get("blame")
    if blame is None:
        return ""
    if (cause := _cause(blame)) is None:
        is_legal = _by_step(entry) == "legal_moves"
        return "Nearly all its moves are legal, so only how often it makes each can be at fault." if is_legal else ""
    is_mse = blame["measure"] == "mse"
    errors = [
        f"{number(error['mean'], 'mse') if is_mse else share(error['mean'])} for {WAYS[way]}"
        for way, error in blame["errors"].items()
    ]
    verdict = "The largest cause of its error is" if blame["is_clear"] else "The largest cause of its error may be"
    measure = "MSE" if is_mse else "share of wrong frames"
    return f"{verdict} {CAUSES[cause]}. On a sample of {blame['steps']} steps, its {measure} is {'; '.join(errors)}."


def why_it_failed(results: Results) -> Iterator[Table]:
    entries = [entry for entry in results.entries if "blame" in entry.diagnostics]
    if not entries:
        return
    blames: list[Any] = [entry.diagnostics["blame"] for entry in entries]
    measure = blames[0]["measure"]
    meanings = {
        "drawing": "The error of a true frame, encoded and decoded. A model that has no state to draw has none.",
        "step": "What one step from true frames adds to that.",
        "drift": "What going on from its own frames adds to that.",
        "error": "Their sum: the error of the scored rollout, on the sample.",
        "cause": "The largest part. With a question mark, it is not clearly larger than the next.",
    }
    if any(map(_uses_actions, entries)):
        meanings["uses actions"] = "Whether it does worse with another episode's actions."
    rows = []
    for entry, blame in zip(entries, blames, strict=True):
        sizes = [*(blame["parts"].get(part) for part in CAUSES), blame["errors"]["rollout"]["mean"]]
        cause = _cause(blame)
        named = "none" if cause is None else cause if blame["is_clear"] else f"{cause}?"
        cells = [figure_cell(Estimate(mean=size), measure) for size in sizes]
        rows.append([Cell(entry.name), *cells, Cell(named)])
        if "uses actions" in meanings:
            rows[-1].append(Cell(_uses_actions(entry) or "unclear"))
    note = f"On {blames[0]['steps']} steps of {blames[0]['episodes']} episodes. "
    if measure == "mse":
        note += "The error is the MSE. If the future holds chance, a perfect model too has some step and drift."
    else:
        note += "The error is the share of wrong frames."
    note += " Drawing: a true frame, encoded and decoded. Step: what one step from true frames adds. Drift: the rest."
    yield Table("Why did it fail?", ["model", *meanings], rows, [note], meanings)
