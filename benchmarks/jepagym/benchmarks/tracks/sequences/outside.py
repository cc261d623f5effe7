"""The tracks that a user brings: a world of their own, or recordings. Neither is ranked."""

import inspect
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from jepagym.benchmarks.request import Request
from jepagym.benchmarks.tracks.sequences import presets
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack, TrackSource, world_keywords
from jepagym.core.errors import InputError
from jepagym.core.plugins import Plugin, is_name_or_path
from jepagym.core.presets import Settings
from jepagym.envs import check_world
from jepagym.envs.recordings import DEFAULT_CONTEXT, Recordings
from jepagym.envs.splits import check_split


@dataclass
class UserWorld(TrackSource):
    """`--set world.key=value` goes to the factory as a keyword."""

    name: str
    plugin: Plugin

    def adapted(self, request: Request) -> Request:
        """An `--arg` that the factory takes, or that is marked `track.`, is one of the world's settings too."""
        accepted = inspect.signature(self.plugin.factory).parameters
        own = {key: value for key, value in request.args.items() if key in accepted or key.startswith("track.")}
        shared = not all(map(is_name_or_path, request.models))  # then other factories get the unmarked ones as well
        args = {key: value for key, value in request.args.items() if key not in own or (shared and key in accepted)}
        settings = {f"world.{key.removeprefix('track.')}": value for key, value in own.items()}
        return replace(request, args=args, settings={**request.settings, **settings})

    def open(self, settings: Settings, data: Path | None = None, split: str = "test") -> SequenceTrack:
        self.refuse_data(data)
        signature = inspect.signature(self.plugin.factory)
        keywords, changes = world_keywords(
            settings, {name: each.default for name, each in signature.parameters.items()}
        )
        try:
            signature.bind(**keywords)
        except TypeError as error:
            raise InputError(f"{self.name} can't be called: {error}. Give it with --set world.key=value.") from None
        make = partial(self.plugin.factory, **keywords)
        check_world(make)
        world = make()
        return SequenceTrack(self.name, world, presets.for_frames(world.frame_shape), changes, is_plugin=True)


class UserRecordings(TrackSource):
    name = "sequences"

    def open(self, settings: Settings, data: Path | None = None, split: str = "test") -> SequenceTrack:
        if data is None:
            raise InputError("The track sequences needs --data: a folder with train, val and test folders of episodes.")
        keywords, changes = world_keywords(settings, {"context": DEFAULT_CONTEXT})
        world = Recordings(data, check_split(split), **keywords)
        return SequenceTrack(self.name, world, presets.for_frames(world.frame_shape), changes)
