"""What comes in from outside. Each request has a run of its own, whose id is its deduplication key.

The run has no steps. Acting on the request is its one delivery, so leases, retries and the inbox apply as they are.
"""

from shlex import quote

from ledgerwork.core import payloads
from ledgerwork.core.events import channels as ev
from ledgerwork.core.events.erasure import SubjectNamed
from ledgerwork.core.events.runs import MessageEmitted
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.effects import resolutions
from ledgerwork.core.runs.notices import INBOUND
from ledgerwork.core.runs.notifications import notices
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.status import Incident


def receive(d: Decision, request: commands.Receive) -> None:
    """Answers "new", "repeat", or "conflict" for a repeat with other content."""
    if inbound := d.state.inbound:
        differs = not payloads.same(inbound.body or payloads.NULL, request.body)
        d.record(ev.ReceivedAgain(differs), request.body if differs else None)
        d.answer = "conflict" if differs else "repeat"
        return
    d.record(request.received, request.body)
    if not request.received.unhandled:
        d.record(MessageEmitted("channel.inbound", (request.taker,)))
    d.answer = "new"


def acknowledge(d: Decision, request: commands.Acknowledge) -> None:
    """The first answer that was heard is the one that counts."""
    assert d.state.inbound
    earlier = d.state.inbound.acknowledged
    if earlier is None or (request.heard and not earlier.heard):
        d.record(ev.Acknowledged(request.took_ms, request.heard))


def handle(d: Decision, request: commands.Handle) -> None:
    detail = payloads.dump(request.detail) if request.detail else None
    d.record(ev.Handled(request.verdict, request.run), detail)
    if request.subject:  # so that erasing the subject reaches what came in about it
        d.record(SubjectNamed(), request.subject)
    if request.reply_to:
        d.record(ev.Followed(request.reply_to))
        notices.post(d, "reply", payloads.dump({"text": request.detail, "card": request.card}))


def dismiss(d: Decision, request: commands.Resolve) -> None:
    """`resolve` takes something unhandled out of the inbox. For a reply, it does what it does for any delivery."""
    if request.node == INBOUND.node and trouble(d.state):
        d.record(ev.Handled("dismissed"), request.note)
    else:
        resolutions.resolve(d, request)


def trouble(state: RunState) -> Incident | None:
    inbound = state.inbound
    if not (inbound and inbound.received.unhandled) or inbound.handled:
        return None
    received = inbound.received
    advice = f"To dismiss it, run `ledgerwork resolve {quote(state.id)} {INBOUND.node} --not-done`."
    return Incident("unhandled", f"{received.channel} sent {received.unhandled}, which nothing here handles. {advice}")
