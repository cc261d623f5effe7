"""From what `--track` names to a finished run."""

from dataclasses import replace
from typing import Any

from jepagym.benchmarks.request import Request
from jepagym.benchmarks.run_folder import Run, open_run
from jepagym.benchmarks.tracks.base import load_track
from jepagym.core.plugins import is_live


def carry_out(track: Any, request: Request) -> Run:
    chosen = load_track(track)
    from jepagym.core import distributed  # here, so that a wrong name is refused before torch has loaded
    from jepagym.core.runtime import keep_freed_memory, pick_device

    keep_freed_memory()
    with distributed.joined(pick_device(request.device)):
        finished = chosen.run(replace(request, live_track=is_live(track)))
        folder = distributed.agreed(finished and finished.folder)
        return finished or open_run(folder)
