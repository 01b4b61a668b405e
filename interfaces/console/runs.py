"""The list of runs, finding one by its id, and retrying many."""

from datetime import UTC, datetime

from fastapi import Response
from fastapi.responses import RedirectResponse

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.times import read_since
from ledgerwork.interfaces.console.labels import count
from ledgerwork.interfaces.console.router import Visit, pages
from ledgerwork.interfaces.reads import run_page, workflow_names
from ledgerwork.projections.read.paging import Page
from ledgerwork.projections.read.rows import STATUSES, RunInfo
from ledgerwork.projections.read.runs import ids_from

_PAGE_SIZE = 50
_MOST_RETRIED = 1000
_PERIODS = {"1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days"}


def _matching(visit: Visit, limit: int) -> Page[RunInfo]:
    wanted = {name: visit.wanted(name) for name in ("workflow", "status", "standing", "failed_node")}
    period = visit.asked("since")
    since = read_since(period, "since", datetime.now(UTC)) if period else None
    return run_page(
        visit.client, visit.request.query_params.get("after") or None, limit, since, None, None, None, None, **wanted
    )


@pages.get("/runs", "status", by_workflow=True)
def runs(visit: Visit) -> Response:
    choices = {"statuses": STATUSES, "periods": _PERIODS, "workflows": workflow_names(visit.client)}
    return visit.page("runs.html", found=_matching(visit, _PAGE_SIZE), **choices)


@pages.get("/find", "status", by_workflow=True)
def find(visit: Visit) -> Response:
    text = (visit.asked("q") or "").strip()
    found = visit.read(lambda session: ids_from(session, text, _PAGE_SIZE, visit.workflows)) if text else []
    found = [each for each in found if each[0] == "runs" or visit.may("viewer")]
    exact = [each for each in found if each[1] == text] or found
    if len(exact) == 1:
        return RedirectResponse(visit.link(exact[0][1], exact[0][0]), 303)
    return visit.page("found.html", text=text, found=found)


@pages.post("/retry", "operator", by_workflow=True)
def preview(visit: Visit) -> Response:
    """It changes nothing: it lists what a retry would do to the chosen runs, or to all that match the filters."""
    more = None
    if visit.field("which") == "matching":
        found = _matching(visit, _MOST_RETRIED)
        ids, more = [run.id for run in found.items], found.next
    else:
        ids = _ids(visit)
    return visit.page("retry.html", results=visit.client.retry_many(ids, dry_run=True), more=more, done=False)


@pages.post("/do/retry-many", "operator", by_workflow=True)
def retry_many(visit: Visit) -> Response:
    results = visit.client.retry_many(_ids(visit))
    if all(result.retried for result in results):
        return visit.done(f"Retried {count(len(results), 'run')}.")
    return visit.page("retry.html", results=results, more=None, done=True)


def _ids(visit: Visit) -> list[str]:
    ids = [str(each) for each in visit.form.getlist("run")]
    if not 1 <= len(ids) <= _MOST_RETRIED:
        raise InvalidValue(f"Tick between 1 and {_MOST_RETRIED:,} runs to retry.")
    return ids
