"""Setting a run's state, and replying to a request. Only an open attempt can do either."""

from collections.abc import Collection, Iterator

from ledgerwork.core.events.answers import RequestAnswered, StateSet
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.state.answers import REPLY, STATE


def set_state(d: Decision, request: commands.SetState) -> None:
    attempt, old = d.state.attempts[request.attempt], d.state.answers.get(STATE + request.name)
    is_repeat = old and not request.number and (old.value, old.by) == (request.payload, attempt.step_id)
    if attempt.outcome is None and not is_repeat:
        d.record(StateSet(request.name, attempt.step_id, request.number), request.payload)


def reply(d: Decision, request: commands.Reply) -> None:
    """The first reply stands, since its requester may have acted on it."""
    if REPLY + request.request not in d.state.answers:
        d.record(RequestAnswered(request.request, request.refused), request.payload)


def inherited(state: RunState, kept: Collection[tuple[str, str]]) -> Iterator[tuple[StateSet, bytes | None]]:
    """The values that a fork would not set again: those from the nodes that it keeps, and from earlier visits."""
    for key, answer in sorted(state.answers.items(), key=lambda pair: pair[1].seq):
        if by := answer.by:
            is_past = answer.seq < state.calls.began_seq
            around = [by[:2], (state.graph.outermost(by.node), "")] if by.role == "step" else []
            if is_past or any(place in kept for place in around):
                yield StateSet(key.removeprefix(STATE), by), answer.value
