"""The rows behind `channel_facts`. Each fact is worked out from its own events, and never from another fact."""

from collections.abc import Iterable, Iterator
from typing import Any

from ledgerwork.core import payloads
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.nodes import shown
from ledgerwork.core.runs import status
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.channels import Inbound, Notice, Notices
from ledgerwork.store.schema.rows import ChannelRow

_CLOSING = {"pending": "closing", "delivered": "closed", "failed": "left_open"}


def rows(state: RunState, changed: Iterable[StepId | int | str]) -> Iterator[ChannelRow]:
    facts = list(_of_inbound(state, state.inbound)) if state.inbound else []
    if owed := state.notices:
        numbers = (int(key.path) for key in changed if isinstance(key, StepId) and key.role == "delivery")
        notices = (owed.notices[number] for number in numbers if number in owed.notices)
        # The closing of a card is shown on that card's row.
        own = {owed.notices[n.partner] if n.kind == "close" and n.partner else n: None for n in notices}
        facts += [_of_notice(state, owed, notice) for notice in own]
    for fact in facts:
        row = ChannelRow(run_id=state.id, **fact)
        row.detail = row.detail and row.detail.replace("\0", "\ufffd")
        yield row


def _of_inbound(state: RunState, inbound: Inbound) -> Iterator[dict[str, Any]]:
    received, handled, answer = inbound.received, inbound.handled, inbound.acknowledged
    about = (handled and handled.run) or received.run
    both = {"about": about, "channel": received.channel, "since": state.origin.created_at} | _place(received.about)
    yield both | {
        "fact": "acknowledgement",
        "state": "unknown" if answer is None else "acknowledged" if answer.heard else "late",
        "at": inbound.acknowledged_at or state.origin.created_at,
        "took_ms": answer and answer.took_ms,
        "repeats": inbound.repeats,
        "detail": f"{inbound.conflicts:,} of its repeats had other content." if inbound.conflicts else None,
    }
    decision = both | {"fact": "decision", "at": inbound.handled_at or state.origin.created_at}
    if handled:
        detail = inbound.detail and str(payloads.decode(inbound.detail))
        yield decision | {"state": handled.verdict, "actor": inbound.handled_by, "detail": detail}
    elif received.unhandled:
        yield decision | {"state": "unhandled", "detail": received.unhandled}
    else:
        (step,) = state.steps.values()
        yield decision | _progress(state, step) | {"state": "failed" if step.outcome == "failed" else "pending"}


def _of_notice(state: RunState, owed: Notices, notice: Notice) -> dict[str, Any]:
    audience, step = owed.audience, state.steps[notice.delivery]
    assert step.delivery.message
    sent = step.outcome == "succeeded"
    posted = posted_as(step.delivery.message.payload if notice.kind == "close" else step.output)
    row = _progress(state, step) | _place(notice.about)
    row |= {
        "fact": "card" if notice.kind in ("control", "approval", "close") else notice.kind,
        "number": int(step.id.path),
        "about": audience.root if notice.kind in ("reply", "close") else state.id,
        "channel": audience.channel,
        "since": step.delivery.emitted_at,
        "sent_at": step.since if sent and notice.kind != "close" else None,
        "conversation": audience.conversation,
        "thread": audience.thread or posted.get("thread") or posted.get("ts"),
        "ts": posted.get("ts"),
        "stages": len(notice.stages) + 1 if notice.kind == "progress" else 0,
        "repeats": notice.repeats,
    }
    if notice.kind == "close":
        row["state"] = _CLOSING[row["state"]]
    elif row["fact"] == "card" and notice.partner:
        close = _progress(state, state.steps[owed.notices[notice.partner].delivery])
        ending = payloads.decode(notice.ending or b"{}")
        row |= close | {"state": _CLOSING[close["state"]], "actor": ending.get("by")}
        row["detail"] = close["detail"] or ending.get("outcome")
    elif row["fact"] == "card" and sent:
        row["state"] = "open"
    return row


def posted_as(receipt: bytes | None) -> dict[str, str]:
    """A post's `ts` and `thread`, as far as its receipt has them. A person who resolves one may give any receipt."""
    fields = payloads.decode(receipt or b"{}")
    found = fields.items() if isinstance(fields, dict) else ()
    return {key: value for key, value in found if isinstance(value, str) and value.isprintable() and len(value) < 256}


def _progress(state: RunState, step: Step) -> dict[str, Any]:
    return {
        "state": status.delivery_state(step),
        "at": step.since,
        "detail": step.error and status.describe(step.error),
        "delivery_id": status.delivery_id(state.id, step.id),
    }


def _place(step_id: StepId | None) -> dict[str, Any]:
    return {"node": shown(step_id.node), "path": step_id.path, "visit": step_id.visit} if step_id else {}
