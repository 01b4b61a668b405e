"""What a run is made of: its steps, attempts, effects, deliveries, approvals and events."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from ledgerwork.api.client.runs import Run
from ledgerwork.core.events.catalog import StartRefused
from ledgerwork.core.events.streams import REFUSAL, RUN
from ledgerwork.core.json_output import exact_json
from ledgerwork.interfaces.dossier import OpenApproval, read_dossier
from ledgerwork.interfaces.http.api.common import OR_DURATION, After, Limit, TheRun, polls
from ledgerwork.interfaces.http.api.router import Routes
from ledgerwork.interfaces.http.api.runs import has_ended
from ledgerwork.interfaces.outlook import part_page
from ledgerwork.interfaces.paging import Number, Page, Text, page_of
from ledgerwork.projections.read import pages
from ledgerwork.projections.read.queries import EffectInfo, EventInfo, StepInfo

routes = Routes("runs")

_BY_STEP = {"node": Text, "path": Text, "visit": Number}
_EVENTS_PER_READ = 100
_POLLS_PER_PING = 30  # some 15 s, so that a proxy does not take a quiet stream for a dead one
_STREAM = "text/event-stream"


@routes.get("/runs/{run_id:id}/steps", "viewer")
def list_steps(run: TheRun, after: After = None, limit: Limit = 100) -> Page[StepInfo]:
    """By node, path and visit."""
    return part_page(run, StepInfo, "steps", _BY_STEP, after, limit)


@routes.get("/runs/{run_id:id}/attempts", "viewer")
def list_attempts(run: TheRun, after: After = None, limit: Limit = 100) -> Page[pages.Attempt]:
    """Oldest first."""
    return part_page(run, pages.Attempt, "attempts", {"seq": Number}, after, limit)


@routes.get("/runs/{run_id:id}/effects", "viewer")
def list_effects(run: TheRun, after: After = None, limit: Limit = 100) -> Page[EffectInfo]:
    """By node, path and visit."""
    return part_page(run, EffectInfo, "effects", _BY_STEP, after, limit)


@routes.get("/runs/{run_id:id}/deliveries", "viewer")
def list_deliveries(run: TheRun, after: After = None, limit: Limit = 100) -> Page[pages.Delivery]:
    """Oldest first."""
    return part_page(run, pages.Delivery, "deliveries", {"number": Number}, after, limit)


@routes.get("/runs/{run_id:id}/refusals", "viewer")
def list_refusals(run: TheRun, after: After = None, limit: Limit = 100) -> Page[EventInfo]:
    """Each time that the run's id was asked for with another workflow or input."""
    refused = {"stream": REFUSAL + RUN + run.id, "type": StartRefused.type}
    return part_page(run, EventInfo, "events", {"seq": Number}, after, limit, **refused)


@routes.get("/runs/{run_id:id}/approvals", "viewer")
def list_approvals(run: TheRun, after: After = None, limit: Limit = 100) -> Page[OpenApproval]:
    """The requests that wait for a decision, each with its exact parameters and their digest."""
    asked = run._client._engine.read(lambda session: read_dossier(session, run.id), snapshot=True).approvals
    return page_of(asked, lambda each: (each.node, each.path, each.visit), tuple[Text, Text, Number], after, limit)


@routes.get("/runs/{run_id:id}/events", "viewer")
def list_events(run: TheRun, after: After = None, limit: Limit = 100) -> Page[EventInfo]:
    """The run's history, oldest first, exactly as it is stored."""
    return part_page(run, EventInfo, "events", {"seq": Number}, after, limit, stream=RUN + run.id)


@routes.get(
    "/runs/{run_id:id}/events/live",
    "viewer",
    response_class=StreamingResponse,
    responses={200: {"content": {_STREAM: {}}}},
)
def follow_events(
    request: Request,
    run: TheRun,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31, description="The `seq` to go on after.")] = 0,
    wait: Annotated[
        float, Query(ge=0, le=3600, description="Seconds, or a duration, to stay open for."), OR_DURATION
    ] = 300,
) -> StreamingResponse:
    """Server-sent events: the history so far, then each event as it commits.

    An event's `id` is its `seq`. A last message named `end` says that the run has ended. If the stream closes
    without one, ask again with `Last-Event-ID`.
    """
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_follow(request, run, last_event_id, wait), headers=headers, media_type=_STREAM)


async def _follow(request: Request, run: Run, seq: int, seconds: float) -> AsyncIterator[bytes]:
    def unseen() -> list[EventInfo]:
        return run._client._engine.read(lambda session: pages.events(session, RUN + run.id, seq, _EVENTS_PER_READ))

    count = 0
    async for _ in polls(request, seconds):
        info = await run_in_threadpool(run.info)  # first, so that no event before its end is missed
        while events := await run_in_threadpool(unseen):
            yield b"".join(b"id: %d\ndata: %b\n\n" % (event.seq, exact_json(event)) for event in events)
            seq = events[-1].seq
        if has_ended(info):
            yield b"event: end\ndata: %b\n\n" % exact_json(info)
            return
        if (count := count + 1) % _POLLS_PER_PING == 0:
            yield b":\n\n"
