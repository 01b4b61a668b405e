"""What the events about channels mean."""

from typing import Any

from msgspec.structs import replace

from ledgerwork.core.events import channels as ev
from ledgerwork.core.events.model import Event, ImpossibleEvent, require
from ledgerwork.core.runs.evolve.changes import on, put
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.state.channels import WHOLE_RUN, Inbound, Notice, Notices


@on(ev.Followed)
def _followed(state: RunState, fact: ev.Followed, event: Event) -> RunState:
    require(state.notices is None, "a run has one audience")
    return replace(state, notices=Notices(fact.audience))


@on(ev.Noticed)
def _noticed(state: RunState, fact: ev.Noticed, event: Event) -> RunState:
    known, number = _notices_of(state), int(fact.path)
    notice = Notice(fact.kind, fact.step_id, fact.about, partner=fact.card)
    if fact.kind == "close":
        if fact.card:
            state = _keep(state, replace(known.notices[fact.card], partner=number))
        return _keep(state, notice)
    changes: dict[str, Any] = {"last_post": number}
    if fact.kind in ("control", "approval"):
        changes["live"] = known.live.insert(fact.about or WHOLE_RUN, number)
    if fact.kind == "control":
        changes["control"] = known.control or number
    if fact.kind == "progress":
        changes["last_progress"] = number
    return _keep(state, notice, **changes)


@on(ev.StageJoined)
def _stage_joined(state: RunState, fact: ev.StageJoined, event: Event) -> RunState:
    notice = _notices_of(state).notices[int(fact.path)]
    require(not state.steps[fact.step_id].runs, "a message does not change once it has been tried")
    return _keep(state, replace(notice, stages=(*notice.stages, event.payload)))


@on(ev.StageRepeated)
def _stage_repeated(state: RunState, fact: ev.StageRepeated, event: Event) -> RunState:
    known = _notices_of(state)
    notice = known.notices[int(fact.path)]
    return _keep(state, replace(notice, repeats=notice.repeats + 1), repeats=known.repeats + 1)


@on(ev.CardEnded)
def _card_ended(state: RunState, fact: ev.CardEnded, event: Event) -> RunState:
    known = _notices_of(state)
    card = replace(known.notices[int(fact.path)], ended=True, ending=event.payload)
    return _keep(state, card, live=known.live.discard(card.about or WHOLE_RUN))


def _notices_of(state: RunState) -> Notices:
    return require(state.notices, "only a run with an audience has notices")


def _keep(state: RunState, notice: Notice, **changes: Any) -> RunState:
    """Store the notice, and mark its delivery as changed so that the delivery's row is written."""
    known = _notices_of(state)
    notices = known.notices.insert(int(notice.delivery.path), notice)
    return put(replace(state, notices=replace(known, notices=notices, **changes)), state.steps[notice.delivery])


@on(ev.Received)
def _received(state: RunState, fact: ev.Received, event: Event) -> RunState:
    require(state.inbound is None, "a deduplication key is taken once")
    return replace(state, inbound=Inbound(fact, event.payload))


@on(ev.ReceivedAgain)
def _received_again(state: RunState, fact: ev.ReceivedAgain, event: Event) -> RunState:
    inbound = require(state.inbound, "a request is received before it is repeated")
    counted = replace(inbound, repeats=inbound.repeats + 1, conflicts=inbound.conflicts + fact.differs)
    return replace(state, inbound=counted)


@on(ev.Acknowledged)
def _acknowledged(state: RunState, fact: ev.Acknowledged, event: Event) -> RunState:
    inbound = require(state.inbound, "a request is received before it is acknowledged")
    return replace(state, inbound=replace(inbound, acknowledged=fact, acknowledged_at=event.at))


@on(ev.Handled)
def _handled(state: RunState, fact: ev.Handled, event: Event) -> RunState:
    if not state.inbound or state.inbound.handled:
        raise ImpossibleEvent("an inbound request is handled once")
    done = replace(state.inbound, handled=fact, handled_at=event.at, handled_by=event.actor, detail=event.payload)
    return replace(state, inbound=done)
