"""The gate of a run that is bound to work. It is read under the governance lock, and never from stale tables."""

from shlex import quote

from ledgerwork.core.errors import BrokenStream, Refused
from ledgerwork.core.events.governance import SeatFreed, SeatTaken
from ledgerwork.core.events.streams import AGENT, QUARANTINE, RUN
from ledgerwork.core.governance import Standing, Work, gate
from ledgerwork.core.governance.dispatch import DISPATCHED, owed_run
from ledgerwork.core.governance.drafts import Draft, likely_roles, run_move
from ledgerwork.core.governance.gates import cancelled
from ledgerwork.core.governance.profile import Lifecycle, Rule
from ledgerwork.core.names import shorten
from ledgerwork.core.quarantine import in_force
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state import GATE, RunState
from ledgerwork.engine.governance import cancellation, dispatch
from ledgerwork.engine.governance.ledger import Ledger
from ledgerwork.engine.governance.publisher import holds

_REASON_LENGTH = 600
_STALE = "The governance tables are behind the log. Run `ledgerwork rebuild`."


def look(ledger: Ledger, state: RunState) -> commands.Gate:
    """Whether governance lets the run go on. If so, a dispatched run takes one of its identity's seats."""
    assert state.work_id
    waiting = state.steps.get(GATE)
    at_gate = waiting is not None and waiting.outcome is None
    needs_seat = is_dispatched(state) and not state.finished
    # Many runs may be queueing for one identity. While it stays busy, looking again costs them no more than this.
    kept_by = waiting.work.kept_by if waiting and waiting.work else None
    if needs_seat and kept_by and kept_by == _busy(ledger, state):
        return _shut(kept_by)
    try:
        if not ledger.share():
            return _shut(_STALE)
    except BrokenStream as error:
        return _shut(f"The profile cannot be believed. {error}")
    work = next(iter(ledger.index.works([state.work_id])), None)
    if work and cancelled([work], ledger.index, ledger.profile):
        cancellation.cancel_family(ledger.tx, state, work)
        return _shut(f"The work {work.id} is {work.state}.")
    answer = _before_start(ledger, state, work) if at_gate else _before_step(ledger, work)
    if needs_seat and not (answer.closed or answer.distrusted):
        if busy := _busy(ledger, state):
            return _shut(busy)
        if state.id not in _seated(ledger, state):
            ledger.tx.record(AGENT + state.origin.started_by, SeatTaken(state.id))
    return answer


def is_dispatched(state: RunState) -> bool:
    is_top = not (state.family.parent or state.family.started_from)
    return state.id.startswith(DISPATCHED) and is_top and state.work_id is not None


def free_seat(ledger: Ledger, state: RunState) -> None:
    if state.id in _seated(ledger, state):
        ledger.tx.record(AGENT + state.origin.started_by, SeatFreed(state.id))


def check_retry(ledger: Ledger, state: RunState) -> None:
    """Raises `Refused` if the run's work is cancelled."""
    assert state.work_id
    if ledger.share():
        for work in cancelled(ledger.index.works([state.work_id]), ledger.index, ledger.profile):
            raise Refused(f"Run {state.id!r} cannot be retried: the work {work.id} is {work.state}. Create another.")


def _shut(reason: str) -> commands.Gate:
    reason = shorten(reason, _REASON_LENGTH)
    return commands.Gate(closed=reason, distrusted=reason)


def _before_start(ledger: Ledger, state: RunState, work: Work | None) -> commands.Gate:
    assert state.work_id
    work_id, index, profile = state.work_id, ledger.index, ledger.profile
    found = gate(work_id, index, profile)
    task = dispatch.carriers(ledger, [work]).get(work_id) if work else None
    can_be_outdated = is_dispatched(state) and work and (found.open or work.finished)
    if can_be_outdated and work and task and owed_run(work, task, profile) != state.id:
        ledger.tx.afterwards(lambda: ledger.tx.apply(state.id, commands.Cancel()))
        return _shut(f"The work {work_id} has moved on since this run was dispatched.")
    if work and work.finished:
        return _shut(f"The work {work_id} is {work.state}, so there is nothing left to do.")
    if found.reason:
        return _shut(f"It waits at its gate: {found.reason}.")
    assert work and task
    if lacking := _lacking_role(ledger, state.origin.started_by, work, profile.lifecycle(task.lifecycle)):
        return _shut(f"It waits at its gate: {lacking}")
    return commands.Gate(task_digest=found.task_digest, profile_digest=profile.digest, evidence=found.evidence)


def _lacking_role(ledger: Ledger, identity: str, work: Work, lifecycle: Lifecycle) -> str | None:
    """The identity must be allowed each move that the run will make. If it makes none, any role in the work will do."""
    if lifecycle.declared_roles:
        return None
    profile = ledger.profile

    def roles(rule: Rule) -> list[str]:
        return likely_roles(Draft("TRANSITION"), rule, profile)

    start = run_move(work.state, "start", lifecycle, profile)
    submit = run_move(start.to if start else work.state, "submit", lifecycle, profile)
    needs: dict[str | None, list[str]] = {rule.action: roles(rule) for rule in (start, submit) if rule}
    if not needs:
        rules = sorted(lifecycle.transitions, key=lambda rule: rule.source != work.state)
        needs[None] = [*dict.fromkeys(role for rule in rules for role in roles(rule))]
    for action, allowed in needs.items():
        if allowed and not any(holds(ledger, identity, role, work.id, action) for role in allowed):
            grant = f"`ledgerwork grant {quote(identity)} {quote(allowed[0])}`"
            return f"{identity} holds no role that may {action or 'act on'} {work.id}. An admin can run {grant}."
    return None


def _before_step(ledger: Ledger, work: Work | None) -> commands.Gate:
    if work and work.standing in (Standing.DISPUTED, Standing.QUARANTINED):
        return _shut(f"No further step starts: {gate(work.id, ledger.index, ledger.profile).reason}.")
    return commands.Gate()


def _seated(ledger: Ledger, state: RunState) -> frozenset[str]:
    return ledger.tx.lock(AGENT + state.origin.started_by).state or frozenset()


def _busy(ledger: Ledger, state: RunState) -> str | None:
    """Why the identity has no free seat. It names no run, or each waiting run would record every change of seats."""
    seated, limit = _seated(ledger, state), ledger.dispatchers.limit(state.origin.started_by)
    if state.id in seated or len(seated) < limit:
        return None
    # A quarantined run never ends, and starts nothing either.
    on_record = ledger.storage.load([QUARANTINE + RUN + run_id for run_id in seated]).values()
    broken = [found for found in on_record if in_force(found.state, found.error)]
    if len(seated) - len(broken) < limit:
        return None
    return f"It waits at its gate: {state.origin.started_by} is busy, and may have {limit} open at a time."
