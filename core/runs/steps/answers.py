"""Setting a run's state, and replying to a request. Only an open attempt can do either."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence

from ledgerwork.core import payloads
from ledgerwork.core.events.answers import RequestAnswered, StateSet
from ledgerwork.core.events.forks import StepInherited
from ledgerwork.core.events.model import Fact
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.answers import REPLY, STATE, Answer, place_of

Recorded = tuple[Fact, bytes | None]


def set_state(d: Decision, request: commands.SetState) -> None:
    state, attempt = d.state, d.state.attempts[request.attempt]
    by, old = request.by or attempt.step_id, state.answers.get(STATE + request.name)
    if attempt.outcome is None and not (old and _adds_nothing(state, old, request, by)):
        d.record(StateSet(request.name, by), request.payload)


def _adds_nothing(state: RunState, old: Answer, request: commands.SetState, by: StepId) -> bool:
    """A function's replay sets its values again. None of those may replace what a step has set since that line ran."""
    if request.after is None:
        return (old.value, old.by, old.epoch) == (request.payload, by, state.epoch)
    if old.value == request.payload:
        return True
    if old.by is None or old.by.node == by.node or old.seq < request.after:
        return False
    return old.epoch == state.epoch or ((step := state.steps.get(old.by)) is not None and step.outcome is None)


def reply(d: Decision, request: commands.Reply) -> None:
    """The first reply stands, since its requester may have acted on it."""
    if REPLY + request.request not in d.state.answers:
        d.record(RequestAnswered(request.request, request.refused), request.payload)


def drop_requests(d: Decision) -> None:
    """The function continues as new, so it can no longer answer the requests that it has taken."""
    for step_id in d.state.calls_since(d.state.calls.first):
        if (control := d.state.steps[step_id].control).request_id and not control.returned:
            reply(d, commands.Reply(control.request_id, payloads.NULL, refused=True))


def set_by(state: RunState, steps: Iterable[Step]) -> dict[str, Answer]:
    """The last values that these steps have set, in the epochs in which they ran."""
    found = ((step, state.assignments.get(place_of(step.id))) for step in steps)
    values = (each for step, assigned in found if assigned and assigned.epoch == step.epoch for each in assigned.values)
    return dict(sorted(values, key=lambda each: each[1].seq))


def carried_over(state: RunState) -> dict[str, bytes]:
    """The values with which a function's visit began, as far as they may have been replaced since."""
    assigned = state.assignments.get(StepId(state.graph.name)) if state.graph.is_function else None
    return {name: answer.value for name, answer in (assigned.values if assigned else ()) if answer.value}


def with_inherited(state: RunState, facts: Sequence[Recorded]) -> Iterator[Recorded]:
    """A fork's first events, with each value ahead of the results that came after it, which a replay needs to know."""
    steps = {fact.step_id: fact for fact, _ in facts if isinstance(fact, StepInherited)}
    kept = {step_id[:2] for step_id, fact in steps.items() if fact.outcome in ("succeeded", "failed")}
    values = deque(_inherited(state, kept))
    for fact, payload in facts:
        if isinstance(fact, StepInherited) and fact.visit > 0 and steps[fact.step_id] is fact:  # its last result
            step = state.latest(fact.node, fact.path)
            while step and values and values[0][0] < step.ended_seq:
                yield values.popleft()[1:]
        yield fact, payload
    yield from (each[1:] for each in values)


def _inherited(state: RunState, kept: Collection[tuple[str, str]]) -> list[tuple[int, StateSet, bytes | None]]:
    """The values that a fork would not set again: those of a function's earlier visits, and of the steps it keeps."""
    began = state.calls.began_seq
    earlier = {
        key.removeprefix(STATE): each.value for key, each in state.answers.items() if each.by and each.seq < began
    }
    function = StepId(state.graph.name)
    found = [(0, StateSet(name, function), value) for name, value in sorted((earlier | carried_over(state)).items())]
    for place, assigned in state.assignments.items():
        step = state.steps.get(state.current(place.node, place.path))
        is_kept = place[:2] in kept or (state.graph.outermost(place.node), "") in kept
        if is_kept and not (step and step.is_call and step.epoch != assigned.epoch):
            for name, answer in assigned.values:
                found.append((answer.seq, StateSet(name, place, answer.epoch - state.epoch - 1), answer.value))
    return sorted(found, key=lambda each: (each[0], each[1].by))
