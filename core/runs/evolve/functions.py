"""What the events of durable functions and of races mean."""

from msgspec.structs import replace
from rpds import HashTrieMap

from ledgerwork.core import payloads
from ledgerwork.core.events import functions as ev
from ledgerwork.core.events.model import Event, require
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.policy import CONTROL
from ledgerwork.core.runs.effects import footprints
from ledgerwork.core.runs.evolve import changes, reuse
from ledgerwork.core.runs.evolve.changes import amend, on, put, update
from ledgerwork.core.runs.evolve.effects import change_effect
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.step import CONTINUED, Delivery, Message, Work


@on(ev.FunctionContinued)
def _continued(state: RunState, fact: ev.FunctionContinued, event: Event) -> RunState:
    """A fork has this event before it opens, when its function has no step yet."""
    old = state.latest(fact.node)
    if old:
        require(
            old.attempt and fact.visit == old.id.visit + 1, "only a running function continues, with its next visit"
        )
        attempt = replace(state.attempts[old.attempt], outcome="succeeded", ended_at=event.at)
        state = _make_final(changes.put_attempt(state, attempt))
        state = update(state, old, attempt=0, outcome="succeeded", ended_seq=state.seq, ended_at=event.at)
    state = amend(changes.next_visit(state, fact.step_id), "walk", calls=HashTrieMap())  # its steps' inner steps
    state = replace(state, assignments=HashTrieMap())
    state = amend(state, "calls", first=state.calls.count, began_seq=state.seq, input=event.payload)
    return update(state, reuse.blank(state, fact.node, None), work=Work("run", CONTINUED, event.at)) if old else state


def _make_final(state: RunState) -> RunState:
    """A retry would begin with the new input, which counts on these effects. So no compensation may undo them."""
    for step_id in state.calls_since(state.calls.first):
        for step in footprints.of_call(state, state.steps[step_id]):
            if step.needs_undoing and step.effect:
                state = change_effect(state, step.id, kept_for=CONTINUED)
            elif step.needs_undoing:
                state = put(state, replace(step, policy=CONTROL))
    return state


@on(ev.StepCalledOff)
def _called_off(state: RunState, fact: ev.StepCalledOff, event: Event) -> RunState:
    step = state.steps[fact.step_id]
    require(not (step.outcome or step.called_off), "only an open step is called off, once")
    return update(state, step, called_off=True)


@on(ev.SignalReturned)
def _returned(state: RunState, fact: ev.SignalReturned, event: Event) -> RunState:
    wait, signal_id = state.steps[fact.step_id], StepId(fact.name, str(state.seq), role="signal")
    require(wait.outcome == "succeeded" and not wait.control.returned, "only a wait that has a signal returns it")
    state, place = changes.enqueue_first(put(state, amend(wait, "control", returned=True)), fact.name, signal_id)
    delivery = Delivery(
        Message(fact.name, wait.output or payloads.NULL), wait.since, request_id=wait.control.request_id
    )
    return put(state, Step(signal_id, CONTROL, event.at, fifo_place=place, delivery=delivery))


@on(ev.SignalUnfit)
def _unfit(state: RunState, fact: ev.SignalUnfit, event: Event) -> RunState:
    return update(state, amend(state.steps[fact.step_id], "delivery", late=True))


@on(ev.ChildAttempted)
def _child_attempted(state: RunState, fact: ev.ChildAttempted, event: Event) -> RunState:
    return amend(state, "spent", attempts=state.spent.attempts + 1)
