"""One turn of a worker, inside one transaction: record what has finished, and start what comes next.

The next steps of the runs in hand start first, since their states are loaded and their rows locked.
Slots that are left over are filled from the queue. Nothing here runs until the transaction has committed.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from ledgerwork.core.errors import (
    BrokenStream,
    DatabaseRejected,
    DatabaseUnavailable,
    NewerStream,
    NotFound,
    StreamError,
)
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.policy import handler
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state import Attempt, RunState, Step
from ledgerwork.engine.staging import Busy
from ledgerwork.engine.transaction import Transaction
from ledgerwork.store import queue
from ledgerwork.workers.jobs import Finished, Job
from ledgerwork.workers.observing.logs import about, about_job
from ledgerwork.workers.replies import Asked

log = logging.getLogger("ledgerwork.worker")

# A step that waits for a business key or a gate looks again after a quarter of the time that it has
# waited so far, within these bounds.
_KEPT_WAIT_MICROSECONDS = (50_000, 2_000_000)
# Steps to a statement. Fewer would have Postgres spend more time planning than writing.
_PORTION = 50

T = TypeVar("T")


@dataclass(frozen=True)
class Terms:
    """What stays the same for all of a worker's turns."""

    offer: queue.Offer
    lease_ms: int
    max_crashes: int


@dataclass(frozen=True)
class Plan:
    finished: Sequence[Finished]
    slots: int
    claim: bool
    idle: bool  # no step is running, so one that must run alone may start
    making_room: bool
    held: Callable[[], list[Job]]
    avoid: Collection[str] = ()
    only: str | None = None
    takeovers: bool = True


class Batch:
    def __init__(self, tx: Transaction, terms: Terms, plan: Plan) -> None:
        self._tx, self._terms, self._plan = tx, terms, plan
        self._slots = plan.slots
        self._postponed: list[tuple[str, StepId, int]] = []
        self.started: list[Job] = []
        self.deferred: list[Finished] = []  # to be recorded in a later turn
        self.asked: list[Asked] = []
        self.lost: list[tuple[RunState, Attempt]] = []  # taken over
        self.began = tx.began
        self.busy: set[str] = set()
        self.troubled: set[str] = set()
        self.more_work = False
        self.wake_in: float | None = None
        self.making_room = plan.making_room

    def run(self) -> "Batch":
        tx, plan = self._tx, self._plan
        tx.open({job.state.id for job, _ in plan.finished})
        for portion in self._portions(plan.finished):
            for finished in portion:
                self._record(finished)
            if not plan.making_room:
                # While others wait in the queue, a new item, round or child takes its turn behind them. If
                # it did not, one large map would have all of the worker's slots for as long as it lasts.
                self._continue(tx.changed_runs(), beginnings=not plan.claim)
        if plan.claim and self._slots:
            self._claim()
        else:
            self.more_work |= plan.claim
        if self._postponed:
            tx.flush()
            queue.postpone(tx.session, self._postponed)
        return self

    def _portions(self, items: Sequence[T]) -> Iterator[Sequence[T]]:
        """Each portion but the last is written while the next is being decided, so both sides keep working."""
        count = -(-len(items) // _PORTION)
        for index in range(count):
            if index:
                self._tx.flush(wait=False)
                self._tx.session.push()
            yield items[index * len(items) // count : (index + 1) * len(items) // count]

    @property
    def queued(self) -> bool:
        """Whether the commit left steps or timers in the queue. Their hint may never reach us."""
        return "work" in self._tx.hints

    def states(self) -> dict[str, RunState | None]:
        """The runs of this turn as they now are. None for one that nothing may act on."""
        states: dict[str, RunState | None] = dict.fromkeys(self._tx.run_ids)
        for run_id in states:
            with suppress(StreamError, NotFound):
                states[run_id] = self._tx.run(run_id)
        return states

    def ended_runs(self) -> list[RunState]:
        return self._tx.ended_runs()

    def _record(self, finished: Finished) -> None:
        job, request = finished
        run_id, answer = job.state.id, None
        if run_id not in self.busy and run_id not in self.troubled:
            with self._guard(run_id):
                known = self._tx.run(run_id).attempts.get(request.attempt)
                if known and (known.worker, known.started_at) == (job.attempt.worker, job.attempt.started_at):
                    answer = self._tx.apply(run_id, request).answer
                else:
                    log.error(
                        "The log no longer holds attempt %s of run %r.", request.attempt, run_id, extra=about_job(job)
                    )
        if run_id in self.busy or run_id in self.troubled:
            self.deferred.append(finished)
        elif isinstance(request, commands.SessionNote) and id(request) in job.asks:
            self.asked.append(Asked(job, request, answer))
        elif isinstance(request, commands.InnerStep):
            self.asked.append(Asked(job, request, answer))
            if answer and self._offers(self._tx.run(run_id).steps[answer]):
                with self._guard(run_id):
                    self._start(run_id, answer, on_loan=True)

    def _offers(self, step: Step) -> bool:
        offer = self._terms.offer
        return step.policy.queue in offer.queues and handler(step.policy, step.id.role) in offer.handlers

    def _continue(self, run_ids: Collection[str], *, beginnings: bool = True) -> None:
        for run_id in run_ids:
            if run_id in self.busy or run_id in self.troubled:
                continue
            with self._guard(run_id, quietly=True):
                tried: set[StepId] = set()
                while self._slots and (fresh := self._tx.newly_due(run_id, tried)):
                    started = len(self.started)
                    for step in fresh:
                        tried.add(step.id)
                        work = step.work
                        assert work
                        # Only a reconciler's queue row knows whether a worker is still in the call.
                        by_queue = (
                            work.kind == "reconcile" or work.kept_by or (work.cause == "start" and not beginnings)
                        )
                        if self._offers(step) and not by_queue:
                            self._start(run_id, step.id)
                    # One that needed no call, as when it joins a shared effect, may have readied another.
                    if len(self.started) - started == len(fresh):
                        break

    def _claim(self) -> None:
        tx, plan, terms = self._tx, self._plan, self._terms
        count = self._slots
        avoid = {*plan.avoid, *self.busy, *self.troubled}
        due = queue.claim(tx.session, terms.offer, tx.now, count, avoid=avoid, only=plan.only, takeovers=plan.takeovers)
        self.more_work, self.making_room = self.more_work or len(due) == count, False
        tx.adopt({row.run_id: row.head for row in due})
        calling = {(job.state.id, job.step.id): job for job in plan.held()} if due else {}
        for portion in self._portions(due):
            for row in portion:
                with self._guard(row.run_id):
                    self._take(row, calling.get((row.run_id, row.step_id)))
        if self._slots:
            self._continue(tx.changed_runs())
        if not self.more_work and (instant := queue.next_due(tx.session, terms.offer, tx.now)):
            self.wake_in = (instant - tx.now) / 1e6

    def _take(self, row: queue.Due, mine: Job | None) -> None:
        tx = self._tx
        state = tx.run(row.run_id)
        step = state.steps.get(row.step_id)
        reconciles = step and step.work and step.work.kind == "reconcile"
        if mine and (mine.attempt.seq == row.attempt or (reconciles and mine.attempt.kind == "run")):
            self.busy.add(row.run_id)  # we are still in that call ourselves, and a heartbeat is overdue
        elif step and row.attempt and step.attempt == row.attempt:
            lost = state.attempts[step.attempt]
            log.warning(
                "Taking over %r of run %r: its lease has expired.", step.id.node, row.run_id, extra=about(state, lost)
            )
            tx.apply(row.run_id, commands.TakeOver(row.attempt, self._terms.max_crashes))
            self.lost.append((state, lost))
        elif step and not row.attempt and step.work and step.work.due <= tx.clock(state):
            self._start(row.run_id, row.step_id)
        elif not tx.has_changed(row.run_id):  # so the row should have agreed with the state
            tx.repair(row.run_id)

    def _start(self, run_id: str, step_id: StepId, *, on_loan: bool = False) -> None:
        """A tick needs no slot, and an inner step has that of the step which waits for it."""
        tx, terms = self._tx, self._terms
        step = tx.run(run_id).steps[step_id]
        if not (step.work and (self._slots or on_loan or step.work.kind == "tick")):
            return
        # Only a step that has died alone is known to be the killer, so it gets that last chance.
        alone = step.crashes >= max(terms.max_crashes - 1, 1)
        if alone and (self.started or not self._plan.idle):
            if not on_loan:
                self._slots, self.making_room, self.more_work = 0, True, True
            return
        state = tx.apply(run_id, commands.Claim(step_id, terms.lease_ms)).state
        step = state.steps[step_id]
        if step.attempt:
            leased_until = tx.began + terms.lease_ms / 1000
            self.started.append(Job(state, step, state.attempts[step.attempt], leased_until, alone))
            self._slots = 0 if alone else self._slots - (not on_loan)
            self.more_work |= alone
        elif step.work and step.work.kept_by:
            least, most = _KEPT_WAIT_MICROSECONDS
            self._postponed.append((run_id, step_id, tx.now + min(max((tx.now - step.work.due) // 4, least), most)))
            self.more_work = True  # the next turn finds out when to wake

    @contextmanager
    def _guard(self, run_id: str, *, quietly: bool = False) -> Iterator[None]:
        """Keep one run's trouble from the others."""
        try:
            yield
        except Busy:
            self.busy.add(run_id)
        except (DatabaseUnavailable, DatabaseRejected):
            raise  # the transaction itself has failed
        except (BrokenStream, NotFound) as error:
            if not quietly:
                log.error("%s", error, extra={"run_id": run_id})
        except NewerStream as error:
            log.warning("Leaving run %r alone. %s", run_id, error, extra={"run_id": run_id})
            self.troubled.add(run_id)
        except Exception:
            log.exception("Run %r cannot be advanced, and is set aside for a while.", run_id, extra={"run_id": run_id})
            self.troubled.add(run_id)
