"""Heartbeats, on a thread and a connection of their own, so that no step and no commit can delay them."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ledgerwork.core.errors import DatabaseRejected, LedgerworkError
from ledgerwork.store import queue
from ledgerwork.store.connections import reaper
from ledgerwork.store.connections.database import Bounds, Database, by_key
from ledgerwork.store.connections.settings import Address
from ledgerwork.workers.runtime.jobs import Job

log = logging.getLogger("ledgerwork.worker")

# Four beats per lease, each with a third of the lease to answer, so two in a row can fail harmlessly.
_BEATS_A_LEASE = 4
_SHORTEST_TIMEOUT_SECONDS = 0.5
_LOCK_TIMEOUT_MS = 100
# A long lease must not delay a cancellation whose notification was lost.
_LONGEST_PAUSE_SECONDS = 5.0
_SWEEP_EVERY_SECONDS = 2.0


class Heartbeat:
    """Renews leases, says that the worker is alive, learns of cancelled runs, and ends stranded backends."""

    def __init__(
        self,
        address: Address,
        worker_id: str,
        name: str,
        offer: queue.Offer,
        lease_ms: int,
        held: Callable[[], list[Job]],
    ) -> None:
        self._lease_ms, self._lease = lease_ms, lease_ms / 1000
        timeout = max(self._lease / 3, _SHORTEST_TIMEOUT_SECONDS)
        self._database = Database(address, 1, Bounds(timeout, settings=by_key(_LOCK_TIMEOUT_MS)))
        # With no renewal for this long, a lease that was due for one has expired.
        self._long_gap = max(self._lease * (1 - 1 / _BEATS_A_LEASE), _SHORTEST_TIMEOUT_SECONDS)
        self._renewed_at, self._takeovers_from = math.inf, 0.0
        self._announced_at, self._swept_at = -math.inf, time.monotonic()
        self._worker_id, self._name, self._offer, self._held = worker_id, name, offer, held
        self._wake = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="ledgerwork-heartbeat", daemon=True)

    def start(self) -> None:
        """The first beat is synchronous, so the worker is on record before it says that it is ready."""
        self._database.persist(self._beat)
        self._thread.start()

    @property
    def has_died(self) -> bool:
        return self._thread.ident is not None and not (self._thread.is_alive() or self._stopping)

    @property
    def is_current(self) -> bool:
        """Whether the fleet still counts this worker as alive."""
        return time.monotonic() - self._announced_at < self._lease

    def takeovers_from(self) -> float:
        """The time from which this worker may take over expired leases.

        Whatever kept us from renewing (an outage, a locked table, a paused machine) may have kept other workers too.
        They get half a lease to catch up, counted from when we could renew again.
        """
        now = time.monotonic()
        return now + self._lease / 2 if now - self._renewed_at > self._long_gap else self._takeovers_from

    def hurry(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        self._thread.join(timeout=1)

    def _run(self) -> None:
        pause, failing = min(self._lease / _BEATS_A_LEASE, _LONGEST_PAUSE_SECONDS), False
        while True:
            self._wake.wait(pause / 4 if failing else pause)
            self._wake.clear()
            if self._stopping:
                break
            try:
                self._beat()
                self._sweep()
                failing = False
            except LedgerworkError as error:
                if not failing:
                    log.warning("A heartbeat failed, and will be tried again. %s", error)
                failing = True
        with suppress(LedgerworkError), self._database.session() as session:
            queue.withdraw(session, self._worker_id)
        self._database.close()

    def _sweep(self) -> None:
        """End stranded backends. The coordinator cannot, since it may be waiting for a lost one of its own."""
        if time.monotonic() < self._swept_at + _SWEEP_EVERY_SECONDS:
            return
        self._swept_at = time.monotonic()
        with suppress(DatabaseRejected), self._database.session() as session:  # an owner may have revoked the right
            for pid, listened in reaper.end(session):
                if listened:
                    log.warning("Ended backend %s, whose worker had stopped reading its wake-ups.", pid)
                else:
                    log.warning("Ended backend %s, whose transaction broke off in the middle of a statement.", pid)

    def _beat(self) -> None:
        jobs, started = self._held(), time.monotonic()
        held = [(j.state.id, j.step.id, j.attempt.seq, j.attempt.kind == "run") for j in jobs]
        with self._database.session() as session:
            beats = queue.renew(session, held, self._lease_ms)  # even with no leases, to learn whether we can
            self._takeovers_from = self.takeovers_from()
            self._renewed_at = time.monotonic()
            for job, beat in zip(jobs, beats, strict=True):
                if beat.renewed:
                    job.leased_until = started + self._lease
                if beat.cancelling and (job.attempt.kind == "run" or job.has_program) and job.step.id.role == "step":
                    job.cancel()
            queue.announce(session, self._worker_id, self._name, self._offer, self._lease_ms)
        self._announced_at = started
