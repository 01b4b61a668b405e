"""Commits many small writes in one transaction, on a dedicated thread and connection."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from ledgerwork.core.errors import StreamError
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.transaction import Transaction
from ledgerwork.engine.unit_of_work import Busy, UnitOfWork
from ledgerwork.store.connections.database import Bounds, Database

PATIENCE_SECONDS = 2.0
_MOST_IN_A_TRANSACTION = 100
_PAUSE_SECONDS = 0.02


class _Write(NamedTuple):
    run_id: str
    work: Callable[[UnitOfWork], object]
    future: Future[Any]
    since: float


class BatchWriter:
    """It waits neither for a full batch nor for locks. A write to a locked run is retried, and the rest commit."""

    def __init__(self, engine: Engine, name: str) -> None:
        database = Database(engine.database.address, 1, Bounds(PATIENCE_SECONDS))
        self._engine = Engine(database, name, engine.limits, wait=False, idle_timeout_ms=10_000)
        self._pending: deque[_Write] = deque()
        self._thread = ThreadPoolExecutor(1, f"ledgerwork-{name}")

    def submit(self, run_id: str, work: Callable[[UnitOfWork], object]) -> Future[Any]:
        """The future has a result once the work has committed. If it can still be cancelled, nothing is written."""
        write = _Write(run_id, work, Future(), time.monotonic())
        self._pending.append(write)
        self._thread.submit(self._serve)
        return write.future

    def close(self) -> None:
        self._thread.shutdown()
        self._engine.database.close()

    def _serve(self) -> None:
        while self._pending:
            taken = [self._pending.popleft() for _ in range(min(len(self._pending), _MOST_IN_A_TRANSACTION))]
            if batch := [each for each in taken if each.future.running() or each.future.set_running_or_notify_cancel()]:
                self._settle(batch)

    def _settle(self, batch: list[_Write]) -> None:
        postponed = []
        for write, outcome in zip(batch, self._commit(batch), strict=True):
            if isinstance(outcome, Busy) and time.monotonic() - write.since < PATIENCE_SECONDS:
                postponed.append(write)
            elif isinstance(outcome, Exception):
                write.future.set_exception(outcome)
            else:
                write.future.set_result(outcome)
        if postponed:
            time.sleep(_PAUSE_SECONDS)
            self._pending.extend(postponed)

    def _commit(self, batch: list[_Write]) -> list[object]:
        def work(tx: Transaction) -> list[object]:
            tx.open({write.run_id for write in batch})
            return [_attempt(tx, write) for write in batch]

        def patient(_: object, seconds: float) -> bool:
            return seconds < PATIENCE_SECONDS / 2

        try:
            return self._engine.database.persist(lambda: self._engine.try_once(work, patient, 500), patient)
        except Exception as error:
            return [error] * len(batch)


def _attempt(tx: Transaction, write: _Write) -> object:
    try:
        return write.work(tx)
    except (Busy, StreamError) as error:
        return error
