"""Collecting what steps have left in thread-locals, once that has been dropped.

Django's connection and SQLAlchemy's session refer to themselves, so only a full garbage collection frees them, and
until then each holds a connection to the user's database. A worker collects seldom by itself.
"""

import gc
import os
import threading
import time
from contextlib import suppress

# After a collection, the next waits this many times as long as that took. So they cost a twentieth of the time.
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
