"""Queues and workflows, which can be paused, and the workers with the code that they have."""

from fastapi import Response

from ledgerwork.core.graphs.policy import ENGINE
from ledgerwork.interfaces.console.router import Visit, pages


@pages.get("/queues", "viewer")
def queues(visit: Visit) -> Response:
    client = visit.client
    return visit.page(
        "queues.html",
        queues=sorted(client.queues(), key=lambda queue: queue.name == ENGINE),
        workflows=client.versions().workflows,
        pauses={(pause.kind, pause.name): pause for pause in client.pauses()},
        engine=ENGINE,
    )


@pages.get("/workers", "viewer")
def workers(visit: Visit) -> Response:
    return visit.page("workers.html", workers=visit.client.workers(), versions=visit.client.versions(), engine=ENGINE)


@pages.post("/do/pause", "operator")
def pause(visit: Visit) -> Response:
    kind, name = visit.choice("kind", "queue", "workflow"), visit.field("name")
    changed = visit.client.pause(**{kind: name}, note=visit.note)
    return visit.done(f"The {kind} {name} {'is paused. Running steps finish' if changed else 'was paused already'}.")


@pages.post("/do/resume", "operator")
def resume(visit: Visit) -> Response:
    kind, name = visit.choice("kind", "queue", "workflow"), visit.field("name")
    changed = visit.client.resume(**{kind: name})
    return visit.done(f"The {kind} {name} {'is resumed' if changed else 'was not paused'}.")
