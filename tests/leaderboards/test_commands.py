"""Every shipped row can be repeated."""

import json
import shlex

from jepagym.benchmarks.commands.leaderboard import OUR_RESULTS


def shipped():
    return {
        path.relative_to(OUR_RESULTS).as_posix(): json.loads(path.read_text()) for path in OUR_RESULTS.rglob("*.json")
    }


def commands_of(submitted):
    """A profile's own command stands for those of its tracks."""
    parts = [submitted] if submitted.get("command") else submitted.get("tracks", [])
    return [part["command"] for part in parts if part.get("command")]


def test_every_command_parses_and_passes_a_dry_run(cli):
    commands = {command for submitted in shipped().values() for command in commands_of(submitted)}
    assert len(commands) > 10
    for command in sorted(commands):
        program, *words = shlex.split(command)
        assert program == "jepagym" and "format_version" in cli("", *words, "--dry-run"), command
