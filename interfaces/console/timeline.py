"""A run's timeline, in the order of the log. Attempts, effects, decisions and deliveries get separate rows, since none
of them is evidence for another.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from ledgerwork.core import payloads
from ledgerwork.core.names import shorten
from ledgerwork.core.progress import cost_text, stage_text
from ledgerwork.core.runs.state import RunState
from ledgerwork.interfaces.console import calls
from ledgerwork.interfaces.console.labels import label
from ledgerwork.projections.read.events import Entry
from ledgerwork.projections.read.rows import Attempt

# By event type: the row's kind, its state, and a format string over the event's fields.
_FACTS = {
    "run.started": ("run", "started", "by {actor}"),
    "run.debounced": ("run", "put off", "with a new input, by {actor}"),
    "run.retried": ("run", "retried", "by {actor}"),
    "run.forked": ("run", "forked", "from {node} as {fork}, by {actor}"),
    "run.gap_opened": ("run", "resumed", "after events were lost, by {actor}"),
    "run.gap_closed": ("run", "accounted for", "{payload}"),
    "approval.decision_missing": ("decision", "missing", "from the log"),
    "run.cancel_requested": ("run", "asked to stop", "by {actor}"),
    "run.work_cancelled": ("run", "called off", "since its work is {state}"),
    "run.compensating": ("run", "compensating", ""),
    "run.blocked": ("run", "blocked", ""),
    "run.succeeded": ("run", "succeeded", ""),
    "run.failed": ("run", "failed", ""),
    "run.cancelled": ("run", "cancelled", ""),
    "run.progress": ("progress", "", "{payload}"),
    "run.progress_repeated": ("progress", "repeated", "{payload}"),
    "payloads.erased": ("run", "erased", "by {actor}"),
    "attempt.started": ("attempt", "", ""),
    "attempt.reported_late": ("attempt", "reported late", "that it {outcome}"),
    "effect.confirmed": ("effect", "confirmed", "{source}"),
    "effect.unknown": ("effect", "unknown", "whether it happened"),
    "effect.not_done": ("effect", "not_done", "{source}"),
    "effect.disputed": ("effect", "disputed", "by a late report"),
    "effect.resolved": ("decision", "resolved", "by {actor} {payload}"),
    "effect.kept": ("effect", "kept", "{source}"),
    "effect.compensated": ("effect", "compensated", "{source}"),
    "effect.compensation_failed": ("effect", "compensation_failed", ""),
    "effect.inherited": ("effect", "inherited", "from the run that this is a fork of"),
    "effect.corrected": ("effect", "corrected", "by {actor}"),
    "effect.extra_found": ("effect", "extra", "{source} {payload}"),
    "effect.extra_settled": ("effect", "extra", "answered by {actor}"),
    "effect.set_aside": ("effect", "extra", "in place of the one on record"),
    "effect.undo_tried": ("effect", "unknown", "still, after a compensation without a receipt"),
    "conflict.found": ("conflict", "blocked", "{payload}"),
    "conflict.ruled": ("decision", "ruled", "{ruling}, by {actor} {payload}"),
    "step.messages_missing": ("message", "missing", ""),
    "step.messages_dismissed": ("decision", "dismissed", "the missing messages, by {actor} {payload}"),
    "approval.requested": ("decision", "requested", "of the role {needs_role}"),
    "approval.decided": ("decision", "", "by {actor} {payload}"),
    "approval.refused": ("decision", "refused", "from {actor}. {reason}"),
    "wait.began": ("wait", "began", ""),
    "signal.received": ("signal", "received", "from {actor}"),
    "signal.returned": ("signal", "returned", "the signal {name}, which is kept for a later wait"),
    "signal.unfit": ("signal", "refused", "by a wait that asks for another type"),
    "request.answered": ("signal", "answered", "{payload}"),
    "state.set": ("state", "set", "to {payload}"),
    "inner.recorded": ("call", "succeeded", ""),
    "inner.failed": ("call", "failed", ""),
    "inner.awaited": ("call", "asked", ""),
    "step.called_off": ("step", "called off", "since nothing waits for its result"),
    "function.continued": ("run", "continued as new", ""),
    "child.attempted": ("child", "attempted a step", ""),
    "message.emitted": ("message", "emitted", ""),
    "child.called": ("child", "called", ""),
    "edge.taken": ("edge", "sent the work", "to {to}"),
    "edge.revisit_requested": ("edge", "sent back", "to {to} by {actor}"),
    "edge.breaker_tripped": ("edge", "blocked", "to {to}: {breaker} is {limit}"),
    "edge.escalated": ("edge", "escalated", "to the parent run"),
    "session.started": ("session", "opened", "{session_id}"),
    "session.spent": ("session", "spent", ""),
    "session.ended": ("session", "", ""),
}
TYPES = tuple(_FACTS)
_SOURCES = {
    "attempt": "by the step",
    "reconciler": "by the reconciler",
    "late_report": "by a late report",
    "person": "by {actor}",
    "shared": "shared with another run",
    "fork": "for the fork",
}
_KINDS = {"reconcile": "reconcile", "compensate": "undo"}
_NARROWEST = 1.5  # percent


@dataclass
class Fact:
    seq: int
    at: datetime
    kind: str
    subject: str
    state: str
    text: str
    number: int | None = None  # of an attempt
    child: str | None = None
    error: str | None = None
    until: datetime | None = None  # an attempt lasts, and the rest are instants
    left: float = 0  # percent of the time that is shown
    width: float = 0


def facts(entries: list[Entry], attempts: Mapping[int, Attempt], past: RunState | None) -> list[Fact]:
    """With `past`, an attempt that was open then is shown as open."""
    awaited = {subject(entry) for entry in entries if entry.type == "inner.awaited"}
    outdated = _outdated_costs(entries)
    shown = (entry for entry in entries if not (_is_echo(entry, awaited) or entry.seq in outdated))
    found = [_fact(entry, attempts.get(entry.seq), past) for entry in shown]
    if found:
        start = found[0].at
        whole = max(((fact.until or fact.at) - start).total_seconds() for fact in found) or 1
        for fact in found:
            fact.width = max(100 * (fact.until - fact.at).total_seconds() / whole, _NARROWEST) if fact.until else 0
            fact.left = min(100 * (fact.at - start).total_seconds() / whole, 100 - fact.width)
    return found


def _outdated_costs(entries: list[Entry]) -> set[int]:
    """A session gives its total again and again. Only the last is shown, and its ending has the last of all."""
    totals = [entry for entry in entries if entry.type in ("session.spent", "session.ended")]
    last = {str(entry.data.get("attempt")): entry.seq for entry in totals}
    return {entry.seq for entry in totals if entry.type == "session.spent"} - {*last.values()}


def _is_echo(entry: Entry, awaited: set[str]) -> bool:
    """A delivery that its own attempt confirms needs no second row, and nor does the wait of a function's call."""
    if entry.type == "wait.began":
        return subject(entry) in awaited
    data = entry.data
    return (entry.type, data.get("role"), data.get("source")) == ("effect.confirmed", "delivery", "attempt")


def subject(entry: Entry) -> str:
    data = entry.data
    if not data.get("node"):
        return str(data.get("topic") or data.get("name") or "")
    if data.get("role") in ("delivery", "signal"):  # their path is a counter, not a place in the graph
        return str(data["node"])
    visit = data.get("visit")
    return label(str(data["node"]), str(data.get("path", "")), visit if isinstance(visit, int) else 1)


def _fact(entry: Entry, attempt: Attempt | None, past: RunState | None) -> Fact:
    data = entry.data
    kind, state, sentence = _FACTS[entry.type]
    fields = defaultdict(str, data, actor=entry.actor, payload=entry.payload.text[:200] if entry.payload else "")
    text = sentence.replace("{source}", _SOURCES.get(str(data.get("source")), "")).format_map(fields)
    fact = Fact(entry.seq, entry.at, kind, subject(entry), state, text)
    if entry.type == "approval.decided":
        fact.state = "approved" if data.get("approved") else "rejected"
    elif kind == "progress" and entry.payload and not entry.payload.cut:
        fact.text = _stage(entry.payload.text) or text
    elif entry.type == "inner.awaited":
        fact.text = f"for {calls.awaited(entry)}"
    elif entry.type in ("child.called", "child.attempted"):
        fact.child = str(data.get("child"))
    elif entry.type == "edge.taken" and data.get("reason"):
        fact.text += f", for {data['reason']}"
    elif entry.type == "session.spent":
        fact.text = f"{cost_text(cost)} so far" if isinstance(cost := data.get("cost"), int) else ""
    elif entry.type == "session.ended":
        fact.text = f"cost {cost_text(cost)}" if isinstance(cost := data.get("cost"), int) else ""
        fact.state = str(data.get("ending"))
    elif entry.type == "attempt.started":
        role = data.get("role")
        fact.kind = str(role) if role in ("hook", "validation") else _KINDS.get(str(data.get("kind")), kind)
        fact.text, fact.number = f"on {entry.actor}", data.get("number")
        if attempt:
            was_open = past and entry.seq in past.attempts and not past.attempts[entry.seq].outcome
            fact.until, fact.state = attempt.ended_at or datetime.now(UTC), "running"
            if attempt.outcome and not was_open:
                fact.state, fact.error = attempt.outcome, attempt.error
    if data.get("role") == "delivery":
        fact.kind, fact.state = "delivery", "delivered" if fact.state == "succeeded" else fact.state
    return fact


def _stage(payload: str) -> str | None:
    match payloads.decode(payload):
        case {"stage": str(stage), "fact": detail}:
            return shorten(stage_text(stage, detail), 200)
    return None
