"""The installation as a whole: its schedules, and the audits on record."""

from datetime import UTC, datetime

from fastapi import Response

from ledgerwork.api.steps import check_choice
from ledgerwork.ops.console.routing import Visit, pages
from ledgerwork.projections import audits

_SLOTS, _AUDITS = 50, 20


@pages.get("/schedules", "viewer")
def schedules(visit: Visit) -> Response:
    return visit.page("schedules.html", schedules=visit.client.schedules(), now=datetime.now(UTC), slots=None)


@pages.get("/schedules/{id:id}", "viewer")
def schedule(visit: Visit) -> Response:
    found = visit.client.schedule(visit.id)
    return visit.page("schedules.html", schedules=[found.info()], now=datetime.now(UTC), slots=found.slots(_SLOTS))


@pages.post("/do/schedule", "operator")
def steer_schedule(visit: Visit) -> Response:
    found = visit.client.schedule(visit.field("name"))
    info = found.pause() if _action(visit) == "pause" else found.resume()
    return visit.done(f"The schedule {info.name} is {info.state}.")


def _action(visit: Visit) -> str:
    check_choice("action", visit.field("action"), ("pause", "resume"))
    return visit.field("action")


@pages.get("/audit", "viewer")
def audit(visit: Visit) -> Response:
    return visit.page("audit.html", audits=visit.read(lambda session: audits.latest(session, _AUDITS)))
