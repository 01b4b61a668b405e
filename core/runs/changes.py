"""The few ways in which an event changes a run's state, with the counts and indexes kept in step."""

from typing import Any

from msgspec.structs import replace
from rpds import HashTrieMap

from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs.state import Attempt, Mailbox, RunState, Step, StepOutcome, Work


def put(state: RunState, step: Step) -> RunState:
    old = state.steps.get(step.id)
    flagged, flags, old_flags = state.flagged, step.flags, () if old is None else old.flags
    if flags != old_flags:
        for flag in {*flags, *old_flags}:
            members = state.with_flag(flag)
            flagged = flagged.insert(flag, members.insert(step.id) if flag in flags else members.remove(step.id))
    steps, changed = state.steps.insert(step.id, step), state.changed.push_front(step.id)
    if step.id.role == "delivery":  # deliveries never bear on the run's status
        return replace(state, steps=steps, changed=changed)
    return replace(
        state,
        steps=steps,
        changed=changed,
        flagged=flagged,
        open=state.open + (step.outcome is None) - (old is not None and old.outcome is None),
        active=state.active + step.active - (old is not None and old.active),
        attempted=state.attempted or step.runs > 0,
    )


def update(state: RunState, step: Step, **changes: Any) -> RunState:
    return put(state, replace(step, since=state.updated_at, **changes))


def put_attempt(state: RunState, attempt: Attempt) -> RunState:
    attempts, changed = state.attempts.insert(attempt.seq, attempt), state.changed.push_front(attempt.seq)
    return replace(state, attempts=attempts, changed=changed)


def blank_step(state: RunState, step_id: StepId) -> Step:
    """The step, or what it is before anything has happened to it."""
    return state.steps.get(step_id) or Step(step_id, state.graph.by_name[step_id.node].policy, state.updated_at)


def make_ready(state: RunState, node: str, cause: str) -> RunState:
    """Queue a node whose parents have all succeeded."""
    degraded: frozenset[str] = frozenset()
    for name in state.graph.parents[node]:
        parent = state.steps[state.current(name)]
        if parent.degraded or parent.degraded_before:
            degraded = degraded.union(parent.degraded_before, [name] * parent.degraded)
    step = blank_step(state, state.current(node))
    work = Work("run", "requested" if step.gated else cause, state.updated_at)
    return update(state, step, work=work, gated=False, degraded_before=degraded)


def release_children(state: RunState, node: str) -> RunState:
    parents = state.graph.parents
    for child in state.graph.children[node]:
        awaited = state.awaited.get(child, len(parents[child])) - 1
        if awaited:
            state = replace(state, awaited=state.awaited.insert(child, awaited))
        else:
            state = make_ready(state, child, "ready")
    return state


def finish(state: RunState, step: Step, outcome: StepOutcome, **changes: Any) -> RunState:
    """Give a step its outcome. A reconciler may still be asked about its effect afterwards."""
    assert step.outcome is None, "a step has one outcome"
    work = step.work if step.work and step.work.kind == "reconcile" else None
    changes.setdefault("work", work)
    state = update(state, step, outcome=outcome, hold=None, gated=False, ended_seq=state.seq, **changes)
    if step.id.role != "delivery":
        return state
    first, line = state.mailboxes[step.id.node]
    assert line[first] == step.id, "deliveries end in order"
    first, line = mailbox = Mailbox(first + 1, line.remove(first))
    state = replace(state, mailboxes=state.mailboxes.insert(step.id.node, mailbox))
    return _open_delivery(state, state.steps[line[first]]) if line else state


def post(state: RunState, delivery: Step) -> RunState:
    """Put a delivery at the end of its subscriber's line."""
    first, line = state.mailboxes.get(delivery.id.node) or Mailbox(0, HashTrieMap())
    mailbox = Mailbox(first, line.insert(first + len(line), delivery.id))
    state = replace(state, mailboxes=state.mailboxes.insert(delivery.id.node, mailbox))
    return update(state, delivery, gated=True) if line else _open_delivery(state, delivery)


def _open_delivery(state: RunState, delivery: Step) -> RunState:
    work = Work("run", "requested" if delivery.runs else "message", state.updated_at)
    return update(state, delivery, work=work, gated=False)
