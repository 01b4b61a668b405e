"""What the events of inner steps mean."""

from msgspec.structs import replace

from ledgerwork.core.events import control as ev
from ledgerwork.core.events.model import Event, require
from ledgerwork.core.graphs.policy import CONTROL
from ledgerwork.core.runs.evolve import changes
from ledgerwork.core.runs.evolve.changes import amend, on, put, update
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.step import InnerCall, Work


@on(ev.InnerRecorded)
def _recorded(state: RunState, fact: ev.InnerRecorded, event: Event) -> RunState:
    state, step = _called(state, fact)
    return put(state, replace(step, outcome="succeeded", output=event.payload, ended_seq=state.seq, runs=1))


@on(ev.InnerFailed)
def _failed(state: RunState, fact: ev.InnerFailed, event: Event) -> RunState:
    state, step = _called(state, fact)
    return put(state, replace(step, outcome="failed", error=event.payload, ended_seq=state.seq, runs=1))


@on(ev.InnerQueued)
def _queued(state: RunState, fact: ev.InnerQueued, event: Event) -> RunState:
    state, step = _called(state, fact)
    return update(state, step, policy=fact.policy, inputs=event.payload, work=Work("run", "inner", event.at))


def _called(state: RunState, fact: ev.Inner) -> tuple[RunState, Step]:
    outer = state.steps[state.attempts[fact.attempt].step_id]
    old = state.steps.get(fact.step_id)
    require(old is None or old.outcome, "an inner step has one call at a time")
    step = changes.reopened(old) if old else Step(fact.step_id, CONTROL, state.updated_at, outer.scope)
    if fact.visit > 1:
        sent = changes.already_sent(state, state.steps.get(step.id._replace(visit=fact.visit - 1))).sent
        state = changes.next_visit(state, step.id)
        step = amend(step, "outbox", sent=sent)
    counted_from = max(outer.retries.failed_seq, outer.retries.reopened_seq)
    earlier = old.inner.call if old and old.epoch == outer.epoch and old.ended_seq > counted_from else None
    tries = earlier.tries + 1 if earlier else 1
    call = InnerCall(fact.name, fact.digest, state.seq, fact.concurrent, tries)
    step = replace(step, outer=outer.id, epoch=outer.epoch, degraded_before=outer.degraded_before)
    return changes.add_call(state, outer.id, step.id), amend(step, "inner", call=call)


@on(ev.InnerReleased)
def _released(state: RunState, fact: ev.InnerReleased, event: Event) -> RunState:
    for flag, step_ids in (("again", fact.again), ("optional", fact.optional)):
        for step in map(state.steps.get, step_ids):
            state = changes.change_call(state, require(step, "only a recorded call is released"), **{flag: True})
    return state
