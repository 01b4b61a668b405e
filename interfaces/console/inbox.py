"""The inbox, which the console opens on, and the page of one approval."""

from fastapi import Response

from ledgerwork.core.errors import NotFound
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.filters import choose
from ledgerwork.core.runs.incidents import IncidentKind, traits_of
from ledgerwork.interfaces.console import cards
from ledgerwork.interfaces.console.router import Visit, pages
from ledgerwork.projections.read import events
from ledgerwork.projections.read import inbox as incidents
from ledgerwork.projections.read.rows import SHORT, WHOLE
from ledgerwork.projections.read.runs import choose_ids
from ledgerwork.store.connections.session import Session

_PAGE_SIZE = 25


@pages.get("/", "status", by_workflow=True)
def inbox(visit: Visit) -> Response:
    after = visit.request.query_params.get("after")

    def read(session: Session) -> dict[str, object]:
        run_ids = choose_ids(session, "run", visit.wanted("run"), "run", check=visit.workflows is None)
        counts = incidents.by_kind(session, run_ids, visit.workflows)
        chosen = choose("kind", visit.wanted("kind"), [*map(str, IncidentKind), *counts])
        items = incidents.allowed(visit.workflows, with_reasons=visit.may("viewer"), kind=chosen, run_id=run_ids)
        found = items.page(session, after or None, _PAGE_SIZE)
        loader = visit.service.engine.loader(session)
        return {
            "cards": [cards.card(loader, item) for item in found.items] if visit.may("viewer") else [],
            "items": found.items,
            "next": found.next,
            "kinds": {name: (traits_of(name).title, count) for name, count in counts.items()},
            "chosen": chosen or (),
            "run_ids": run_ids or (),
        }

    return visit.page("inbox.html", **visit.read(read))


@pages.get("/runs/{id:id}/approval", "viewer", by_workflow=True)
def approval(visit: Visit) -> Response:
    run_id = visit.id
    step = StepId(visit.asked("node") or "approval", visit.asked("path") or "", visit.number("visit") or 1)

    def read(session: Session) -> dict[str, object]:
        request = cards.request(session, run_id, step, WHOLE)
        if request is None:
            raise NotFound(f"Run {run_id!r} has not asked for the approval {step.node!r}.")
        endings = (["approval.decided"], ["step.failed", "step.falling_back", "step.cancelled"])
        since = (events.last(session, run_id, types, step, SHORT) for types in endings)
        return {"request": request, "ending": next((e for e in since if e and e.seq > request.event.seq), None)}

    return visit.page("approval.html", run_id=run_id, **visit.read(read))
