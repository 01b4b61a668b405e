"""One turn of a worker, inside one transaction: record what has finished, and start what comes next.

The next steps of the runs in hand start first, since their states are loaded and their rows locked.
Slots that are left over are filled from the queue, and a step under a limit always goes by way of it, as does
one that a higher priority waits ahead of. Nothing here runs until the transaction has committed.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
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
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.step import Attempt
from ledgerwork.core.runs.steps import attempts
from ledgerwork.engine.transaction import Transaction
from ledgerwork.engine.unit_of_work import Busy
from ledgerwork.store import pauses, permits, queue
from ledgerwork.workers.runtime import limiter
from ledgerwork.workers.runtime.jobs import Finished, Job
from ledgerwork.workers.runtime.replies import Asked
from ledgerwork.workers.telemetry.logs import about, about_job

log = logging.getLogger("ledgerwork.worker")

# A step that waits for a business key or a gate looks again after a quarter of the time that it has
# waited so far, within these bounds.
_KEPT_WAIT_MICROSECONDS = (50_000, 2_000_000)
# Steps to a statement. Fewer would have both sides spend more on statements than on rows.
_PORTION = 50
# Lines under limits that a turn serves, unless it has more slots than that.
_LINES_A_TURN = 100

T = TypeVar("T")


@dataclass(frozen=True)
class Terms:
    """What stays the same for all of a worker's turns."""

    offer: queue.Offer
    lease_ms: int
    max_crashes: int
    worker_id: str = ""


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
    withheld: frozenset[str] = frozenset()  # handlers that the worker has, and cannot run for now


class Batch:
    def __init__(self, tx: Transaction, terms: Terms, plan: Plan) -> None:
        self._tx, self._terms, self._plan = tx, terms, plan
        self._slots = plan.slots
        self._met_paused = False
        self._postponed: list[tuple[str, StepId, int]] = []
        self._rested: list[tuple[str, StepId, int]] = []  # the same, of steps under a limit
        self._loans: list[permits.Place] = []  # inner steps under a limit, whose outer steps wait for them
        self._limited = False  # some run in hand has steps under a limit
        self._first: int | None = None  # the highest priority that waits in the queue, if any are in use
        handlers = terms.offer.handlers - plan.withheld if plan.withheld else terms.offer.handlers
        self.doubt = tx.doubt()  # with one, nothing is claimed or started
        self._offer = queue.Offer(frozenset() if self.doubt else terms.offer.queues - tx.pauses.queues, handlers)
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
        outlook = tx.queue_state(self._offer) if plan.claim and self._slots else None
        self._first = max(outlook.priorities, default=None) if outlook and outlook.unusual else None
        for portion in self._portions(plan.finished):
            for finished in portion:
                self._record(finished)
            if not plan.making_room:
                # While others wait in the queue, a new item, round or child takes its turn behind them. If
                # it did not, one large map would have all of the worker's slots for as long as it lasts.
                self._continue(tx.changed_runs(), beginnings=not plan.claim)
        if self._limited or (outlook and (outlook.unusual or outlook.next_check)):
            outlook = self._regulate(outlook)
        if outlook and self._slots:
            self._claim(outlook)
        else:
            self.more_work |= plan.claim
        for steps, put_off in ((self._postponed, queue.postpone), (self._rested, permits.rest)):
            if steps:
                tx.flush()
                put_off(tx.session, steps)
        return self

    def _regulate(self, outlook: queue.QueueState | None) -> queue.QueueState | None:
        """Bring the queue up to date with limits and pauses. Gives what a claim then has to know, if one is due."""
        tx, plan = self._tx, self._plan
        tx.flush()
        moved = 0
        if (
            outlook
            and outlook.unusual
            and tx.pauses.resumed
            and (moved := pauses.bring_back(tx.session, tx.pauses.resumed))
        ):
            tx.hints.add("work")
        overdue = outlook and outlook.next_check and outlook.next_check <= tx.now
        if (tx.permits_changed or overdue) and plan.only is None:  # a suspect's commit is for its own run alone
            served = limiter.grant_permits(tx, max(plan.slots, _LINES_A_TURN), self._offer, self._slots)
            self.more_work |= served.lines > 0  # the next turn finds out when to wake
            for run_id, step_id in served.called.intersection(self._loans):
                try:
                    self._start(run_id, step_id, on_loan=True)
                except Exception as error:
                    self._blame(run_id, error)
            moved += len(served.called)
        stale = (outlook is None and moved) or (outlook and outlook.unusual)
        if stale and self._slots and not plan.making_room:
            return tx.queue_state(self._offer)
        return outlook

    def _portions(self, items: Sequence[T]) -> Iterator[Sequence[T]]:
        """Each portion but the last is written while the next is being decided, so both sides keep working."""
        count = -(-len(items) // _PORTION)
        for index in range(count):
            if index:
                self._send_ahead()
            yield items[index * len(items) // count : (index + 1) * len(items) // count]

    def _send_ahead(self) -> None:
        self._tx.flush(wait=False)
        self._tx.session.push()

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
            try:
                known = self._tx.run(run_id).attempts.get(request.attempt)
                if known and (known.worker, known.started_at) == (job.attempt.worker, job.attempt.started_at):
                    answer = self._tx.apply(run_id, request).answer
                else:
                    log.error(
                        "The log no longer holds attempt %s of run %r.", request.attempt, run_id, extra=about_job(job)
                    )
            except Exception as error:
                self._blame(run_id, error)
        if run_id in self.busy or run_id in self.troubled:
            self.deferred.append(finished)
            return
        if job.abandoned:
            limiter.follow_overrun(self._tx, self._terms.worker_id, finished)
        if isinstance(request, commands.SessionNote) and id(request) in job.asks:
            self.asked.append(Asked(job, request, answer))
        elif isinstance(request, commands.InnerStep):
            self.asked.append(Asked(job, request, answer))
            if answer:
                self._lend_slot(job, self._tx.run(run_id).steps[answer])

    def _lend_slot(self, outer: Job, inner: Step) -> None:
        if not self._offers(inner) or self._tx.pauses.stops_inner(outer.step, inner):
            return
        if inner.awaits_permit:
            self._loans.append((outer.state.id, inner.id))
            self._limited = True
        else:
            try:
                self._start(outer.state.id, inner.id, on_loan=True)
            except Exception as error:
                self._blame(outer.state.id, error)

    def _offers(self, step: Step) -> bool:
        queues = self._terms.offer.queues
        return step.policy.queue in queues and handler(step.policy, step.id.role) in self._offer.handlers

    def _continue(self, run_ids: Collection[str], *, beginnings: bool = True) -> None:
        for run_id in run_ids:
            if run_id in self.busy or run_id in self.troubled:
                continue
            try:
                state = self._tx.run(run_id)
                self._limited |= state.flow.limited
                if self._first is not None and state.origin.priority < self._first:
                    continue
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
                        if not (by_queue or step.limit_place or self._tx.pauses.stops(state, step)) and self._offers(
                            step
                        ):
                            self._start(run_id, step.id)
                    # One that needed no call, as when it joins a shared effect, may have readied another.
                    if len(self.started) - started == len(fresh):
                        break
            except Exception as error:
                self._blame(run_id, error, quietly=True)

    def _claim(self, outlook: queue.QueueState) -> None:
        tx = self._tx
        self.making_room = False
        for priority in outlook.priorities:
            if self._slots:
                self._claim_at(priority)
        self.more_work |= not self._slots
        if self._slots:
            self._first = None
            self._continue(tx.changed_runs())
        # A line that is overdue and was not served is in another worker's hands.
        check = outlook.next_check and (
            outlook.next_check if outlook.next_check > tx.now else tx.now + limiter.SOON_MICROSECONDS
        )
        if not self.more_work and (instants := [at for at in (outlook.next_due, check) if at]):
            self.wake_in = max(min(instants) - tx.now, 1) / 1e6

    def _claim_at(self, priority: int) -> None:
        tx, plan, count = self._tx, self._plan, self._slots
        avoid = {*plan.avoid, *self.busy, *self.troubled}
        due = queue.claim(
            tx.session,
            self._offer,
            tx.now,
            count,
            avoid=avoid,
            only=plan.only,
            takeovers=plan.takeovers,
            priority=priority,
        )
        self.more_work |= len(due) == count
        tx.adopt({row.run_id: row.head for row in due})
        if len(due) == count and len(plan.finished) >= _PORTION // 2:  # no slot will be left for the runs in hand
            self._send_ahead()
        may_be_ours = any(row.attempt or row.kind == "reconcile" for row in due)
        in_call = {(job.state.id, job.step.id): job for job in plan.held()} if may_be_ours else {}
        self._met_paused = False
        for portion in self._portions(due):
            for row in portion:
                try:
                    self._take(row, in_call.get((row.run_id, row.step_id)))
                except Exception as error:
                    self._blame(row.run_id, error)
        if self._met_paused:
            tx.flush()
            pauses.set_aside(tx.session, self._offer, priority, tx.pauses.workflows, tx.now)
            self.more_work = True

    def _take(self, row: queue.Due, mine: Job | None) -> None:
        tx = self._tx
        state = tx.run(row.run_id)
        step = state.steps.get(row.step_id)
        reconciles = step and step.work and step.work.kind == "reconcile"
        if mine and (mine.attempt.seq == row.attempt or (reconciles and mine.attempt.kind == "run")):
            self.busy.add(row.run_id)  # we are still in that call ourselves, and a heartbeat is overdue
        elif step and row.attempt and step.attempt == row.attempt:
            lost = state.attempts[step.attempt]
            believed_from = attempts.silence_expected_until(step, lost)
            if mine and not mine.abandoned:  # we lost it ourselves, and our answer will show how long it takes
                believed_from = max(believed_from, tx.now + self._terms.lease_ms * 1000 // 2)
            if believed_from > tx.now:
                self._postponed.append((row.run_id, row.step_id, believed_from))
                self.more_work = True  # the next turn finds out when to wake
                return
            log.warning(
                "Taking over %r of run %r: its lease has expired.", step.id.node, row.run_id, extra=about(state, lost)
            )
            tx.apply(row.run_id, commands.TakeOver(row.attempt, self._terms.max_crashes))
            self.lost.append((state, lost))
        elif step and not row.attempt and step.work and step.work.due <= tx.clock(state):
            if tx.pauses.stops(state, step):
                self._met_paused = True
            elif row.kind == "limited" or not step.awaits_permit:  # only such a row says that it has been called
                self._start(row.run_id, row.step_id)
            elif not tx.has_changed(row.run_id):
                tx.repair(row.run_id)
        elif not tx.has_changed(row.run_id):  # so the row should have agreed with the state
            tx.repair(row.run_id)

    def _start(self, run_id: str, step_id: StepId, *, on_loan: bool = False) -> None:
        """A tick needs no slot, and an inner step has that of the step which waits for it."""
        tx, terms = self._tx, self._terms
        step = tx.run(run_id).steps[step_id]
        if self.doubt or not (step.work and (self._slots or on_loan or step.work.kind == "tick")):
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
            later = self._rested if step.awaits_permit else self._postponed
            later.append((run_id, step_id, tx.now + min(max((tx.now - step.work.due) // 4, least), most)))
            self.more_work = True  # the next turn finds out when to wake

    def _blame(self, run_id: str, error: Exception, *, quietly: bool = False) -> None:
        """Keep one run's trouble from the others."""
        if isinstance(error, Busy):
            self.busy.add(run_id)
        elif isinstance(error, DatabaseUnavailable | DatabaseRejected):
            raise error  # the transaction itself has failed
        elif isinstance(error, BrokenStream | NotFound):
            if not quietly:
                log.error("%s", error, extra={"run_id": run_id})
        elif isinstance(error, NewerStream):
            log.warning("Leaving run %r alone. %s", run_id, error, extra={"run_id": run_id})
            self.troubled.add(run_id)
        else:
            log.exception("Run %r cannot be advanced, and is set aside for a while.", run_id, extra={"run_id": run_id})
            self.troubled.add(run_id)
