"""What the events of inner steps mean."""

from msgspec.structs import replace

from ledgerwork.core.events import control as ev
from ledgerwork.core.events.model import Event, require
from ledgerwork.core.graphs.policy import CONTROL, UNDOABLE_CALL
from ledgerwork.core.runs.evolve import changes
from ledgerwork.core.runs.evolve.changes import amend, on, put, update
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.step import InnerCall, Work, is_recorded_value

_PLAIN = (ev.InnerRecorded, ev.InnerFailed)


@on(ev.InnerRecorded)
def _recorded(state: RunState, fact: ev.InnerRecorded, event: Event) -> RunState:
    state, step = _called(state, fact)
    if fact.stands:
        step = amend(step, "reuse", stands=True)
    step = replace(step, outcome="succeeded", output=event.payload)
    return put(state, replace(step, ended_seq=state.seq, ended_at=event.at, runs=1))


@on(ev.InnerFailed)
def _failed(state: RunState, fact: ev.InnerFailed, event: Event) -> RunState:
    state, step = _called(state, fact)
    step = replace(step, outcome="failed", error=event.payload)
    return put(state, replace(step, ended_seq=state.seq, ended_at=event.at, runs=1))


@on(ev.InnerQueued)
def _queued(state: RunState, fact: ev.InnerQueued, event: Event) -> RunState:
    state, step = _called(state, fact)
    if fact.large:
        known = state.large_inputs
        by_seq, latest = (
            known.by_seq.insert(state.seq, event.payload or b"{}"),
            known.latest.insert(fact.policy.step, state.seq),
        )
        state = amend(state, "large_inputs", by_seq=by_seq, latest=latest)
    return update(state, step, policy=fact.policy, inputs=event.payload, work=Work("run", "inner", event.at))


@on(ev.InnerAwaited)
def _awaited(state: RunState, fact: ev.InnerAwaited, event: Event) -> RunState:
    state, step = _called(state, fact)
    require(step.is_call, "only a durable function waits")
    policy = UNDOABLE_CALL if fact.awaited.kind == "call" else CONTROL
    work = Work("tick", "inner", event.at)
    return update(state, step, policy=policy, inputs=event.payload, work=work, started_at=step.started_at or event.at)


def _called(state: RunState, fact: ev.Inner) -> tuple[RunState, Step]:
    outer = state.steps[state.attempts[fact.attempt].step_id]
    old = state.steps.get(step_id := fact.step_id)
    require(old is None or old.outcome, "an inner step has one call at a time")
    step = changes.reopened(old) if old else Step(step_id, CONTROL, state.updated_at, outer.scope)
    if fact.visit > 1:
        before = state.steps.get(step.id._replace(visit=fact.visit - 1))
        state = changes.next_visit(state, step.id)
        if before and before.ended_seq > state.calls.began_seq:  # and so not before its function continued as new
            step = amend(step, "outbox", sent=changes.already_sent(state, before).sent)
    if outer.policy.durable:
        return _called_by_function(state, fact, outer, step, old)
    counted_from = max(outer.retries.failed_seq, outer.retries.reopened_seq)
    earlier = old.inner.call if old and old.epoch == outer.epoch and old.ended_seq > counted_from else None
    tries = earlier.tries + 1 if earlier else 1
    call = InnerCall(fact.name, fact.digest, state.seq, fact.concurrent, tries)
    step = replace(step, outer=outer.id, epoch=outer.epoch, degraded_before=outer.degraded_before)
    return changes.add_call(state, outer.id, step.id), amend(step, "inner", call=call)


def _called_by_function(
    state: RunState, fact: ev.Inner, function: Step, step: Step, old: Step | None
) -> tuple[RunState, Step]:
    require(function.attempt == fact.attempt, "only a function's open attempt makes calls")
    is_plain = type(fact) in _PLAIN
    state = changes.log_call(state, step.id, ended=is_plain)
    if function.retries.lost:  # it has got further than before, so it does not crash its workers
        state = put(state, amend(function, "retries", lost=()))
    if is_plain and not is_recorded_value(step.id.node):
        state = amend(state, "spent", attempts=state.spent.attempts + 1)
    if fact.race:
        races = state.calls.races
        state = amend(state, "calls", races=races.insert(fact.race, (*races.get(fact.race, ()), step.id)))
    awaited = fact.awaited if isinstance(fact, ev.InnerAwaited) else None
    old = old or (_borrowed_child(state, fact) if fact.visit > 1 else None)
    is_released = old and old.inner.call and old.inner.call.again and old.epoch < function.epoch
    failures = old.failures_so_far if old and not (is_released or old.is_undone) else ()
    call = InnerCall(
        fact.name, fact.digest, state.seq, awaited=awaited, race=fact.race, reads=fact.reads, failures=failures
    )
    return state, replace(step, outer=function.id, epoch=function.epoch, inner=replace(step.inner, call=call))


def _borrowed_child(state: RunState, fact: ev.Inner) -> Step | None:
    """A fork repeats such a call as a new visit with a new child, and a replay must still meet its failures."""
    old = state.steps.get(fact.step_id._replace(visit=fact.visit - 1))
    if not (old and old.control.child and old.is_borrowed and (call := old.inner.call)):
        return None
    return old if call.digest == fact.digest and call.seq > state.calls.began_seq else None


@on(ev.InnerReleased)
def _released(state: RunState, fact: ev.InnerReleased, event: Event) -> RunState:
    for flag, step_ids in (("again", fact.again), ("optional", fact.optional), ("vacant", fact.vacant)):
        for step in map(state.steps.get, step_ids):
            state = changes.change_call(state, require(step, "only a recorded call is released"), **{flag: True})
    return amend(state, "calls", unapproved=True) if fact.unapproved else state
