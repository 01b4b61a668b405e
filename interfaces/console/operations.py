"""The pages about the installation as a whole: queues, workers, schedules and audits."""

from datetime import UTC, datetime

from fastapi import Response

from ledgerwork.core.graphs.policy import ENGINE
from ledgerwork.interfaces.console.router import Visit, pages
from ledgerwork.projections.read import audits
from ledgerwork.projections.read.rows import ScheduleInfo, SlotInfo

_SLOTS, _AUDITS = 50, 20


@pages.get("/schedules", "status", by_workflow=True)
def schedules(visit: Visit) -> Response:
    return _schedules_page(visit, visit.client.schedules(), None)


@pages.get("/schedules/{id:id}", "status", by_workflow=True)
def schedule(visit: Visit) -> Response:
    found = visit.client.schedule(visit.id)
    return _schedules_page(visit, [found.info()], found.slots(_SLOTS))


def _schedules_page(visit: Visit, found: list[ScheduleInfo], slots: list[SlotInfo] | None) -> Response:
    missed = {each.name: len(visit.client.schedule(each.name).missed()) for each in found}
    return visit.page("schedules.html", schedules=found, missed=missed, now=datetime.now(UTC), slots=slots)


@pages.post("/do/schedule", "operator", by_workflow=True)
def switch_schedule(visit: Visit) -> Response:
    found = visit.client.schedule(visit.field("name"))
    info = found.pause() if visit.choice("action", "pause", "resume") == "pause" else found.resume()
    return visit.done(f"The schedule {info.name} is {info.state}.")


@pages.get("/audit", "viewer")
def audit(visit: Visit) -> Response:
    return visit.page("audit.html", audits=visit.read(lambda session: audits.latest(session, _AUDITS)))


@pages.get("/queues", "status", by_workflow=True)
def queues(visit: Visit) -> Response:
    client = visit.client
    shared = [] if visit.workflows else client.queues()
    return visit.page(
        "queues.html",
        queues=sorted(shared, key=lambda queue: queue.name == ENGINE),
        workflows=client.versions().workflows,
        pauses={(pause.kind, pause.name): pause for pause in client.pauses()},
        engine=ENGINE,
    )


@pages.get("/workers", "status")
def workers(visit: Visit) -> Response:
    return visit.page("workers.html", workers=visit.client.workers(), versions=visit.client.versions(), engine=ENGINE)


@pages.post("/do/pause", "operator", by_workflow=True)
def pause(visit: Visit) -> Response:
    kind, name = visit.choice("kind", "queue", "workflow"), visit.field("name")
    changed = visit.client.pause(**{kind: name}, note=visit.note)
    return visit.done(f"The {kind} {name} {'is paused. Running steps finish' if changed else 'was paused already'}.")


@pages.post("/do/resume", "operator", by_workflow=True)
def resume(visit: Visit) -> Response:
    kind, name = visit.choice("kind", "queue", "workflow"), visit.field("name")
    changed = visit.client.resume(**{kind: name})
    return visit.done(f"The {kind} {name} {'is resumed' if changed else 'was not paused'}.")
