"""The gate of a run that is bound to work. It is read under the governance lock, and never from stale tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ledgerwork.core.errors import BrokenStream
from ledgerwork.core.events.governance import SeatFreed, SeatTaken
from ledgerwork.core.events.streams import AGENT, QUARANTINE, RUN
from ledgerwork.core.governance import Standing, gate
from ledgerwork.core.governance.dispatch import DISPATCHED, owed_run
from ledgerwork.core.names import shorten
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state import GATE, RunState
from ledgerwork.engine.governance import dispatching
from ledgerwork.store import log

if TYPE_CHECKING:
    from ledgerwork.engine.transaction import Transaction

_REASON_LENGTH = 600
_STALE = "The governance tables are behind the log. Run `ledgerwork rebuild`."


def look(tx: Transaction, state: RunState) -> commands.Gate:
    """What governance says now. A dispatched run that may go on takes one of its identity's seats."""
    assert state.work_id
    waiting = state.steps.get(GATE)
    at_gate = waiting is not None and waiting.outcome is None
    needs_seat = is_dispatched(state) and not state.finished
    # Many runs may be queueing for one identity. While it stays busy, looking again costs them no more than this.
    if needs_seat and waiting and waiting.work and waiting.work.kept_by and waiting.work.kept_by == _busy(tx, state):
        return _shut(waiting.work.kept_by)
    try:
        if not tx.ledger.share():
            return _shut(_STALE)
    except BrokenStream as error:
        return _shut(f"The profile cannot be believed. {error}")
    answer = _before_start(tx, state, state.work_id) if at_gate else _before_step(tx, state.work_id)
    if needs_seat and not (answer.closed or answer.distrusted):
        if busy := _busy(tx, state):
            return _shut(busy)
        if state.id not in _seated(tx, state):
            tx.record(AGENT + state.started_by, SeatTaken(state.id))
    return answer


def is_dispatched(state: RunState) -> bool:
    return state.id.startswith(DISPATCHED) and state.parent is None and state.work_id is not None


def free_seat(tx: Transaction, state: RunState) -> None:
    if state.id in _seated(tx, state):
        tx.record(AGENT + state.started_by, SeatFreed(state.id))


def _shut(reason: str) -> commands.Gate:
    reason = shorten(reason, _REASON_LENGTH)
    return commands.Gate(closed=reason, distrusted=reason)


def _before_start(tx: Transaction, state: RunState, work_id: str) -> commands.Gate:
    index, profile = tx.ledger.index, tx.ledger.profile
    work = next(iter(index.works([work_id])), None)
    found = gate(work_id, index, profile)
    task = dispatching.carriers(tx.ledger, [work]).get(work_id) if work and is_dispatched(state) else None
    if work and task and (found.open or work.finished) and owed_run(work, task, profile) != state.id:
        tx.afterwards(lambda: tx.apply(state.id, commands.Cancel()))
        return _shut(f"The work {work_id} has moved on since this run was dispatched.")
    if work and work.finished:
        return _shut(f"The work {work_id} is {work.state}, so there is nothing left to do.")
    if found.reason:
        return _shut(f"It waits at its gate: {found.reason}.")
    return commands.Gate(task_digest=found.task_digest, profile_digest=profile.digest, evidence=found.evidence)


def _before_step(tx: Transaction, work_id: str) -> commands.Gate:
    index = tx.ledger.index
    if any(work.standing in (Standing.DISPUTED, Standing.QUARANTINED) for work in index.works([work_id])):
        return _shut(f"No further step starts: {gate(work_id, index, tx.ledger.profile).reason}.")
    return commands.Gate()


def _seated(tx: Transaction, state: RunState) -> frozenset[str]:
    return tx.lock(AGENT + state.started_by).state or frozenset()


def _busy(tx: Transaction, state: RunState) -> str | None:
    """The reason names no other run, or every waiting run would record a new one whenever a seat changed hands."""
    seated, limit = _seated(tx, state), tx.ledger.dispatchers.limit(state.started_by)
    if state.id in seated or len(seated) < limit:
        return None
    # A quarantined run never ends, and starts nothing either.
    broken = log.read(tx.session, {QUARANTINE + RUN + run_id: 0 for run_id in seated}, last=1)
    if len(seated) - len(broken) < limit:
        return None
    return f"It waits at its gate: {state.started_by} is busy, and may have {limit} open at a time."
