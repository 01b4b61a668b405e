"""The installation as a whole: its schedules, and the audits on record."""

from datetime import UTC, datetime

from fastapi import Response

from ledgerwork.interfaces.console.router import Visit, pages
from ledgerwork.projections.read import audits
from ledgerwork.projections.read.rows import ScheduleInfo, SlotInfo

_SLOTS, _AUDITS = 50, 20


@pages.get("/schedules", "viewer")
def schedules(visit: Visit) -> Response:
    return _schedules_page(visit, visit.client.schedules(), None)


@pages.get("/schedules/{id:id}", "viewer")
def schedule(visit: Visit) -> Response:
    found = visit.client.schedule(visit.id)
    return _schedules_page(visit, [found.info()], found.slots(_SLOTS))


def _schedules_page(visit: Visit, found: list[ScheduleInfo], slots: list[SlotInfo] | None) -> Response:
    missed = {each.name: len(visit.client.schedule(each.name).missed()) for each in found}
    return visit.page("schedules.html", schedules=found, missed=missed, now=datetime.now(UTC), slots=slots)


@pages.post("/do/schedule", "operator")
def switch_schedule(visit: Visit) -> Response:
    found = visit.client.schedule(visit.field("name"))
    info = found.pause() if visit.choice("action", "pause", "resume") == "pause" else found.resume()
    return visit.done(f"The schedule {info.name} is {info.state}.")


@pages.get("/audit", "viewer")
def audit(visit: Visit) -> Response:
    return visit.page("audit.html", audits=visit.read(lambda session: audits.latest(session, _AUDITS)))
