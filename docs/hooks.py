"""A Markdown extension for the manual. It writes the reference pages from the code, so those can't go stale."""

import argparse
import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

from markdown import Extension, Markdown
from markdown.postprocessors import Postprocessor
from markdown.preprocessors import Preprocessor

from jepagym import benchmarks
from jepagym.benchmarks.catalogue import TRACKS, track_named
from jepagym.benchmarks.cli.parser import make_parser
from jepagym.benchmarks.models import SEQUENCE_TOKENIZERS
from jepagym.benchmarks.models.descriptions import descriptions
from jepagym.benchmarks.models.settings import DataConfig, MethodConfig, StageConfig
from jepagym.benchmarks.tasks.control.settings import EnvSettings
from jepagym.benchmarks.tasks.forecast.scoring import ScoringConfig
from jepagym.benchmarks.tasks.pretraining.settings import ImageSettings
from jepagym.benchmarks.tasks.repair.settings import TwinsSettings
from jepagym.core import interfaces
from jepagym.core.config import as_dict, flatten
from jepagym.core.plugins import resolve
from jepagym.core.recipes import Use, as_text, listed
from jepagym.envs.recordings.settings import RecordingSettings
from jepagym.leaderboards import metrics
from jepagym.leaderboards.suites import SUITES
from jepagym.tokenizers import TWO_VIEW
from jepagym.worldmodels import METHODS, WORLD_MODELS
from jepagym.worldmodels.pixel_decoder import DecoderConfig
from jepagym.worldmodels.planners import PLANNERS
from jepagym.worldmodels.probe import ProbeConfig

EXAMPLES = Path(__file__).parents[1] / "examples"
BUILT_IN = {
    "tokenizer": SEQUENCE_TOKENIZERS | TWO_VIEW,
    "world model": WORLD_MODELS,
    "method": METHODS,
    "planner": PLANNERS,
}


class WholeConfig(Use):
    """With the keys that its defaults leave without effect, such as those of another kind of quantizer."""

    def values(self) -> dict[str, Any]:
        return flatten(as_dict(self.settings))


class FromCode(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        md.preprocessors.register(PageWriter(md), "from_code", priority=100)  # before code blocks are set aside
        md.postprocessors.register(FlagMarker(md), "flags", priority=0)


class FlagMarker(Postprocessor):
    """A browser may end a line after any hyphen. The style sheet forbids that inside the flags that this marks."""

    def run(self, text: str) -> str:
        def marked(code: re.Match[str]) -> str:
            return re.sub(r"--[\w-]+", r'<span class="flag">\g<0></span>', code[0])

        return re.sub(r"<code>[^<]*</code>", marked, text)


class PageWriter(Preprocessor):
    def run(self, lines: list[str]) -> list[str]:
        pages = {page.__name__: page for page in (commands, settings, python_interfaces, glossary, examples)}
        text = "\n".join(lines)
        if mark := re.match(r"<!-- docs/hooks\.py writes: (\w+) -->", text):
            text = "\n\n".join(pages[mark[1]]())
        # In a clone, a link to an example opens its file. On the site it opens that file's section.
        text = re.sub(r"\.\./examples/(\w+)\.(py|toml)\)", r"generated/examples.md#\1\2)", text)
        return text.split("\n")


def commands() -> Iterator[str]:
    yield "# Commands"
    yield "Bad input exits with status 2, before any training. `jepagym COMMAND --help` prints the same as this page."
    (verbs,) = (action for action in make_parser()._actions if isinstance(action, argparse._SubParsersAction))
    for name, verb in verbs.choices.items():
        yield f"## {name}\n\n{verb.description[0].upper()}{verb.description[1:]}."
        for action in (action for action in verb._actions if action.dest != "help"):
            yield _searchable(" ".join([*action.option_strings, str(action.metavar or "")]).strip(), action.help or "")


def settings() -> Iterator[str]:
    yield "# Settings"
    yield (
        "These are the keys for `--set`. Each default is the value before a preset changes it. The keys of "
        "[our worlds](../reference/protocol.md#changing-a-world) and of the "
        "[planning tracks](../reference/planning.md) are on their own pages. "
        "[`--dry-run`](../how-to/settings.md) prints the values that a run would use."
    )
    for role, builtins in BUILT_IN.items():
        for name in builtins:
            if config := resolve(role.replace(" ", "_"), name, builtins, {}).config_class:
                yield from _settings(f"The {role} `{name}`", name, config())
    yield from _settings("Your own method", "method", MethodConfig())
    yield from _settings("Your own tokenizer, and likewise a world model", "tokenizer", StageConfig())
    yield from _settings("Training clips", "data", DataConfig())
    yield from _settings("The decoder", "decoder", DecoderConfig())
    yield from _settings("The probe", "probe", ProbeConfig())
    yield from _settings("Scoring a forecast", "scoring", ScoringConfig())
    yield from _settings("Recordings", "world", RecordingSettings())
    yield from _settings("The track `control`", "world", EnvSettings())
    yield from _settings("Image tracks", "", ImageSettings())
    yield from _settings("The repair tracks", "", TwinsSettings())


def python_interfaces() -> Iterator[str]:
    yield "# Python interfaces"
    yield "## What a model offers\n\nThese are in `jepagym.core.interfaces`. Your class need not inherit from them."
    for name in interfaces.__all__:
        interface = getattr(interfaces, name)
        if inspect.isclass(interface) and interface.__module__ == interfaces.__name__:
            yield f"### {name}\n\n```python\n{inspect.getsource(interface)}```"
    yield "## Functions\n\nThese are in `jepagym.benchmarks`."
    for name in benchmarks.__all__:
        function = getattr(benchmarks, name)
        parameters = inspect.signature(function).parameters.values()
        bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
        yield f"### {name}\n\n```python\n{name}{inspect.Signature(bare)}\n```\n\n{inspect.getdoc(function)}"


def glossary() -> Iterator[str]:
    yield "# Tracks, metrics and names\n\n## Tracks"
    rows = [(_code(track.name), track.protocol, track.summary) for track in map(track_named, TRACKS)]
    yield _table(["Track", "Protocol", "Task"], rows)
    for suite in SUITES.values():
        yield f"## The {suite.name} suite, {suite.version}"
        header = ["Track", "Rule", "Its value, which counts as 0", "The oracle's, which counts as 1"]
        scales = []
        for track, scale in suite.scales.items():
            scales.append([_code(track), _code(scale.rule) if scale.rule else "None", scale.floor, scale.oracle])
            if suite.abilities:
                ability = suite.abilities[track]
                scales[-1] = [ability.name, _code(ability.metric), *scales[-1], _code(str(scale.mark_rule)), scale.mark]
        if suite.abilities:
            header = ["Ability", "Metric", *header, "Best simple rule", "Its value, which a model must beat"]
        yield _table(header, scales)
    yield "## Metrics"
    about = [(_code(name), metric.better, metric.unit, metric.meaning) for name, metric in metrics.METRICS.items()]
    yield _table(["Metric", "Better", "Unit", "Meaning"], about)
    yield "## Models and reference rows"
    yield _table(["Name", "What it is"], [(_code(name), words) for name, words in descriptions().items()])


def examples() -> Iterator[str]:
    yield "# Examples\n\nThese files are in the folder `examples` of a clone. The tests run each of them."
    for path in sorted([*EXAMPLES.glob("*.py"), *EXAMPLES.glob("*.toml")]):
        yield f"## {path.name}\n\n```{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}```"


def _settings(title: str, section: str, config: Any) -> Iterator[str]:
    yield f"## {title}"
    use = WholeConfig(section, config)
    for setting in listed([use]):
        yield _searchable(setting.key, setting.help, f"Default: {_code(as_text(setting.value))}. ")


def _searchable(name: str, meaning: str, before: str = "") -> str:
    """Under a heading of its own, since the search leads only to headings."""
    return f"#### {_code(name)}\n\n{before}{escape(meaning[:1].upper() + meaning[1:])}{'.' * bool(meaning)}"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def _code(text: str) -> str:
    return f"`{text}`"
