"""The tracks that a user brings: a world of their own, or recordings. Neither is ranked."""

import inspect
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from jepagym.benchmarks.plugins import Plugin
from jepagym.benchmarks.presets import Settings
from jepagym.benchmarks.tracks.sequences import presets
from jepagym.benchmarks.tracks.sequences.recordings import DEFAULT_CONTEXT, Recordings
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack, TrackSource, world_keywords
from jepagym.core.errors import InputError
from jepagym.envs import check_world
from jepagym.envs.splits import check_split


@dataclass
class UserWorld(TrackSource):
    """`--set world.key=value` goes to the factory as a keyword."""

    name: str
    plugin: Plugin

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
