"""What the events about a run's state and its replies mean."""

from msgspec.structs import replace

from ledgerwork.core.events import answers as ev
from ledgerwork.core.events.model import Event, require
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs.evolve.changes import amend, on, put
from ledgerwork.core.runs.state import GATE, RunState
from ledgerwork.core.runs.state.answers import REPLY, STATE, Answer, Assignments, place_of
from ledgerwork.core.runs.state.containers import push


@on(ev.StateSet)
def _state_set(state: RunState, fact: ev.StateSet, event: Event) -> RunState:
    step, gate = state.steps.get(fact.by), state.steps.get(GATE)
    is_inherited = gate is not None and gate.outcome is None
    answer = Answer(state.seq, event.at, False, event.payload, fact.by, fact.epoch if is_inherited else state.epoch)
    function = StepId(state.graph.name) if state.graph.is_function else None
    if function and (old := state.answers.get(STATE + fact.name)) and old.seq < state.calls.began_seq:
        state = _assign(state, function, 0, fact.name, old)
    if function and fact.by.node == function.node:
        state = _assign(state, function, 0, fact.name, answer) if is_inherited else state
    elif fact.by.role in ("step", "hook"):
        epoch = step.epoch if step and step.attempt and fact.by.role == "step" else state.epoch
        state, path = _assign(state, fact.by, 0 if is_inherited else epoch, fact.name, answer), fact.by.path
        while path and not is_inherited:  # by the path, since a plain call has no step until it has returned
            if outer := state.latest(fact.by.node, path := path.rpartition("/")[0]):
                state = _assign(state, outer.id, outer.epoch, fact.name, answer)
    return _put(state, STATE + fact.name, answer)


def _assign(state: RunState, by: StepId, epoch: int, name: str, answer: Answer) -> RunState:
    old = state.assignments.get(place := place_of(by))
    values = dict(old.values if old and old.epoch == epoch else ()) | {name: answer}
    return replace(state, assignments=state.assignments.insert(place, Assignments(epoch, (*values.items(),))))


@on(ev.RequestTaken)
def _taken(state: RunState, fact: ev.RequestTaken, event: Event) -> RunState:
    return put(state, amend(state.steps[fact.step_id], "control", request_id=fact.request))


@on(ev.RequestAnswered)
def _answered(state: RunState, fact: ev.RequestAnswered, event: Event) -> RunState:
    require((key := REPLY + fact.request) not in state.answers, "a request has one reply")
    return _put(state, key, Answer(state.seq, event.at, fact.refused))


def _put(state: RunState, key: str, answer: Answer) -> RunState:
    return replace(state, answers=state.answers.insert(key, answer), changed=push(key, state.changed))
