"""An episode as a video file, decoded by FFmpeg through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepagym.core.errors import require
from jepagym.envs.formats.base import Reading, StoredEpisode, extra, readable
from jepagym.envs.world import Frames

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
LOSSLESS = ("ffv1", "png", "rawvideo", "huffyuv", "ffvhuff", "utvideo", "qtrle")  # where they also keep RGB
# A playlist, whatever its file is called, would have FFmpeg open other files or addresses.
ONLY_CONTAINERS = {"format_whitelist": "mov,matroska,avi", "protocol_whitelist": "none"}


def episodes(path: Path, reading: Reading) -> Iterator["Video"]:
    if path.suffix.lower() in SUFFIXES and not path.is_dir():
        yield Video(path)


class Video(StoredEpisode):
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def lossy(self) -> str | None:
        with opened(self.path) as (_, stream):
            codec = stream.codec_context
            keeps_pixels = codec.name in LOSSLESS and (codec.format.is_rgb or codec.format.name == "gray")
            return None if keeps_pixels else f"the codec {codec.name}, in {codec.format.name}"

    def shape(self) -> tuple[int, ...]:
        return self._shape

    def pages(self) -> Iterator[NDArray[Any]]:
        return (frame[None] for frame in video_frames(self.path))

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        """From its packets, which are counted without being decoded."""
        with opened(self.path) as (container, stream):
            packets = [(each.pts, each.duration, each.is_discard) for each in container.demux(stream) if each.size]
            cut = f"{self.path} is truncated: it ends after {len(packets)} frames"
            require(packets and len(packets) >= stream.frames, f"{cut} of {stream.frames}. Write it again.")
            if not stream.frames and container.duration and len(container.streams) == 1:  # Matroska counts none
                end = max((time or 0) + 1.5 * (length or 0) for time, length, _ in packets) * stream.time_base
                require(end >= container.duration / 1e6 - 0.002, f"{cut}, before its stated end. Write it again.")
        return sum(not discarded for *_, discarded in packets), *next(video_frames(self.path)).shape


def video_frames(path: Path, start: float = 0.0) -> Iterator[Frames]:
    """Upright, from the first at or after `start` seconds."""
    with opened(path) as (container, stream):
        if start > 0:
            container.seek(int(start / stream.time_base), stream=stream)
        for frame in container.decode(stream):
            require(not frame.is_corrupt, f"{path} is damaged at {frame.time} s. Write it again.")
            if start <= 0 or frame.time >= start:
                yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))


@contextmanager
def opened(path: Path) -> Iterator[tuple[Any, Any]]:
    av = extra("av", "video", path)
    with (
        readable(path, av.FFmpegError),
        path.open("rb") as file,
        av.open(file, "r", container_options=ONLY_CONTAINERS) as container,
    ):
        require(container.streams.video, f"{path} has no frames, only sound or text. Move it away.")
        yield container, container.streams.video[0]
