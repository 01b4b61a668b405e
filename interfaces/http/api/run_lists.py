"""Routes that list a run's steps, attempts, effects, deliveries, approvals and events."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from ledgerwork.api.client.runs import Run
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.json_output import exact_json
from ledgerwork.interfaces.http.api.common import After, Limit, TheRun
from ledgerwork.interfaces.http.api.router import AsCaller, Routes
from ledgerwork.interfaces.http.api.runs import has_ended
from ledgerwork.interfaces.http.api.sse import EVENT_STREAM, PING, PING_SECONDS, StayOpen, event_stream
from ledgerwork.interfaces.http.api.waiting import polls
from ledgerwork.interfaces.http.service import service_of
from ledgerwork.interfaces.reads import read_page, read_run, workflows_of
from ledgerwork.projections.read import events, steps
from ledgerwork.projections.read.details import OpenApproval, report
from ledgerwork.projections.read.paging import Number, Page, Text, page_of
from ledgerwork.projections.read.rows import Attempt, Delivery, EffectInfo, EventInfo, StepInfo

routes = Routes("runs")

_EVENTS_PER_READ = 100
_POLLS_PER_PING = 2 * PING_SECONDS


@routes.get("/runs/{run_id:id}/steps", "status", by_workflow=True)
def list_steps(client: AsCaller, run: TheRun, after: After = None, limit: Limit = 100) -> Page[StepInfo]:
    """By node, path and visit."""
    return read_page(client, steps.steps(run_id=run.id), after, limit)


@routes.get("/runs/{run_id:id}/attempts", "status", by_workflow=True)
def list_attempts(client: AsCaller, run: TheRun, after: After = None, limit: Limit = 100) -> Page[Attempt]:
    """Oldest first."""
    return read_page(client, steps.numbered_attempts(run_id=run.id), after, limit)


@routes.get("/runs/{run_id:id}/effects", "status", by_workflow=True)
def list_effects(client: AsCaller, run: TheRun, after: After = None, limit: Limit = 100) -> Page[EffectInfo]:
    """By node, path and visit."""
    return read_page(client, steps.effects(run_id=run.id), after, limit)


@routes.get("/runs/{run_id:id}/deliveries", "status", by_workflow=True)
def list_deliveries(client: AsCaller, run: TheRun, after: After = None, limit: Limit = 100) -> Page[Delivery]:
    """Oldest first."""
    return read_page(client, steps.numbered_deliveries(run_id=run.id), after, limit)


@routes.get("/runs/{run_id:id}/refusals", "viewer", by_workflow=True)
def list_refusals(client: AsCaller, run: TheRun, after: After = None, limit: Limit = 100) -> Page[EventInfo]:
    """Each time that the run's id was asked for with another workflow or input."""
    return read_page(client, events.refusals(run.id, workflows_of(client)), after, limit)


@routes.get("/runs/{run_id:id}/approvals", "viewer", by_workflow=True)
def list_approvals(client: AsCaller, run: TheRun, after: After = None, limit: Limit = 100) -> Page[OpenApproval]:
    """The requests that wait for a decision, each with its exact parameters and their digest."""
    asked = read_run(client, report, run.id).approvals
    return page_of(asked, lambda each: (each.node, each.path, each.visit), tuple[Text, Text, Number], after, limit)


@routes.get("/runs/{run_id:id}/events", "viewer", by_workflow=True)
def list_events(client: AsCaller, run: TheRun, after: After = None, limit: Limit = 100) -> Page[EventInfo]:
    """The run's history, oldest first, exactly as it is stored."""
    return read_page(client, events.history(stream=RUN + run.id), after, limit)


@routes.get(
    "/runs/{run_id:id}/events/live",
    "viewer",
    by_workflow=True,
    response_class=StreamingResponse,
    responses={200: {"content": {EVENT_STREAM: {}}}},
)
def follow_events(
    request: Request,
    run: TheRun,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31, description="The `seq` to go on after.")] = 0,
    wait: StayOpen = 300,
) -> StreamingResponse:
    """Server-sent events: the history so far, then each event as it commits.

    An event's `id` is its `seq`. A last message named `end` says that the run has ended. If the stream closes
    without one, ask again with `Last-Event-ID`.
    """
    return event_stream(_follow(request, run, last_event_id, wait))


async def _follow(request: Request, run: Run, seq: int, seconds: float) -> AsyncIterator[bytes]:
    engine, history = service_of(request).engine, events.history(stream=RUN + run.id)

    def unseen() -> list[EventInfo]:
        return engine.read(lambda session: history.all(session, _EVENTS_PER_READ, after=seq, stored=True))

    count = 0
    async for _ in polls(request, seconds):
        info = await run_in_threadpool(run.info)  # first, so that no event before its end is missed
        while found := await run_in_threadpool(unseen):
            yield b"".join(b"id: %d\ndata: %b\n\n" % (event.seq, exact_json(event)) for event in found)
            seq = found[-1].seq
        if has_ended(info):
            yield b"event: end\ndata: %b\n\n" % exact_json(info)
            return
        if (count := count + 1) % _POLLS_PER_PING == 0:
            yield PING
