"""What the events about an agent's session mean."""

from msgspec.structs import replace

from ledgerwork.core.events import agent_sessions as ev
from ledgerwork.core.events.model import Event, ImpossibleEvent, require
from ledgerwork.core.runs.evolve.changes import on, put, put_attempt
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.state.step import AgentSession


@on(ev.SessionOpened)
def _opened(state: RunState, fact: ev.SessionOpened, event: Event) -> RunState:
    step, attempt = state.steps[fact.step_id], state.attempts[fact.attempt]
    require(step.attempt == attempt.seq and not attempt.session, "only an open attempt gets a session, and only one")
    state = put(state, replace(step, sessions=(*step.sessions, attempt.seq)))
    return put_attempt(state, replace(attempt, session=AgentSession(fact)))


@on(ev.SessionStarted)
def _started(state: RunState, fact: ev.SessionStarted, event: Event) -> RunState:
    attempt = state.attempts[fact.attempt]
    if not attempt.session or attempt.session.id:
        raise ImpossibleEvent("a session has one id")
    return put_attempt(state, replace(attempt, session=replace(attempt.session, id=fact.session_id)))


@on(ev.SessionSpent)
def _spent(state: RunState, fact: ev.SessionSpent, event: Event) -> RunState:
    attempt = state.attempts[fact.attempt]
    if not attempt.session or attempt.session.ended or fact.cost <= attempt.session.cost:
        raise ImpossibleEvent("a session's cost only grows, and only while it runs")
    return put_attempt(state, replace(attempt, session=replace(attempt.session, spent=fact)))


@on(ev.SessionEnded)
def _ended(state: RunState, fact: ev.SessionEnded, event: Event) -> RunState:
    attempt = state.attempts[fact.attempt]
    if not attempt.session or attempt.session.ended:
        raise ImpossibleEvent("a session ends once")
    return put_attempt(state, replace(attempt, session=replace(attempt.session, ended=fact, report=event.payload)))
