"""Listens for wake-ups. They only save waiting for the next poll, so failure is harmless."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing

from ledgerwork.core.errors import LedgerworkError
from ledgerwork.store import wakeups
from ledgerwork.store.connections.database import Bounds, OwnSession
from ledgerwork.store.connections.settings import Address
from ledgerwork.store.diagnostics.postgres import is_pooled

log = logging.getLogger("ledgerwork")

_RECONNECT_SECONDS = 0.5
_LISTEN_SECONDS = 1.0
# Repeating LISTEN detects a dead connection. It also shows the server that we are alive, so it is sent three times
# within `patience_ms`.
_MOST_ROUNDS_BETWEEN_CHECKS = 10


class Listener:
    """If the process freezes for `patience_ms`, the server ends its backend, which would otherwise hold others up."""

    def __init__(
        self,
        address: Address,
        on_hint: Callable[[str], object],
        patience_ms: int,
        channel: str,
        *,
        avoids_poolers: bool = False,
    ) -> None:
        self._address, self._on_hint, self._patience_ms = address, on_hint, patience_ms
        self._channel, self._avoids_poolers = channel, avoids_poolers
        self._check_every = min(max(int(patience_ms / 3000 / _LISTEN_SECONDS), 1), _MOST_ROUNDS_BETWEEN_CHECKS)
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="ledgerwork-listener", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                with closing(OwnSession(self._address, Bounds(timeout_seconds=5))) as session:
                    if self._avoids_poolers and is_pooled(session):  # LISTEN would stay on another client's backend
                        return
                    self._listen(session)
            except LedgerworkError as error:
                log.debug("Not listening for wake-ups. %s", error)
                self._stopped.wait(_RECONNECT_SECONDS)

    def _listen(self, session: OwnSession) -> None:
        wakeups.end_when_silent(session, self._patience_ms)
        wakeups.listen(session, self._channel)
        for missed in ("work", "cancel"):
            self._on_hint(missed)
        rounds = 0
        while not self._stopped.is_set():
            for hint in wakeups.hints(session, _LISTEN_SECONDS):
                self._on_hint(hint)
            rounds += 1
            if rounds % self._check_every == 0:
                wakeups.listen(session, self._channel)
