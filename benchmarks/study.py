"""Does a model's profile predict how well an agent learns inside it?

Each family gets a profile and a return on MinAtar, at the full budget and at an eighth, with one seed. It writes
study.md, study.png and study.pdf. Run it again to go on from where it stopped.
"""

import argparse
import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from jepagym.benchmarks import run, suite, verify
from jepagym.benchmarks.catalogue import track_named
from jepagym.benchmarks.commands.leaderboard import OUR_RESULTS
from jepagym.benchmarks.reports.plots import Plot, panels
from jepagym.benchmarks.reports.terminal import show
from jepagym.benchmarks.store.run_folder import locked, require_empty
from jepagym.core import cache, files
from jepagym.core.console import note
from jepagym.core.errors import InputError, printable, require
from jepagym.leaderboards.curves import COLOURS
from jepagym.leaderboards.schema import Estimate
from jepagym.leaderboards.strict_json import Strict, read_json, validated
from jepagym.leaderboards.suite_board import SuiteRow
from jepagym.leaderboards.suites import PROFILE
from jepagym.leaderboards.tables import MISSING, Cell, Table, marked_if_smoke, number

FAMILIES = (
    "convlstm",
    "simvp",
    "rssm",
    "flow",
    "lewm",
    "discrete_jepa+i2i",
    "ijepa+r2r_concat",
    "discrete_jepa+causal",
    "patch_codes+block_causal",
    "patch_codes+ssm",
)
PRESETS = {"full": "suite", "draft": "draft"}  # by budget
GAMES = (("minatar_breakout", "full"), ("minatar_breakout", "draft"), ("minatar_asterix", "full"))
GAME_METRICS = ("learnt_return", "scaled_return", "step_mse", "fork_accuracy")
SCORE = "suite score"
PROFILE_VALUES = (SCORE, *(ability.name for ability in PROFILE.abilities.values()))
RIVALS = {"one-step MSE, negated": ("step_mse", -1), "fork accuracy": ("fork_accuracy", 1)}  # each with its sign
FEWEST_FAMILIES = 3
FEWEST_RANKS = 4  # for an interval
Z_95 = 1.96
MARKERS = "osD^vP<X>*h"  # one more than there are colours, so that no two families look alike
RECORD = "study.json"

Values = dict[str, float | None]


@dataclass(frozen=True)
class Job:
    family: str
    track: str  # a game, or the profile
    budget: str

    @property
    def key(self) -> str:
        return f"{self.track}/{self.budget}/{self.family}"


class Finished(Strict):
    code: str | None  # the checksum of jepagym when the job ran; null if its values are from the leaderboard
    values: Values


class Record(Strict):
    """All that the table and the plot need, so they can be made again without the runs."""

    format_version: Literal[1] = 1
    smoke: bool
    jobs: dict[str, Finished] = {}

    def column(self, families: Sequence[str], track: str, budget: str, name: str) -> list[float]:
        """NaN where a family lacks the value."""
        values = (self.jobs[Job(family, track, budget).key].values[name] for family in families)
        return [math.nan if value is None else value for value in values]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.study", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs", "study"), help="the folder (default: runs/study)")
    parser.add_argument(
        "--families", nargs="+", default=FAMILIES, metavar="NAME", help="METHOD or TOKENIZER+WORLD_MODEL (default: ten)"
    )
    parser.add_argument(
        "--board", action="store_true", help="take the full profiles from our leaderboard, where it can"
    )
    parser.add_argument("--smoke", action="store_true", help="tiny models, to try this script itself")
    parser.add_argument("--device", default="auto", help="as for `jepagym run`")
    parser.add_argument("--workers", type=int, help="as for `jepagym run`")
    options = parser.parse_args(arguments)
    machine = {"device": options.device, "workers": options.workers or "auto"}
    try:
        show([study(options.out, options.families, options.smoke, machine, options.board)], elsewhere="study.md")
    except InputError as error:
        parser.error(printable(str(error)))
    except KeyboardInterrupt:
        note("Stopped. The same command goes on from here.")
        return 130
    return 0


def study(out: Path, families: Sequence[str], smoke: bool, machine: Mapping[str, Any], board: bool = False) -> Table:
    require(len(set(families)) == len(families), "A family is named twice. Name each once.")
    require(len(families) >= FEWEST_FAMILIES, f"A correlation needs {FEWEST_FAMILIES} families or more.")
    require(not (board and smoke), "The leaderboard has no tiny models. Leave out --board or --smoke.")
    if not (out / RECORD).exists():
        require_empty(out)
    with locked(out):
        record = _read_record(out, smoke)
        if board:
            record = Record(smoke=smoke, jobs=from_board(families) | record.jobs)
        jobs = [job for job in jobs_of(families) if job.key not in record.jobs]
        for job in jobs:
            check(job, _options(job, out, smoke, machine))
        files.write(out / RECORD, record.model_dump_json(indent=1))
        for place, job in enumerate(jobs, start=1):
            note(f"Job {place} of {len(jobs)}: {job.key}")
            values = measure(job, _options(job, out, smoke, machine))
            record.jobs[job.key] = Finished(code=cache.CODE, values=values)
            files.write(out / RECORD, record.model_dump_json(indent=1))
        table = correlations(record, families)
        files.write(out / "study.md", table.markdown())
        plot = scatter(record, families)
        files.write(out / "study.png", plot.png)
        files.write(out / "study.pdf", plot.pdf)
    return table


def jobs_of(families: Sequence[str]) -> list[Job]:
    """Every profile is fixed before any game is played."""
    tracks = [*((PROFILE.name, budget) for budget in PRESETS), *GAMES]
    return [Job(family, track, budget) for track, budget in tracks for family in families]


def check(job: Job, options: Mapping[str, Any]) -> None:
    """So that a wrong name or a missing package doesn't show only after hours."""
    try:
        if job.track == PROFILE.name:
            suite(draft=job.budget == "draft", dry_run=True, **options)
        else:
            run(job.track, dry_run=True, **options)
    except InputError as error:
        raise InputError(f"{job.key}: {error}") from error


def measure(job: Job, options: Mapping[str, Any]) -> Values:
    if job.track == PROFILE.name:
        (row,) = suite(draft=job.budget == "draft", **options).rows
        return {name: _mean(estimate) for name, estimate in _profile_of(row).items()}
    (entry,) = (entry for entry in run(job.track, **options).results.entries if entry.kind != "reference")
    return {name: _mean(entry.metrics.get(name)) for name in GAME_METRICS}


def from_board(families: Sequence[str]) -> dict[str, Finished]:
    """Seed 0 of each family's row, which is what the study would train."""
    jobs = {}
    for path in sorted((OUR_RESULTS / f"{PROFILE.name}_suite").glob("*.json")):
        if path.stem in families:
            verified = verify(path)
            place = verified.submission.tracks[0].entry.seeds.index(0)
            values = {name: estimate.per_seed[place] for name, estimate in _profile_of(verified.row).items()}
            jobs[Job(path.stem, PROFILE.name, "full").key] = Finished(code=None, values=values)
    return jobs


def _profile_of(row: SuiteRow) -> dict[str, Any]:
    abilities = {ability.name: row.score.tracks[track] for track, ability in PROFILE.abilities.items()}
    return {SCORE: row.score.total, **abilities}


def spearman(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """The correlation of the ranks, over the pairs that have both values. It has none if all on one side are equal."""
    ranks = pd.DataFrame({"first": first, "second": second}).dropna().rank()
    distinct = int(ranks.nunique().min())
    if distinct < 2:
        return Estimate()
    correlation = float(np.corrcoef(ranks["first"], ranks["second"])[0, 1])
    return Estimate(mean=correlation, ci95=_interval(correlation, distinct) if distinct >= FEWEST_RANKS else None)


def _interval(correlation: float, count: int) -> list[float]:
    """By Fisher's transform, with the variance of a rank correlation, (1 + r^2 / 2) / (n - 3).

    Tied families count as one: many may score 0 on an ability, and their order then tells us nothing. A bootstrap
    would not do, since it gives a perfect order of ten families the interval [1, 1].
    """
    limit = 1 - 6 / (count**3 - count)  # halfway from a perfect order to one swap of neighbours
    centre = math.atanh(min(max(correlation, -limit), limit))
    margin = Z_95 * math.sqrt((1 + correlation**2 / 2) / (count - 3))
    return [min(math.tanh(centre - margin), correlation), max(math.tanh(centre + margin), correlation)]


def correlations(record: Record, families: Sequence[str]) -> Table:
    """Never across budgets: more training raises both sides, which alone would give a correlation."""
    rows = []
    for name in (*PROFILE_VALUES, *RIVALS):
        estimates = [
            spearman(
                _predictor(record, families, game, budget, name), record.column(families, game, budget, "learnt_return")
            )
            for game, budget in GAMES
        ]
        if name in RIVALS:
            estimates.append(Estimate())
        else:
            estimates.append(spearman(*(record.column(families, PROFILE.name, budget, name) for budget in PRESETS)))
        rows.append([Cell(name), *map(_cell, estimates)])
    title = marked_if_smoke("Does the profile predict control?", "smoke" if record.smoke else None)
    columns = ["predictor", *(_title(game, budget) for game, budget in GAMES), "draft against full"]
    return Table(title, columns, rows, list(_notes(record, families)))


def scatter(record: Record, families: Sequence[str]) -> Plot:
    """The suite's score against the return in each game, and the draft's score against the full one."""
    scores = {budget: record.column(families, PROFILE.name, budget, SCORE) for budget in PRESETS}
    points = {
        _title(game, budget): (scores[budget], record.column(families, game, budget, "scaled_return"))
        for game, budget in GAMES
    }
    labels = [(SCORE, "scaled return") for _ in GAMES]
    points["Draft against full"] = (scores["draft"], scores["full"])
    labels.append((f"draft {SCORE}", f"full {SCORE}"))
    plot = Plot()
    titles = [marked_if_smoke(title, "smoke" if record.smoke else None) for title in points]
    with panels(titles, plot) as (figure, all_axes):
        for axes, (across, up), (x_label, y_label) in zip(all_axes, points.values(), labels, strict=True):
            for place, family in enumerate(families):
                marker = MARKERS[place % len(MARKERS)]
                colour = COLOURS[place % len(COLOURS)]
                axes.plot(across[place], up[place], marker, color=colour, alpha=0.8, label=printable(family))
            axes.set(xlabel=x_label, ylabel=y_label)
            axes.locator_params(nbins=5)
            axes.grid(alpha=0.25)
        figure.legend(handles=all_axes[0].get_lines(), loc="outside lower center", ncols=4, frameon=False)
    return plot


def _read_record(out: Path, smoke: bool) -> Record:
    path = out / RECORD
    if not path.exists():
        return Record(smoke=smoke)
    record = validated(Record, read_json(path, "format_version", 1), path)
    require(
        record.smoke == smoke,
        f"{out} holds a study {'with' if record.smoke else 'without'} --smoke. Choose another --out.",
    )
    return record


def _options(job: Job, out: Path, smoke: bool, machine: Mapping[str, Any]) -> dict[str, Any]:
    tokenizer, plus, world_model = job.family.partition("+")
    require(
        not {tokenizer, world_model} & {"all"} and tokenizer and (world_model or not plus),
        f"A family is one METHOD or one TOKENIZER+WORLD_MODEL, not {job.family!r}.",
    )
    model = {"tokenizer": tokenizer, "world_model": world_model} if plus else {"method": job.family}
    folder = out / job.track / job.budget / re.sub(r"[^\w.+-]", "_", job.family)
    return {**model, **machine, "preset": "smoke" if smoke else PRESETS[job.budget], "out": folder}


def _predictor(record: Record, families: Sequence[str], game: str, budget: str, name: str) -> list[float]:
    if name not in RIVALS:
        return record.column(families, PROFILE.name, budget, name)
    metric, sign = RIVALS[name]
    return [sign * value for value in record.column(families, game, budget, metric)]


def _notes(record: Record, families: Sequence[str]) -> Iterator[str]:
    yield (
        f"Spearman's correlation over {len(families)} families, with a 95% interval. A game's column is the "
        "correlation with the learnt return in that game, at the same budget. The draft budget is an eighth of the "
        "full one. The last column is the correlation between the draft profile and the full one."
    )
    yield (
        "The last two rows are measured on the game itself. A positive value always means that the better model has "
        "the higher return. There is no value where all families tie, and no interval from fewer than "
        f"{FEWEST_RANKS} different values."
    )
    yield "The study is exploratory: each family has one seed, and the intervals are not corrected for their number."
    finished = {job.key: record.jobs[job.key] for job in jobs_of(families)}
    for key, job in finished.items():
        if lacking := [name for name, value in job.values.items() if value is None]:
            yield f"{key} has no {', '.join(lacking)}, and is left out where that is needed."
    if taken := sum(job.code is None for job in finished.values()):
        yield f"Full profiles that are seed 0 of the leaderboard's rows: {taken}."
    if (versions := len({job.code for job in finished.values() if job.code})) > 1:
        yield f"Warning: the jobs ran on {versions} versions of jepagym's code."


def _title(game: str, budget: str) -> str:
    return f"{track_named(game).title}, {budget}"


def _mean(estimate: Estimate | None) -> float | None:
    return None if estimate is None else estimate.mean


def _cell(estimate: Estimate) -> Cell:
    if estimate.mean is None:
        return Cell(MISSING)
    bounds = ", ".join(number(bound, decimals=2) for bound in estimate.ci95 or ())
    return Cell(number(estimate.mean, decimals=2), estimate.mean, f"[{bounds}]" if bounds else "")


if __name__ == "__main__":
    sys.exit(main())
