"""Routes that start and find runs."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from ledgerwork.core.durations import to_ms
from ledgerwork.core.times import read_since
from ledgerwork.interfaces.http.api.common import After, Ids, Limit, Names, Standings, Statuses, TheRun, Wait, polls
from ledgerwork.interfaces.http.api.router import PREFIX, AsCaller, Body, Routes, answer
from ledgerwork.interfaces.reads import read_run, run_page
from ledgerwork.projections.read.details import RunDetail, detail
from ledgerwork.projections.read.paging import Page
from ledgerwork.projections.read.rows import RunInfo

routes = Routes("runs")

MOST_RUNS = 10_000


class Start(Body):
    workflow: str
    input: Any = None
    id: str | None = None
    """Give one, and the request is safe to repeat."""
    work: str | None = None
    """The work item whose gate the run waits for, and to which it reports."""
    subject: str | None = None
    """Whom its values are about, so that they can be erased."""
    priority: int = 0
    """The steps of a run with a higher one start first."""


class StartMany(Body):
    workflow: str
    inputs: Annotated[list[Any], Field(max_length=MOST_RUNS)]
    ids: Annotated[list[str], Field(max_length=MOST_RUNS)] | None = None
    subject: str | Annotated[list[str | None], Field(max_length=MOST_RUNS)] | None = None
    """One for all, or one for each."""
    priority: int = 0


@dataclass(frozen=True)
class Started:
    ids: list[str]


@routes.post("/runs", "operator", 201, response_model=RunInfo)
def start_run(client: AsCaller, given: Start) -> Any:
    """Start a run. A known id with the same input gives that run again, and with another input is 409."""
    run = client.start(**dict(given))
    response = answer(run.info(), 201)
    response.headers["Location"] = f"{PREFIX}/runs/{quote(run.id, safe='')}"
    return response


@routes.post("/batches/start", "operator", 201)
def start_runs(client: AsCaller, given: StartMany) -> Started:
    """Start a run for each input: all of them, or none."""
    return Started([run.id for run in client.start_many(**dict(given))])


@routes.get("/runs", "viewer")
def list_runs(
    client: AsCaller,
    workflow: Names = None,
    status: Statuses = None,
    standing: Standings = None,
    failed_node: Names = None,
    parent_id: Ids = None,
    work_id: Ids = None,
    since: Annotated[
        str | None, Query(description="Only runs started at or after this time, or this recently.")
    ] = None,
    within: Annotated[str | None, Query(description="Only runs started this recently, such as `2h`.")] = None,
    after: After = None,
    limit: Limit = 100,
) -> Page[RunInfo]:
    """The runs that match every filter, newest first."""
    now = datetime.now(UTC)
    starts = [] if since is None else [read_since(since, "since", now)]
    if within is not None:
        starts.append(now - timedelta(milliseconds=to_ms(within, "within", needs_unit=True)))
    wanted = {"workflow": workflow, "status": status, "standing": standing, "failed_node": failed_node}
    return run_page(client, after, limit, max(starts, default=None), parent_id, work_id, **wanted)


@routes.get("/runs/{run_id:id}", "viewer")
async def show_run(request: Request, client: AsCaller, run: TheRun, wait: Wait = 0) -> RunDetail:
    """A run with its input, and its output or error. If the wait runs out, the run is given as it then is."""
    async for _ in polls(request, wait):
        if not wait or has_ended(await run_in_threadpool(run.info)):
            break
    return await run_in_threadpool(read_run, client, detail, run.id)


def has_ended(run: RunInfo) -> bool:
    return run.finished_at is not None or run.standing == "quarantined"
