"""Every shipped row can be repeated, by the command in its file."""

import json
import shlex

from jepagym.benchmarks import run, submit
from jepagym.benchmarks.commands.leaderboard import OUR_RESULTS
from tests.benchmarks.tiny import IMAGES, tinted


def shipped():
    return {
        path.relative_to(OUR_RESULTS).as_posix(): json.loads(path.read_text()) for path in OUR_RESULTS.rglob("*.json")
    }


def commands_of(submitted):
    """A profile's own command stands for those of its tracks."""
    parts = [submitted] if submitted.get("command") else submitted.get("tracks", [])
    return [part["command"] for part in parts if part.get("command")]


def test_every_models_row_has_a_command():
    rows = [(file, part) for file, submitted in shipped().items() for part in submitted.get("tracks", [submitted])]
    assert {file for file, part in rows if part["entry"]["kind"] != "reference" and not part.get("command")} == set()


def test_every_command_parses_and_passes_a_dry_run(cli):
    commands = {command for submitted in shipped().values() for command in commands_of(submitted)}
    assert len(commands) > 10
    for command in sorted(commands):
        program, *words = shlex.split(command)
        assert program == "jepagym" and "format_version" in cli("", *words, "--dry-run"), command


def test_an_image_rows_command_repeats_it_once_the_data_is_named(cli):
    tinted("data", 12)
    first = submit(run(**IMAGES, tokenizer="ijepa"), name="Mine", out="first.json").submission
    cli("", *shlex.split(first.command.replace("PATH", "data"))[1:], "--workers", 1, "--out", "again")
    assert submit("again", name="Mine", out="again.json").submission.entry.metrics == first.entry.metrics
    assert submit(run(**IMAGES, model="again"), name="Saved", out="saved.json").submission.command is None
