"""Whole commands, timed in this checkout and another in turn: `python -m jepagym.benchmarks.speed.versus OTHER`."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from torchvision.models import alexnet

from jepagym.benchmarks.reports.terminal import show
from jepagym.benchmarks.scoring.exam import OFFICIAL_EPISODES, Exam
from jepagym.benchmarks.scoring.perceptual import BATCH
from jepagym.benchmarks.speed.timing import rate
from jepagym.core.interfaces import Tokens
from jepagym.core.layers import patchify
from jepagym.core.runtime import hardware
from jepagym.envs import BlinkingBall
from jepagym.envs.formats import episode_stem
from jepagym.leaderboards.tables import Cell, Table

HERE = Path(__file__).resolve().parents[4]
JEPAGYM = ("-c", "import sys; from jepagym.benchmarks.cli import main; sys.exit(main())")
EXAM = Exam(BlinkingBall(), "test", OFFICIAL_EPISODES, 1000)


@dataclass(frozen=True)
class Command:
    checkout: Path
    arguments: Sequence[str]  # of Python
    variables: Mapping[str, str] = field(default_factory=dict)

    def measure(self, folder: Path) -> tuple[float, float]:
        """Seconds, and the most gigabytes that it and its workers held together."""
        sources = os.pathsep.join(str(package.parent) for package in self.checkout.glob("*/jepagym"))
        variables = {**os.environ, "PYTHONPATH": sources, **self.variables}
        started, peak = time.perf_counter(), 0
        with (folder / "output.txt").open("w") as output:
            process = psutil.Popen(
                [sys.executable, *self.arguments], cwd=folder, env=variables, stdout=output, stderr=subprocess.STDOUT
            )
            while process.poll() is None:
                with suppress(psutil.Error):  # a process that has just ended, or a second without an end
                    peak = max(peak, sum(map(_memory, [process, *process.children(recursive=True)])))
                    process.wait(timeout=1)
        if process.returncode:
            raise SystemExit(f"{' '.join(self.arguments)} failed. Its output is in {folder / 'output.txt'}.")
        return time.perf_counter() - started, peak / 1e9


def _memory(process: psutil.Process) -> int:
    """Pages that workers share are counted once, where the system tells them apart."""
    info = process.memory_full_info()
    return getattr(info, "pss", info.rss)


class WideTokens:
    """A frozen tokenizer of 16 x 768, a ViT's usual width."""

    slots, dim = 16, 768

    def encode(self, frames: torch.Tensor) -> Tokens:
        return Tokens(patchify(frames, 16))


def cases(other: Path, predictions: Path) -> dict[str, tuple[Command, Command]]:
    """Ours, and its baseline."""

    def both(*flags: str) -> tuple[Command, Command]:
        return Command(HERE, [*JEPAGYM, *flags]), Command(other, [*JEPAGYM, *flags])

    def smoke(tokenizer: str) -> Command:
        return Command(HERE, [*JEPAGYM, "run", "--track=blinking_ball", "--preset=smoke", "--tokenizer", tokenizer])

    def tests(checkout: Path) -> Command:
        flags = ["-m", "pytest", str(checkout / "tests"), "--numprocesses=2", "--dist=loadfile"]
        return Command(checkout, flags, {"OMP_NUM_THREADS": "1"})

    quick = both("run", "--track=blinking_ball")
    return {
        "run": (Command(HERE, [*quick[0].arguments, "--preset=brief"]), quick[1]),  # as each one's `make run` has it
        "quick": quick,
        "score": both("score", "--track=blinking_ball", f"--predictions={predictions}", "--out=scored"),
        "sprites": both("run", "--track=dancing_sprites", "--seeds", "0", "1", "2"),
        "wide": (smoke(f"{__package__}.versus:WideTokens"), smoke("ijepa")),
        "leaderboard": both("leaderboard"),
        "tests": (tests(HERE), tests(other)),
    }


def write_unequal_predictions(folder: Path) -> None:
    """The truth under noise, so that no frame repeats. It takes 3 GB."""
    folder.mkdir()
    generator = np.random.default_rng(0)
    for number, episode in enumerate(EXAM.episodes[:, None]):
        truth = EXAM.world.clip(episode, EXAM.world.context, EXAM.world.context + EXAM.horizon)[0]
        np.save(folder / episode_stem(number), truth ^ generator.integers(8, size=truth.shape, dtype=np.uint8))


@torch.no_grad()
def floors(predictions: Path) -> Iterator[tuple[str, float]]:
    """The seconds of two things that `score` can't do without."""
    yield "reading the files", 1 / rate(lambda: [np.load(path).size for path in predictions.iterdir()], 1, repeats=2)
    network, frames = alexnet().features.eval(), torch.rand(BATCH, 64, 64, 3).permute(0, 3, 1, 2)
    network.to(memory_format=torch.channels_last)
    scored = EXAM.count * sum(window.stop - window.start for window in EXAM.windows)
    yield "AlexNet on the scored frames", scored / rate(lambda: network(frames), BATCH)


def race(name: str, commands: Sequence[Command], rounds: int, keep: Callable[[str], Path]) -> list[Cell]:
    found = [
        [each.measure(keep(f"{name}-{turn}-{side}")) for side, each in enumerate(commands)] for turn in range(rounds)
    ]
    ours, baseline = (median(turn[side][0] for turn in found) for side in (0, 1))
    figures = (ours, baseline, ours / baseline, max(turn[0][1] for turn in found))
    return [Cell(name), *(Cell(f"{figure:.2f}", figure) for figure in figures)]


def main() -> None:
    names = list(cases(HERE, HERE))
    parser = argparse.ArgumentParser("python -m jepagym.benchmarks.speed.versus", description="Run on a quiet machine.")
    parser.add_argument("other", type=Path, help="another checkout, whose dependencies are installed here too")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="which commands (default: all)")
    parser.add_argument("--rounds", type=int, default=1, help="turns for each side, of which the median counts")
    parser.add_argument("--out", type=Path, default=Path("runs/versus"), help="where the runs are left")
    options = parser.parse_args()
    if not any(options.other.glob("*/jepagym")) or options.out.exists():
        parser.error(f"{options.other} must be a checkout of jepagym, and {options.out} must not exist yet")

    def keep(name: str) -> Path:
        (options.out / name).mkdir(parents=True)
        return options.out / name

    columns = ["command", "seconds", "baseline's", "ratio", "peak GB"]
    for name in options.only:
        with TemporaryDirectory() as scratch:
            predictions, notes = Path(scratch, "predictions"), []
            if name == "score":
                write_unequal_predictions(predictions)
                notes = [f"{what}: {seconds:.2f} s" for what, seconds in floors(predictions)]
            row = race(name, cases(options.other.resolve(), predictions)[name], options.rounds, keep)
        show([Table(hardware(torch.device("cpu")), columns, [row], notes)])


if __name__ == "__main__":
    main()
