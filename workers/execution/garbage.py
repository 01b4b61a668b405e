"""Runs a garbage collection after the values that steps left in thread-locals have been dropped.

Django's connection and SQLAlchemy's session are in reference cycles, so each holds a connection to the user's database
until a full collection. A worker seldom runs one otherwise.
"""

import gc
import os
import threading
import time
from contextlib import suppress

# The next collection waits this many times as long as the last took, which bounds their cost.
_PAUSE_MULTIPLE = 20
# It does not wait if this many more files and sockets are open, which bounds the connections that pile up.
_MOST_NEW_FILES = 8


class _Collector:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._not_before, self._files = 0.0, 0
        self._timer: threading.Timer | None = None

    def request(self) -> None:
        if _open_files() >= self._files + _MOST_NEW_FILES:
            self._collect()
            return
        with self._lock, suppress(RuntimeError):  # the system has no thread to spare
            if self._timer is None:
                timer = threading.Timer(self._not_before - time.monotonic(), self._collect_late)
                timer.daemon = True
                timer.start()
                self._timer = timer

    def _collect_late(self) -> None:
        with self._lock:
            self._timer = None
        self._collect()

    def _collect(self) -> None:
        began = time.monotonic()
        gc.collect()
        ended = time.monotonic()
        self._not_before, self._files = ended + _PAUSE_MULTIPLE * (ended - began), _open_files()


def _open_files() -> int:
    with suppress(OSError):
        return len(os.listdir("/dev/fd"))  # noqa: PTH208
    return 0


collect_soon = _Collector().request
