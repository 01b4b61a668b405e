"""Fires an app's schedules, on its own thread and connection, so that a busy worker is still on time.

There is no leader. Every worker that declares a schedule tries to fire each slot, and only the first succeeds. Workers
use the stored schedule, which may be newer than their own.
"""

import logging
import random
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

from ledgerwork.core.errors import LedgerworkError
from ledgerwork.core.size_limits import Limits
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.operations import schedules as schedule_ops
from ledgerwork.projections.read import raw
from ledgerwork.store.connections.database import Bounds, Database
from ledgerwork.store.connections.settings import Address

log = logging.getLogger("ledgerwork.worker")

# The thread sleeps until the next slot. It polls meanwhile only to find a schedule that was just resumed or changed, or
# that waits for its last run to end.
_POLLS_A_LOOK = 2
# How long we wait for a statement, or for a frozen holder of a schedule's lock.
_PATIENCE_SECONDS = 10
_LOCK_TIMEOUT_MS = 1000


class Scheduler:
    def __init__(self, address: Address, actor: str, limits: Limits, names: Collection[str], poll: float) -> None:
        self._database = Database(address, 1, Bounds(_PATIENCE_SECONDS))
        self._engine = Engine(self._database, actor, limits, idle_timeout_ms=_PATIENCE_SECONDS * 1000)
        self._names, self._longest_pause = names, poll * _POLLS_A_LOOK
        self._warned: dict[str, str] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ledgerwork-scheduler", daemon=True)

    def start(self) -> None:
        if self._names:
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(timeout=1)

    def _run(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            pause = self._longest_pause
            with self._guard("The schedules could not be read"):
                pause = self._fire_due()
        self._database.close()

    def _fire_due(self) -> float:
        """Returns the seconds to sleep."""
        read = partial(self._engine.read, partial(raw.seconds_to_next_slot, names=self._names))
        waits = read()
        due = [name for name, seconds in waits.items() if seconds <= 0]
        random.shuffle(due)  # so that workers share them, and do not queue up for each
        more = False
        for name in due:
            if self._stopping.is_set():
                return 0
            with self._guard(f"The schedule {name!r} could not be fired"):
                fire = partial(schedule_ops.fire, name=name)
                more |= self._engine.try_once(fire, self._database.patience, _LOCK_TIMEOUT_MS)
        if more:
            return 0
        ahead = (seconds for name, seconds in (read() if due else waits).items() if seconds > 0 or name not in due)
        return max(min([self._longest_pause, *ahead]), 0)

    @contextmanager
    def _guard(self, what: str) -> Iterator[None]:
        """Keep one schedule's error from stopping the others, and log it once."""
        try:
            yield
        except Exception as error:
            if self._warned.get(what) != str(error):
                unexpected = not isinstance(error, LedgerworkError)
                log.warning("%s. We will try again. %s", what, error, exc_info=unexpected)
            self._warned[what] = str(error)
        else:
            self._warned.pop(what, None)
