"""The command line's flags. A flag that isn't given is left out, so each default lives in its Python function."""

import argparse
from collections.abc import Iterable
from typing import Any

from jepagym.benchmarks.cli.values import Declarations, KeyLists, KeyValues, Renamings, parsed
from jepagym.benchmarks.config import OPTIONS, flag_of, takes
from jepagym.core import __version__

PAIRS: dict[str, Any] = {"nargs": "+", "action": KeyValues, "metavar": "KEY=VALUE"}
TAKES: dict[str, dict[str, Any]] = {
    "": {"action": "store_true"},
    "N": {"type": int, "metavar": "N"},
    "N...": {"type": int, "nargs": "+", "metavar": "N"},
    "N|auto": {"type": parsed, "metavar": "N|auto"},
    "NAME...": {"nargs": "+", "action": "extend", "metavar": "NAME"},
    "KEY=VALUE...": PAIRS,
}
TRACK_HELP = "a name from `jepagym list`, or your world as module:factory"
FORMAT_HELP = "npz, png, hdf5 (stable-worldmodel's) or minari (default: npz)"
SCORED_HELP = "folders of runs, suites or sweeps, submissions, or our own rows by name"
SCORE_OPTIONS = ("split", "data", "episodes", "horizon", "lpips_weights", "device", "settings", "metric")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("jepagym", description="What can't your world model do?")
    parser.add_argument("--version", action="version", version=f"jepagym {__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")

    def verb(name: str, summary: str, options: Iterable[str] = ()) -> argparse.ArgumentParser:
        command = verbs.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )
        if options and name != "suite":
            command.add_argument("--track", required=name != "run", help=TRACK_HELP)
        for option in options:
            keywords = TAKES.get(takes(option), {"metavar": takes(option)})
            command.add_argument(flag_of(option), dest=option, help=OPTIONS[option].description, **keywords)
        return command

    add = verb("run", "train and score models on a track", OPTIONS).add_argument
    add("--config", metavar="FILE.toml", help="options and settings, as a run or --dry-run writes them; flags win")
    add("--dry-run", nargs="?", const=True, metavar="FILE.toml", help="print the settings, or write them, and stop")

    options = [name for name in OPTIONS if name not in ("out", "preset", "study", "data", "env")]
    add = verb("suite", "a model's profile: a score for each of six abilities", options).add_argument
    add("--tracks", nargs="+", metavar="TRACK", help="only these tracks or abilities; or planning, for that suite")
    add("--draft", action="store_true", help="an eighth of the budget, on 32 episodes; it is never ranked")
    add("--preset", help="smoke, to try it in seconds (default: the suite's one recipe)")
    add("--dry-run", action="store_true", help="print each track's settings, and stop")
    add("--out", metavar="DIR", help="the suite's folder; finished tracks are kept (default: runs/SUITE/PRESET-KEY)")

    add = verb("sweep", "run over a grid of settings", [name for name in OPTIONS if name != "out"]).add_argument
    add("--grid", required=True, nargs="+", action=KeyLists, metavar="KEY=A,B", help="--set keys, or arg.NAME")
    add("--executor", help="local or slurm (default: local)")
    add("--jobs", type=int, metavar="N", help="how many run at once (default: 1 locally, 256 on SLURM)")
    add("--slurm", **PAIRS, help="submitit's SLURM parameters, such as partition=gpu gpus_per_node=1 time=120")
    add("--out", required=True, metavar="DIR", help="the sweep's folder; what its jobs have trained is kept")

    verb("list", "list the tracks, presets and models")

    add = verb("export", "write episodes as files", ["data", "episodes", "horizon", "settings"]).add_argument
    add("--split", required=True, help="train (by default 4,096 short clips), val or test")
    add("--context-only", action="store_true", help="only the frames that a model may see, and no factors")
    add("--format", help=FORMAT_HELP)
    add("--out", required=True, metavar="DIR", help="a new or empty folder")

    add = verb("collect", "record a Gymnasium environment, with its actions").add_argument
    add("--env", required=True, metavar="ID", help="a Gymnasium ID; for another package's, PACKAGE:ID")
    add("--agent", metavar="NAME", help="module:factory, for a function from observation to action (default: random)")
    add("--episodes", required=True, type=int, metavar="N", help="how many")
    add("--horizon", type=int, metavar="N", help="the most actions in an episode (default: 200)")
    add("--size", type=int, metavar="N", help="scale frames to this longer side (default: as they are rendered)")
    add("--seed", type=int, metavar="N", help="of the episodes and the random actions (default: 0)")
    add("--arg", dest="args", **PAIRS, help="a keyword for gymnasium.make")
    add("--format", help=FORMAT_HELP)
    add("--out", required=True, metavar="DIR", help="a new or empty folder")

    add = verb("score", "score a folder of predictions", SCORE_OPTIONS).add_argument
    add("--predictions", required=True, metavar="DIR", help="episode_00000.npz, .npy or a PNG folder, and so on")
    add("--out", required=True, metavar="DIR", help="the folder for the results")

    add = verb("compare", "paired differences between runs on the same episodes").add_argument
    add("runs", nargs="+", metavar="RUN", help=f"{SCORED_HELP}; the first has the baseline")
    add(
        "--fail-if-worse",
        dest="margin",
        nargs="?",
        const=0.0,
        type=float,
        metavar="MARGIN",
        help="for profiles: end with status 1 if an ability clearly fell, by more than MARGIN (default: 0)",
    )
    add("--out", metavar="DIR", help="the folder for the table and plot (default: under runs/compare)")

    add = verb("table", "results as a table for a paper").add_argument
    add("runs", nargs="+", metavar="RUN", help=SCORED_HELP)
    add("--format", help="markdown, latex or csv (default: by the suffix of --out, or else markdown)")
    add("--metrics", **TAKES["NAME..."], help="the columns, such as mse, or mse@10 for the ten steps that end there")
    add("--spread", help="interval, sd (over seeds) or none (default: interval)")
    add("--rename", nargs="+", action=Renamings, metavar="OLD=NEW", help="other names for rows")
    add("--out", metavar="FILE", help="write it there, and not to the screen")

    add = verb("submit", "write a run's entry as a leaderboard submission").add_argument
    add(
        "runs",
        nargs="+",
        metavar="RUN",
        help="folders of one model's seeds or a suite's tracks; also a submission, to add seeds to it",
    )
    add("--entry", metavar="NAME", help="which entry, where a run has several")
    add("--name", required=True, metavar="TEXT", help="the name on the leaderboard")
    add("--seed-arg", **TAKES["NAME..."], help="an --arg that names each seed's checkpoint, and so may differ")
    add(
        "--declare",
        nargs="+",
        action=Declarations,
        metavar="KEY=VALUE",
        help="authors, url, description; an outside model's clip_length, uses_labels, ...",
    )
    add("--out", required=True, metavar="FILE.json", help="the file to write")

    add = verb("verify", "recompute a submission's scores from its evidence").add_argument
    add("--lpips-weights", metavar="FILE", help=OPTIONS["lpips_weights"].description)
    add("file", metavar="FILE.json", help="the submission")
    add("--predictions", nargs="+", metavar="DIR", help="recompute pixel metrics too, from one folder for each seed")
    add("--plot", metavar="FILE.png", help="also draw its profile, as PNG, PDF or SVG")

    add = verb("leaderboard", "rank submissions among our own results").add_argument
    add("sources", nargs="*", default=[], metavar="FILE_OR_DIR", help="submissions (default: only ours)")
    add("--html", metavar="DIR", help="also write a static site")
    add("--markdown", metavar="FILE", help="also write Markdown")
    add("--plot", metavar="FILE.png", help="also plot the suite's scores against FLOPs")
    return parser
