"""Waiting for runs to end. However many callers wait, one thread asks for all of them in one query."""

import os
import threading
import time
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from typing import Any

from ledgerwork.core import payloads
from ledgerwork.core.errors import BrokenStream, RunCancelled, RunErased, RunFailed
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.runs.status import failure
from ledgerwork.projections.read.raw import Ending, endings
from ledgerwork.projections.read.reads import Reads
from ledgerwork.store.connections.interrupts import wait_interruptibly

# A run is looked at again after a twentieth of the time that it has been awaited, within these bounds. A
# quick run is seen at once, and a slow one costs four queries a second.
_SHORTEST_PAUSE_SECONDS = 0.001
_LONGEST_PAUSE_SECONDS = 0.25


class Watcher:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._changed = threading.Condition()
        self._waiting: dict[Future[Any], str] = {}
        self._newest = 0.0
        self._running = False

    def wait(self, run_id: str, seconds: float | None) -> Any:
        """The run's result, as it is stored. Raises its failure, or `TimeoutError`."""
        future = self.watch(run_id)
        try:
            wait_interruptibly(lambda timeout: wait([future], timeout).done, seconds)
            return future.result(0)
        finally:
            future.cancel()

    def watch(self, run_id: str) -> Future[Any]:
        """The run's result, or its failure. Cancel the future to stop waiting."""
        if self._pid != os.getpid():
            self._reset()
        future: Future[Any] = Future()
        with self._changed:
            self._waiting[future] = run_id
            self._newest = time.monotonic()
            self._changed.notify()
            if not self._running:
                self._running = True
                threading.Thread(target=self._poll, name="ledgerwork-results", daemon=True).start()
        return future

    def _poll(self) -> None:
        while True:
            with self._changed:
                pause = (time.monotonic() - self._newest) / 20
                self._changed.wait(min(max(pause, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
                self._waiting = {future: run_id for future, run_id in self._waiting.items() if not future.done()}
                if not (waiting := dict(self._waiting)):
                    self._running = False
                    return
            self.look(waiting)

    def look(self, waiting: dict[Future[Any], str]) -> None:
        """Settle the futures of those runs that have ended. If the query fails, every caller gets its error."""
        try:
            ended = {ending.id: ending for ending in self._reads.call(endings, {*waiting.values()})}
        except Exception as error:
            for future in waiting:
                _fail(future, error)
            return
        for future, run_id in waiting.items():
            if run_id in ended:
                try:
                    _settle(future, ended[run_id])
                except Exception as error:
                    _fail(future, error)


def _fail(future: Future[Any], error: Exception) -> None:
    with suppress(InvalidStateError):  # its caller has just stopped waiting
        future.set_exception(error)


def _settle(future: Future[Any], ending: Ending) -> None:
    run_id, status, reason, node = ending.id, ending.status, ending.reason, ending.failed_node
    if status == "succeeded":
        future.set_result(payloads.load(ending.output or payloads.NULL))
    elif status == "erased":
        future.set_exception(RunErased(f"Run {run_id!r} succeeded, and its result has since been erased."))
    elif status == "quarantined":
        future.set_exception(BrokenStream(f"Run {run_id!r} is quarantined. {reason}", RUN + run_id))
    elif status == "cancelled":
        future.set_exception(RunCancelled(f"Run {run_id!r} was cancelled. {reason or ''}".strip(), run_id))
    else:
        cause = ending.error.encode() if ending.error else None
        said = failure(node, cause) if cause else reason
        message = f"Run {run_id!r} failed. {said}" + ("" if reason == said else f" {reason}")
        future.set_exception(RunFailed(message, run_id, node, cause and payloads.decode(cause)))
