"""Committing a worker's turns so that no run's trouble, and no outage, loses a result or stalls the rest.

A batch that fails does not say which run was to blame, so all of its runs become suspects. A suspect is
kept out of batches until it has had a commit of its own.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

from ledgerwork.core.errors import DatabaseUnavailable, LedgerworkError
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.postgres_unit import Needs
from ledgerwork.engine.transaction import Transaction
from ledgerwork.store import installation
from ledgerwork.store.connections.session import ConnectionLost, Contended
from ledgerwork.workers.runtime.batch import Batch, Plan, Terms

log = logging.getLogger("ledgerwork.worker")

# A worker skips the runs that are locked, so these are only met on some other row or table. A batch waits
# long enough for a heartbeat to commit. A suspect is expected to fail, and should do so cheaply.
_BATCH_LOCK_TIMEOUT_MS = 200
_SUSPECT_LOCK_TIMEOUT_MS = 10
# The first and the longest pause, in seconds. Each is twice the one before.
_BUSY_PAUSES = (0.005, 0.25)
_SUSPECT_PAUSES = (0.05, 2.0)
_TROUBLE_PAUSES = (0.5, 30.0)
_OUTAGE_PAUSES = (0.01, 1.0)
# However many suspects keep failing, the other runs get this many times as much of the worker's time.
_TIME_FOR_OTHERS = 4
_SUSPECT_SECONDS_A_TURN = 0.05
# Every claim names the suspects. Past this many the database is to blame, and the oldest are forgotten.
_MOST_SUSPECTS = 5000
_COMPLAIN_EVERY_SECONDS = 10.0


@dataclass(slots=True)
class _Pause:
    until: float = 0.0
    seconds: float = 0.0

    def lengthen(self, least: float, most: float) -> None:
        self.seconds = min(max(self.seconds * 2, least), most)
        self.until = time.monotonic() + self.seconds


class Committer:
    """`done` is told of each commit. `keep_trying` bounds the search for one whose answer was lost."""

    def __init__(
        self,
        engine: Engine,
        terms: Terms,
        done: Callable[[Plan, Batch], object],
        keep_trying: Callable[[], bool],
        takeovers_from: Callable[[], float],
    ) -> None:
        self._engine, self._terms, self._done = engine, terms, done
        self._keep_trying, self._takeovers_from = keep_trying, takeovers_from
        self._aside: dict[str, _Pause] = {}
        self._suspects: dict[str, _Pause] = {}
        self._suspects_from = 0.0
        self._pause = _Pause()
        self._outage = False
        self._quiet_until = 0.0
        self.failures = 0

    @property
    def paused_until(self) -> float:
        return self._pause.until

    def set_aside(self, now: float) -> dict[str, float]:
        """The runs to keep out of a batch, and when each is next worth a look."""
        if not (self._aside or self._suspects):
            return {}
        # A pause is remembered for a while after its end, so that the next one can be longer.
        self._aside = {run_id: p for run_id, p in self._aside.items() if p.until + p.seconds + 1 > now}
        aside = {run_id: pause.until for run_id, pause in self._aside.items() if pause.until > now}
        return aside | {run_id: self._turn_of(pause) for run_id, pause in self._suspects.items()}

    def commit(self, plan: Plan) -> None:
        """One try. What it could not record stays in the worker's hands."""
        touched = [job.state.id for job, _ in plan.finished]
        if failure := self._try(plan, _BATCH_LOCK_TIMEOUT_MS, touched):
            self._suspects |= {run_id: _Pause() for run_id in touched}
            for run_id in list(islice(self._suspects, max(len(self._suspects) - _MOST_SUSPECTS, 0))):
                del self._suspects[run_id]
            if not touched:
                self._complain(f"Nothing can be written for now. {failure}")
                self._pause.lengthen(*_OUTAGE_PAUSES)

    def try_suspects(self, plan_for: Callable[[str], Plan]) -> None:
        """Give the suspects whose turn has come a commit each."""
        if not self._suspects:
            return
        end = time.monotonic() + _SUSPECT_SECONDS_A_TURN
        for run_id, pause in sorted(self._suspects.items(), key=lambda entry: entry[1].until):
            if not self._turn_of(pause) <= (began := time.monotonic()) < end:
                return
            plan = plan_for(run_id)
            if not (plan.finished or plan.slots):
                continue  # a commit of nothing would not clear it
            if failure := self._try(plan, _SUSPECT_LOCK_TIMEOUT_MS, []):
                self._complain(
                    f"Run {run_id!r} could not be written, and will be tried again. {failure}", run_id=run_id
                )
                pause.lengthen(*_SUSPECT_PAUSES)
                self._suspects_from = (now := time.monotonic()) + (now - began) * _TIME_FOR_OTHERS
            elif not self._outage:
                del self._suspects[run_id]

    def _turn_of(self, suspect: _Pause) -> float:
        """One that has yet to fail alone is most likely innocent, and does not wait for the guilty."""
        return max(self._pause.until, suspect.until, self._suspects_from if suspect.seconds else 0)

    def _try(self, plan: Plan, lock_timeout_ms: int, touched: list[str]) -> str | None:
        """What went wrong, if one of the runs may be to blame. They are added to `touched`."""

        def work(tx: Transaction) -> Batch:
            takeovers = tx.began >= self._takeovers_from()
            try:
                return Batch(tx, self._terms, plan if takeovers else replace(plan, takeovers=False)).run()
            finally:
                touched.extend(tx.run_ids)

        try:
            in_hand = {job.state.id for job, _ in plan.finished}
            needs = Needs(in_hand, offer=self._terms.offer if plan.claim and plan.slots else None)
            batch = self._engine.try_once(work, self._patience, lock_timeout_ms, needs)
        except ConnectionLost as error:
            self.failures += 1
            self._note_outage(error)
            self._pause.lengthen(*_OUTAGE_PAUSES)
            return None
        except Exception as error:
            self.failures += 1
            if isinstance(error, DatabaseUnavailable) and not isinstance(error, Contended):
                raise  # we are no longer let in, or have stopped trying
            return str(error) if isinstance(error, LedgerworkError) else repr(error)
        if self._outage:
            log.info("The database is back.")
        self._outage, self._pause.seconds = False, 0.0
        if batch.doubt:
            self._complain(f"No step is started. {batch.doubt} {installation.ADVICE}")
        for run_ids, pauses in ((batch.busy, _BUSY_PAUSES), (batch.troubled, _TROUBLE_PAUSES)):
            for run_id in run_ids:
                self._aside.setdefault(run_id, _Pause()).lengthen(*pauses)
        self._done(plan, batch)
        return None

    def _patience(self, error: DatabaseUnavailable, seconds: float) -> bool:
        self._note_outage(error)
        return self._keep_trying()

    def _note_outage(self, error: DatabaseUnavailable) -> None:
        if not self._outage:
            self._outage, self._quiet_until = True, 0.0
        self._complain(f"{error} Trying again; results are kept meanwhile.")

    def _complain(self, message: str, **fields: str) -> None:
        if time.monotonic() >= self._quiet_until:
            log.warning("%s", message, extra=fields)
            self._quiet_until = time.monotonic() + _COMPLAIN_EVERY_SECONDS
