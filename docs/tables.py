"""Write the docs' tables of results from the shipped submissions and the study's record. `make tables` runs this.

A page marks a table with the name of the function here that makes it, and all between the marks is replaced:

    <!-- table: floors -->
    <!-- end -->

`<!-- score: TRACK/FILE --><!-- end -->` marks one submission's ranked metric inside a sentence. Don't start a line with
it, since Markdown would then take the whole line for HTML.
"""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks import study
from jepagym.benchmarks.commands.leaderboard import OUR_RESULTS

ROOT = Path(__file__).parents[1]
STUDY = ROOT / "docs/results" / study.RECORD
REGION = re.compile(r"<!-- (table|score): (\S+) -->.*?<!-- end -->", re.DOTALL)
RANKED_METRICS = ("event_accuracy", "law_overlap", "recall", "on_course", "spl", "learnt_return", "linear_top1")

EVENT_TRACKS = (
    "blinking_ball",
    "blinking_ball_hard",
    "dancing_sprites",
    "blinking_ball_clutter",
    "blinking_ball_clutter_hard",
    "blinking_ball_periods",
)
ABILITIES = {
    "blinking_ball_hard": "Rules",
    "blinking_ball_periods": "Generalisation",
    "blinking_ball_chance": "Chance",
    "switch_maze_forecast": "Actions",
    "gallery": "Memory",
    "billiards": "Physics",
}
PLANNING_TRACKS = ("switch_maze", "switch_maze_hard", "two_rooms")
CONTROL_TRACKS = {  # with their column headings
    "minatar_breakout": "Breakout",
    "minatar_asterix": "Asterix",
    "minatar_space_invaders": "Space Invaders",
}
IMAGE_TRACKS = ("cifar10", "cifar100", "tiny_imagenet")

Json = dict[str, Any]
Rows = list[list[str]]  # the first is the header


@cache
def submission(folder: str, name: str) -> Json:
    return json.loads((OUR_RESULTS / folder / f"{name}.json").read_text(encoding="utf-8"))


def entry(track: str, name: str) -> Json:
    return submission(track, name)["entry"]


def submissions(folder: str) -> dict[str, Json]:
    return {path.stem: submission(folder, path.stem) for path in sorted((OUR_RESULTS / folder).glob("*.json"))}


def ranked_metric(scored: Json) -> str:
    return next(metric for metric in RANKED_METRICS if scored["metrics"].get(metric))


def score(scored: Json) -> Json:
    """An entry's ranked metric: its mean, interval and seeds."""
    return scored["metrics"][ranked_metric(scored)]


def floor(track: str) -> Json:
    """The best reference row that is not right by its design."""
    entries = [submitted["entry"] for submitted in submissions(track).values()]
    rules = [rule for rule in entries if rule["kind"] == "reference" and rule["name"] not in ("oracle", "lookup")]
    return max(rules, key=lambda rule: score(rule)["mean"])


def suite_rows(folder: str) -> list[tuple[str, Json, dict[str, Json]]]:
    """Each model's name, its suite score and its entries by track, the best model first."""
    rows = []
    for name, submitted in submissions(folder).items():
        entries = {part["track"]: part["entry"] for part in submitted["tracks"]}
        rows.append((name, submitted["score"], entries))
    return sorted(rows, key=lambda row: row[1]["mean"], reverse=True)


def number(estimate: Json, digits: int = 3) -> str:
    return f"{estimate['mean']:z.{digits}f}"


def with_interval(estimate: Json, digits: int = 3) -> str:
    low, high = estimate["ci95"]
    return f"{number(estimate, digits)} [{low:z.{digits}f}, {high:z.{digits}f}]"


def floors() -> Rows:
    rows = [["Track", "Ranked metric", "Best rule", "Floor"]]
    for track in [
        *EVENT_TRACKS,
        "blinking_ball_chance",
        "switch_maze_forecast",
        "gallery",
        "billiards",
        *PLANNING_TRACKS,
    ]:
        rule = floor(track)
        rows.append([f"`{track}`", f"`{ranked_metric(rule)}`", f"`{rule['name']}`", number(score(rule))])
    return rows


def planning() -> Rows:
    rows = [["Model", "Suite score", *(f"`{track}`" for track in PLANNING_TRACKS)]]
    for name, total, entries in suite_rows("planning_suite"):
        row = [f"`{name}`", number(total)]
        for track in PLANNING_TRACKS:
            scored = entries[track]
            row.append(f"{with_interval(score(scored))}, {scored['metrics']['model_calls']['mean']:,.0f}")
        rows.append(row)
    rows.append(["The floor", "0", *(number(score(floor(track))) for track in PLANNING_TRACKS)])
    return rows


def profiles() -> Rows:
    rows = [["Model", "Seeds", "Suite score", *ABILITIES.values()]]
    for name, total, entries in suite_rows("profile_suite"):
        scores = [total, *(submission("profile_suite", name)["track_scores"][track] for track in ABILITIES)]
        rows.append([f"`{name}`", str(len(entries["gallery"]["seeds"])), *(with_interval(one, 2) for one in scores)])
    return rows


def families_on(track: str) -> list[tuple[str, Json]]:
    """Each family's entry on one track of its profile, the best first."""
    named = [(name, entries[track]) for name, _, entries in suite_rows("profile_suite")]
    return sorted(named, key=lambda family: score(family[1])["mean"], reverse=True)


def families_memory() -> Rows:
    rows = [["Model", "Recall", "At lags 32 to 63", "Memory span", "Place accuracy", "Tracking"]]
    for name, scored in families_on("gallery"):
        metrics = scored["metrics"]
        recall = [with_interval(score(scored)), number(score(scored)["at"]["32"]), number(metrics["memory_span"], 0)]
        rows.append([f"`{name}`", *recall, number(metrics["place_accuracy"]), number(metrics["tracking"])])
    return rows


def families_physics() -> Rows:
    return physics_rows(families_on("billiards"))


def by_step(scored: Json, *steps: int) -> list[str]:
    """The ranked metric with its interval, and then its mean at each of these steps."""
    return [with_interval(score(scored)), *(number(score(scored)["at"][str(step)]) for step in steps)]


def sprite_changes(changes: dict[str, str]) -> Rows:
    """Models on sprites, each with what it changes in the one before."""
    rows = [["Model", "What it changes", "Event accuracy", "At step 10", "At step 200"]]
    for name, change in changes.items():
        rows.append([f"`{name}`", change, *by_step(entry("dancing_sprites", name), 10, 200)])
    rows.append(["The floor", "", *by_step(floor("dancing_sprites"), 10, 200)])
    return rows


def sprite_controls() -> Rows:
    return sprite_changes(
        {
            "ijepa+r2r_concat": "",
            "ijepa_kmeans+r2r_snap": "Tokens and predictions are rounded to k-means codes",
            "ijepa_kmeans+i2i": "The world model classifies the next code, instead of predicting a vector",
            "discrete_jepa+i2i": "The tokenizer is trained to be discrete",
        }
    )


def sprite_operator() -> Rows:
    return sprite_changes({"lifs_baseline+r2r_concat": "", "lifs_jepa+r2r_concat": "The operator is added"})


def sprite_factors() -> Rows:
    entries = {f"`{name}`": entry("dancing_sprites", name) for name in ("discrete_jepa+i2i", "ijepa+r2r_concat")}
    entries["The floor"] = floor("dancing_sprites")
    rows = [["Model", "Event accuracy", "Colour at step 200", "Shape at step 200", "Position at step 200"]]
    for title, scored in entries.items():
        factors = [scored["metrics"][f"{factor}_accuracy"]["at"]["200"] for factor in ("colour", "shape", "position")]
        rows.append([title, with_interval(score(scored)), *map(number, factors)])
    return rows


def fixed_layout() -> Rows:
    rows = [["Model", "Event accuracy", "At step 10", "At step 1,000"]]
    for name in ("discrete_jepa+i2i", "ijepa+r2r_concat", "ijepa+r2r_plain"):
        rows.append([f"`{name}`", *by_step(entry("blinking_ball", f"{name}-brief"), 10, 1000)])
    rows.append(["The floor", *by_step(floor("blinking_ball"), 10, 1000)])
    return rows


def best_first(track: str) -> list[Json]:
    entries = [submitted["entry"] for submitted in submissions(track).values()]
    return sorted(entries, key=lambda scored: (score(scored)["mean"], scored["name"]), reverse=True)


def gallery() -> Rows:
    rows = [["Model", "Recall", "At lags 32 to 63", "At 128 or more", "Memory span", "Tracking"]]
    for scored in best_first("gallery"):
        recall = score(scored)
        row = [f"`{scored['name']}`", with_interval(recall), number(recall["at"]["32"]), number(recall["at"]["128"])]
        rows.append([*row, number(scored["metrics"]["memory_span"], 0), number(scored["metrics"]["tracking"])])
    return rows


def billiards() -> Rows:
    return physics_rows([(scored["name"], scored) for scored in best_first("billiards")])


def physics_rows(models: list[tuple[str, Json]]) -> Rows:
    others = ["free_flight", "free_flight_between", "free_flight_faster", "free_flight_size", "surprise_accuracy"]
    rows = [["Model", "On course", "Free flight: `seen`", "`between`", "`faster`", "`size`", "Surprise accuracy"]]
    for name, scored in models:
        figures = [number(scored["metrics"][metric]) for metric in others]
        rows.append([f"`{name}`", with_interval(score(scored)), *figures])
    return rows


def control_returns() -> Rows:
    rows = [["", *CONTROL_TRACKS.values()]]
    for name in ("patch_codes+conv", "cloned", "best_constant", "true_game", "ignores_actions", "oracle"):
        found = [submissions(track).get(name) for track in CONTROL_TRACKS]
        cells = [with_interval(one["entry"]["metrics"]["scaled_return"], 2) if one else "Not run" for one in found]
        rows.append([f"`{name}`", *cells])
    for name in ("random_play", "oracle"):
        rows.append([f"The return of `{name}`", *(number(score(entry(track, name)), 2) for track in CONTROL_TRACKS)])
    return rows


def control_predictions() -> Rows:
    rows = [["`patch_codes+conv`", *CONTROL_TRACKS.values()]]
    for name in ("learnt_return", "imagined_return", "exploitation", "fork_accuracy", "reward_f1", "end_f1"):
        cells = [with_interval(entry(track, "patch_codes+conv")["metrics"][name], 2) for track in CONTROL_TRACKS]
        rows.append([f"`{name}`", *cells])
    return rows


def study_correlations() -> Rows:
    record = study.Record.model_validate_json(STUDY.read_bytes())
    table = study.correlations(record, study.FAMILIES)
    return [["Predictor", *table.columns[1:]], *(list(map(str, row)) for row in table.rows)]


def image_probes() -> Rows:
    rows = [["", *(f"`{track}`" for track in IMAGE_TRACKS)]]
    sizes = [submission(track, "pixels")["images"] for track in IMAGE_TRACKS]
    rows.append(["Train and test images", *(f"{size['train']:,} and {size['test']:,}" for size in sizes)])
    for name in ("two_view_jepa", "two_view_lifs_jepa", "pixels"):
        by_track = [entry(track, name)["metrics"] for track in IMAGE_TRACKS]
        cells = [f"{with_interval(metrics['linear_top1'])}, {number(metrics['knn_top1'])}" for metrics in by_track]
        rows.append([f"`{name}`", *cells])
    return rows


TABLES = {
    table.__name__: table
    for table in (
        floors,
        profiles,
        families_memory,
        families_physics,
        planning,
        sprite_controls,
        sprite_operator,
        sprite_factors,
        fixed_layout,
        gallery,
        billiards,
        control_returns,
        control_predictions,
        study_correlations,
        image_probes,
    )
}


def markdown(rows: Rows) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def fill(region: re.Match[str]) -> str:
    kind, name = region.groups()
    if kind == "table":
        content = f"\n\n{markdown(TABLES[name]())}\n\n"
    else:
        content = with_interval(score(entry(*name.split("/"))))
    return f"<!-- {kind}: {name} -->{content}<!-- end -->"


def refreshed(text: str) -> str:
    return REGION.sub(fill, text)


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def main() -> None:
    for page in pages():
        old = page.read_text(encoding="utf-8")
        new = refreshed(old)
        if new != old:
            page.write_text(new, encoding="utf-8")
            print(f"Rewrote {page.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
