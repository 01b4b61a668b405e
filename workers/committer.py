"""Committing a worker's turns so that no run's trouble, and no outage, loses a result or stalls the rest."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from ledgerwork.core.errors import DatabaseRejected, DatabaseUnavailable, SchemaError
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.transaction import Transaction
from ledgerwork.store.sessions import ConnectionLost, Contended
from ledgerwork.workers.batch import Batch, Plan, Terms

log = logging.getLogger("ledgerwork.worker")

_SHORTEST_PAUSE_SECONDS = 0.005
_LONGEST_BUSY_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30.0
_FIRST_TROUBLE_PAUSE_SECONDS = 0.5
# When this many runs fail one after another, each in a transaction of its own, the cause is not theirs.
_FAILURES_THAT_BLAME_THE_DATABASE = 3
_COMPLAIN_EVERY_SECONDS = 10.0

_Failure = (Contended, DatabaseRejected, SchemaError)


class Committer:
    def __init__(self, engine: Engine, terms: Terms, keep_trying: Callable[[], bool]) -> None:
        self._engine, self._terms, self._keep_trying = engine, terms, keep_trying
        self._aside: dict[str, tuple[float, float]] = {}  # run id: until when, and the last pause
        self._touched: list[str] = []
        self._quiet_until = 0.0
        self._outage = False
        self.paused_until = 0.0
        # After an outage every lease looks expired, so their holders get time to renew them.
        self.takeovers_from = 0.0

    def set_aside(self, now: float) -> dict[str, float]:
        """The runs to leave alone for the moment, and until when."""
        if self._aside:
            self._aside = {r: entry for r, entry in self._aside.items() if entry[0] + entry[1] + 1 > now}
        return {run_id: until for run_id, (until, _) in self._aside.items() if until > now}

    def commit(self, plan: Plan, done: Callable[[Plan, Batch], object], replan: Callable[[str], Plan]) -> None:
        """Commit the plan, and call `done`. If that fails, each of its runs gets a plan and a commit of its own."""
        try:
            done(plan, self._commit(plan))
            return
        except _Failure as error:
            failure: Exception = error
        suspects = dict.fromkeys([*(job.state.id for job, _ in plan.finished), *self._touched])
        failures = 0
        for run_id in suspects:
            try:
                alone = replan(run_id)
                done(alone, self._commit(alone))
                failures = 0
            except _Failure as error:
                failure, failures = error, failures + 1
                self._put_aside(
                    run_id,
                    _FIRST_TROUBLE_PAUSE_SECONDS,
                    _LONGEST_PAUSE_SECONDS if isinstance(error, DatabaseRejected) else 2,
                )
                self._complain(f"Run {run_id!r} could not be written, and will be tried again. {error}")
                if failures >= _FAILURES_THAT_BLAME_THE_DATABASE:
                    break
        if not suspects or failures >= _FAILURES_THAT_BLAME_THE_DATABASE:
            self._complain(f"Nothing can be written for now. {failure}")
            self.paused_until = time.monotonic() + _FIRST_TROUBLE_PAUSE_SECONDS

    def _commit(self, plan: Plan) -> Batch:
        def work(tx: Transaction) -> Batch:
            if self._outage:
                log.info("The database is back.")
                self._outage, self._quiet_until = False, 0.0
                self.takeovers_from = time.monotonic() + self._terms.lease_ms / 2000
            try:
                return Batch(
                    tx,
                    self._terms,
                    plan if tx.began >= self.takeovers_from else replace(plan, takeovers=False),
                ).run()
            finally:
                self._touched = tx.run_ids

        self._touched = []
        batch = self._engine.transact(work, self._patience)
        for run_id in batch.busy:
            self._put_aside(run_id, _SHORTEST_PAUSE_SECONDS, _LONGEST_BUSY_PAUSE_SECONDS)
        for run_id in batch.troubled:
            self._put_aside(run_id, _FIRST_TROUBLE_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        return batch

    def _patience(self, error: DatabaseUnavailable, seconds: float) -> bool:
        """A lost connection is waited out, for results are in hand. Contention is dealt with run by run."""
        if not isinstance(error, ConnectionLost):
            return False
        self._outage = True
        self._complain(f"{error} Trying again; results are kept meanwhile.")
        return self._keep_trying()

    def _put_aside(self, run_id: str, least: float, most: float) -> None:
        pause = min(max(self._aside.get(run_id, (0, 0))[1] * 2, least), most)
        self._aside[run_id] = (time.monotonic() + pause, pause)

    def _complain(self, message: str) -> None:
        if time.monotonic() >= self._quiet_until:
            log.warning("%s", message)
            self._quiet_until = time.monotonic() + _COMPLAIN_EVERY_SECONDS
