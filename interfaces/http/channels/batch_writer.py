"""Committing many small requests together, on a thread and a connection that nothing else can hold up."""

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


class _Errand(NamedTuple):
    run_id: str
    work: Callable[[UnitOfWork], object]
    future: Future[Any]
    since: float


class BatchWriter:
    """It never waits to fill a batch, nor for a lock: an errand whose run is held is put off, and the rest commit."""

    def __init__(self, engine: Engine, name: str) -> None:
        database = Database(engine.database.address, 1, Bounds(PATIENCE_SECONDS))
        self._engine = Engine(database, name, engine.limits, wait=False, idle_timeout_ms=10_000)
        self._errands: deque[_Errand] = deque()
        self._thread = ThreadPoolExecutor(1, f"ledgerwork-{name}")

    def submit(self, run_id: str, work: Callable[[UnitOfWork], object]) -> Future[Any]:
        """The future has a result once the work has committed. If it can still be cancelled, nothing is written."""
        errand = _Errand(run_id, work, Future(), time.monotonic())
        self._errands.append(errand)
        self._thread.submit(self._serve)
        return errand.future

    def close(self) -> None:
        self._thread.shutdown()
        self._engine.database.close()

    def _serve(self) -> None:
        while self._errands:
            taken = [self._errands.popleft() for _ in range(min(len(self._errands), _MOST_IN_A_TRANSACTION))]
            if batch := [each for each in taken if each.future.running() or each.future.set_running_or_notify_cancel()]:
                self._settle(batch)

    def _settle(self, batch: list[_Errand]) -> None:
        put_off = []
        for errand, outcome in zip(batch, self._commit(batch), strict=True):
            if isinstance(outcome, Busy) and time.monotonic() - errand.since < PATIENCE_SECONDS:
                put_off.append(errand)
            elif isinstance(outcome, Exception):
                errand.future.set_exception(outcome)
            else:
                errand.future.set_result(outcome)
        if put_off:
            time.sleep(_PAUSE_SECONDS)
            self._errands.extend(put_off)

    def _commit(self, batch: list[_Errand]) -> list[object]:
        def work(tx: Transaction) -> list[object]:
            tx.open({errand.run_id for errand in batch})
            return [_attempt(tx, errand) for errand in batch]

        def patient(_: object, seconds: float) -> bool:
            return seconds < PATIENCE_SECONDS / 2

        try:
            return self._engine.database.persist(lambda: self._engine.try_once(work, patient, 500), patient)
        except Exception as error:
            return [error] * len(batch)


def _attempt(tx: Transaction, errand: _Errand) -> object:
    try:
        return errand.work(tx)
    except (Busy, StreamError) as error:
        return error
