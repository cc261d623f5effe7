"""Finding out quickly that there is no network, as on many clusters' nodes."""

import threading
import urllib.request
from contextlib import suppress

NETWORK_SECONDS = 4


def reachable(url: str) -> bool:
    """Ask in a thread: a node without a route can hang in the name look-up, which no socket timeout covers."""
    answered = threading.Event()

    def ask() -> None:
        with suppress(OSError), urllib.request.urlopen(url, timeout=NETWORK_SECONDS):
            answered.set()

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(NETWORK_SECONDS)
    return answered.is_set()
