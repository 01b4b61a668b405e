"""Handles the buttons that act on a run. Each acts as the visitor, and leaves a notice of the result."""

from fastapi import Response

from ledgerwork.api.client import internal
from ledgerwork.api.client.runs import Run
from ledgerwork.api.context import NOT_DONE, Ruling
from ledgerwork.core.errors import InvalidValue, Refused
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.json_input import parse_json
from ledgerwork.core.names import check_name
from ledgerwork.core.runs.effects.idempotency import derive
from ledgerwork.core.runs.incidents import traits_of
from ledgerwork.interfaces.console.labels import label
from ledgerwork.interfaces.console.router import Visit, pages
from ledgerwork.projections.read import events, inbox

_SIGNALLED = {
    "delivered": "The run took the signal.",
    "kept": "The signal is kept until the run waits for it.",
    "duplicate": "That signal had been sent already.",
    "late": "The signal came too late for the run. It is in the inbox.",
}
_RULED = {
    "keep": "goes on with what stands",
    "redo": "is to be undone, and done anew",
    "accept": "takes the new path, and what stands stays",
}


def _run(visit: Visit) -> Run:
    """The form's run. A form from an inbox item is refused unless that same item is still open."""
    run = visit.client.run(visit.field("run"))
    if since := visit.field("since"):
        node = visit.field("step") and check_name(visit.field("step"), "A node")
        kind = check_name(visit.field("kind"), "An item's kind")
        if not visit.read(lambda session: inbox.is_open(session, run.id, node, kind, since)):
            raise Refused("This has been settled, or has changed, since the page was shown. Nothing was done.")
    return run


def _chosen(visit: Visit, name: str, yes: str, no: str) -> bool:
    if (choice := visit.field(name)) not in (yes, no):
        raise InvalidValue(f"The {name} must be {yes!r} or {no!r}.")
    return choice == yes


def _json(visit: Visit, name: str) -> object:
    advice = """ Write it as JSON, such as {"id": "ch_1"}, "some text" or null."""
    return parse_json(visit.field(name), f"The {name}", advice)


def _receipt(visit: Visit, run: Run) -> object:
    """The typed receipt, or the stored value of an event, since the page shows that with secrets masked."""
    seq = visit.number("event")
    return _json(visit, "receipt") if seq is None else visit.read(lambda session: events.value(session, run.id, seq))


@pages.post("/do/resolve", "operator", by_workflow=True)
def resolve(visit: Visit) -> Response:
    run, node, stands = _run(visit), visit.field("node"), _chosen(visit, "outcome", "done", "not_done")
    receipt = _receipt(visit, run) if stands else NOT_DONE
    corrects = not visit.field("since") or visit.field("kind") == "wrong_receipt"
    internal.resolve(run, node, receipt, visit.note, corrects=corrects)
    if traits_of(visit.field("kind")).only_dismissed:
        return visit.done("On record: it has been dealt with.")
    node = node.removesuffix(" (visit 1)")
    return visit.done(f"On record: the effect of {node} in {run.id} {'stands' if stands else 'does not stand'}.")


@pages.post("/do/rule", "operator", by_workflow=True)
def rule(visit: Visit) -> Response:
    run, node, ruling = _run(visit), visit.field("node"), visit.choice("ruling", *_RULED)
    run.resolve(node, Ruling(ruling), note=visit.note)
    if traits_of(visit.field("kind")).only_dismissed:
        return visit.done("On record: it has been dealt with.")
    return visit.done(f"On record: {node.removesuffix(' (visit 1)')} in {run.id} {_RULED[ruling]}.")


@pages.post("/do/decide", "operator", by_workflow=True)
def decide(visit: Visit) -> Response:
    run, approved = _run(visit), _chosen(visit, "decision", "approve", "reject")
    digest = check_name(visit.field("digest"), "The digest of the parameters")
    node, path, number = visit.field("node"), visit.field("path"), visit.number("visit") or 1
    internal.decide(run, StepId(node, path, number), approved, digest, visit.note)
    return visit.done(f"{'Approved' if approved else 'Rejected'}: {label(node, path)} of {run.id}.")


@pages.post("/do/retry", "operator", by_workflow=True)
def retry(visit: Visit) -> Response:
    run = _run(visit)
    run.retry(visit.field("again") or visit.field("node") or None)  # beside `resolve`, `node` names one effect
    return visit.done(f"{run.id} is being tried again.")


@pages.post("/do/cancel", "operator", by_workflow=True)
def cancel(visit: Visit) -> Response:
    run = _run(visit)
    result = run.cancel(compensate=_chosen(visit, "effects", "undo", "keep"))
    if not result:
        raise Refused(f"It is too late to cancel {run.id!r}: its status is {result.status}.")
    kept = f" These effects stay: {', '.join(result.kept)}." if result.kept else ""
    return visit.done(f"{run.id} is {'cancelled' if result.status == 'cancelled' else 'being cancelled'}.{kept}")


@pages.post("/do/signal", "operator", by_workflow=True)
def signal(visit: Visit) -> Response:
    payload = _json(visit, "payload") if visit.field("payload").strip() else None
    return visit.done(_SIGNALLED[_run(visit).signal(visit.field("name"), payload, visit.field("key") or None)])


@pages.post("/do/fork", "operator", by_workflow=True)
def fork(visit: Visit) -> Response:
    """The fork's id is derived from the form, so a second click finds the same fork."""
    run, node, repeat = _run(visit), visit.field("node").strip(), bool(visit.field("repeat"))
    new = run.fork(node, repeat=repeat, id=f"fork-{derive(run.id, visit.field('shown'), node, repeat)[:16]}")
    return visit.done(f"This is a new run, forked from {run.id}.", visit.link(new.id))


@pages.post("/do/redeliver", "operator", by_workflow=True)
def redeliver(visit: Visit) -> Response:
    _run(visit)
    visit.client.redeliver(visit.field("delivery"))
    return visit.done(f"{visit.field('delivery')} is being sent again, under the same key.")


@pages.post("/do/acknowledge", "admin")
def acknowledge(visit: Visit) -> Response:
    stream = visit.client.acknowledge(visit.field("stream"), visit.note or "")
    return visit.done(f"On record: the quarantine of {stream} is dealt with. It stays quarantined.")
