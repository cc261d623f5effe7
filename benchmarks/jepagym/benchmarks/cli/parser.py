"""The command line's flags. A flag that isn't given is left out, so each default lives in its Python function."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

from jepagym.core import __version__


class KeyValues(argparse.Action):
    """Collects `key=value` pairs in a dictionary. A value is JSON if it can be, and otherwise text."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        collected = vars(namespace).setdefault(self.dest, {})
        for pair in values:
            key, equals, text = pair.partition("=")
            if not key or not equals:
                parser.error(f"{option} takes key=value, not {pair!r}")
            collected[key] = self.value(text)

    def value(self, text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            return text


class KeyLists(KeyValues):
    """Collects `key=a,b,c`."""

    def value(self, text: str) -> list[Any]:
        one = super().value
        whole = one(f"[{text}]")  # first, since a value may be a list with commas of its own
        return whole if isinstance(whole, list) else [one(part) for part in text.split(",")]


_NAMES: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}
_PAIRS: dict[str, Any] = {"nargs": "+", "action": KeyValues, "metavar": "KEY=VALUE"}

_SHARED: dict[str, dict[str, Any]] = {
    "--track": {"required": True, "help": "a name from `jepagym list`, or your world as module:factory"},
    "--split": {"help": "val, to tune, or test, to report (default: test; for sweep, val)"},
    "--data": {"metavar": "DIR", "help": "recordings for the track sequences, or images (default: download CIFAR)"},
    "--episodes": {"type": int, "metavar": "N", "help": "how many episodes (default: the official 256)"},
    "--horizon": {"type": int, "metavar": "N", "help": "steps after the context (default: the track's)"},
    "--lpips-weights": {"metavar": "FILE", "help": "AlexNet's weights (default: $JEPAGYM_LPIPS_WEIGHTS, or download)"},
    "--device": {"help": "auto, cpu or cuda (default: auto)"},
    "--set": _PAIRS | {"dest": "settings", "help": "change a setting, such as world.balls=3"},
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("jepagym", description="Does a world model keep a rule going, or drift?")
    parser.add_argument("--version", action="version", version=f"jepagym {__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")

    def verb(name: str, summary: str, shared: Sequence[str] = ()) -> argparse.ArgumentParser:
        command = verbs.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )
        for flag in shared:
            command.add_argument(flag, **_SHARED[flag])
        return command

    add = _with_run_flags(verb("run", "train and score models on a track", list(_SHARED))).add_argument
    add("--out", metavar="DIR", help="the run's folder (default: runs/TRACK/PRESET-KEY)")

    add = _with_run_flags(verb("sweep", "run over a grid of settings", list(_SHARED))).add_argument
    add("--grid", required=True, nargs="+", action=KeyLists, metavar="KEY=A,B", help="--set keys, or arg.NAME")
    add("--executor", help="local or slurm (default: local)")
    add("--jobs", type=int, metavar="N", help="how many run at once (default: 1 locally, 256 on SLURM)")
    add("--slurm", **_PAIRS, help="submitit's SLURM parameters, such as partition=gpu gpus_per_node=1 time=120")
    add("--out", required=True, metavar="DIR", help="the sweep's folder; its finished jobs are kept")

    verb("list", "list the tracks, presets and models")

    add = verb(
        "export", "write episodes as files", ["--track", "--data", "--episodes", "--horizon", "--set"]
    ).add_argument
    add("--split", required=True, help="train (by default 4,096 clips of two blocks), val or test")
    add("--context-only", action="store_true", help="only the frames that a model may see, and no factors")
    add("--format", help="npz or png (default: npz)")
    add("--out", required=True, metavar="DIR", help="a new or empty folder")

    add = verb("score", "score a folder of predictions", list(_SHARED)).add_argument
    add("--predictions", required=True, metavar="DIR", help="episode_00000.npz, .npy or a PNG folder, and so on")
    add("--out", required=True, metavar="DIR", help="the folder for the results")

    add = verb("compare", "paired differences between runs on the same episodes").add_argument
    add("runs", nargs="+", metavar="RUN", help="run folders; the first has the baseline")
    add("--out", metavar="DIR", help="the folder for the table and plot (default: under runs/compare)")

    add = verb("submit", "write a run's entry as a leaderboard submission").add_argument
    add("runs", nargs="+", metavar="RUN", help="run folders; several count as seeds")
    add("--entry", metavar="NAME", help="which entry, where a run has several")
    add("--name", required=True, metavar="TEXT", help="the name on the leaderboard")
    add("--declare", **_PAIRS, help="authors, url, description; an outside model's clip_length, uses_labels, ...")
    add("--out", required=True, metavar="FILE.json", help="the file to write")

    add = verb("verify", "recompute a submission's figures from its evidence", ["--lpips-weights"]).add_argument
    add("file", metavar="FILE.json", help="the submission")
    add("--predictions", nargs="+", metavar="DIR", help="recompute pixel metrics too, from one folder for each seed")

    add = verb("leaderboard", "rank submissions among our own results").add_argument
    add("sources", nargs="*", default=[], metavar="FILE_OR_DIR", help="submissions (default: only ours)")
    add("--html", metavar="DIR", help="also write a static site")
    add("--markdown", metavar="FILE", help="also write Markdown")
    return parser


def _with_run_flags(command: argparse.ArgumentParser) -> argparse.ArgumentParser:
    add = command.add_argument
    add("--preset", help="smoke (seconds), quick (minutes; the default), full, or paper (needs a GPU)")
    add("--tokenizer", **_NAMES, help="built-in names, all, or module:factory")
    add("--world-model", **_NAMES, help="built-in names, all, or module:factory")
    add(
        "--model",
        **_NAMES,
        help="models to score without training: module:factory, a run's folder, a Hub ID or timm name",
    )
    add("--agent", **_NAMES, help="agents to score in blind mode: module:factory")
    add("--arg", **_PAIRS, dest="args", help="a keyword for your factories; role.key=value for one role's")
    add("--study", help="image tracks: smoke_test, comparison, ablation or diagnostics; repair: patching")
    add("--seeds", nargs="+", type=int, metavar="N", help="one run for each, pooled in the figures (default: 0)")
    add("--batch-size", type=int, metavar="N", help="episodes in each call of predict (default: by the horizon)")
    add("--reuse-plugins", action="store_true", help="trust that your factories are unchanged, and reuse their stages")
    add("--tensorboard", action="store_true", help="also log each stage for TensorBoard, under the run's folder")
    return command
