"""What the events about a run's state and its replies mean."""

from msgspec.structs import replace

from ledgerwork.core.events import answers as ev
from ledgerwork.core.events.model import Event, require
from ledgerwork.core.runs.evolve.changes import amend, on, put
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.state.answers import REPLY, STATE, Answer, Assignment
from ledgerwork.core.runs.state.containers import push


@on(ev.StateSet)
def _state_set(state: RunState, fact: ev.StateSet, event: Event) -> RunState:
    old = state.answers.get(key := STATE + fact.name)
    earlier = old.by_function if old else None
    by_function = Assignment(fact.by.visit, fact.number, event.payload) if fact.number else earlier
    return _put(state, key, Answer(state.seq, event.at, value=event.payload, by=fact.by, by_function=by_function))


@on(ev.RequestTaken)
def _taken(state: RunState, fact: ev.RequestTaken, event: Event) -> RunState:
    return put(state, amend(state.steps[fact.step_id], "control", request_id=fact.request))


@on(ev.RequestAnswered)
def _answered(state: RunState, fact: ev.RequestAnswered, event: Event) -> RunState:
    require((key := REPLY + fact.request) not in state.answers, "a request has one reply")
    return _put(state, key, Answer(state.seq, event.at, fact.refused))


def _put(state: RunState, key: str, answer: Answer) -> RunState:
    return replace(state, answers=state.answers.insert(key, answer), changed=push(key, state.changed))
