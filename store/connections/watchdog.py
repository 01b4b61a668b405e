"""Notices a statement that gets no answer. libpq alone would wait for ever on a socket that stays open."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

_LOOK_EVERY_SECONDS = 0.1


class Watchdog:
    """Shuts down the socket of an overdue statement, which then fails like any lost connection."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._deadlines: dict[socket.socket, Callable[[], float]] = {}
        self._running = False

    def watch(self, connection: socket.socket, deadline: Callable[[], float]) -> None:
        """`deadline` gives a time on the monotonic clock. It is called repeatedly, so it can be brought forward."""
        with self._lock:
            self._deadlines[connection] = deadline
            if not self._running:
                self._running = True
                threading.Thread(target=self._patrol, name="ledgerwork-watchdog", daemon=True).start()

    def release(self, connection: socket.socket) -> bool:
        """Stop watching. True if the statement was overdue."""
        with self._lock:
            return self._deadlines.pop(connection, None) is None

    def _patrol(self) -> None:
        """Ends when it finds nothing to watch, so an idle process has no thread of ours waking up."""
        while True:
            time.sleep(_LOOK_EVERY_SECONDS)
            with self._lock:
                now = time.monotonic()
                for connection in [c for c, deadline in self._deadlines.items() if deadline() < now]:
                    del self._deadlines[connection]
                    with suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)
                if not self._deadlines:
                    self._running = False
                    return


WATCHDOG = Watchdog()
