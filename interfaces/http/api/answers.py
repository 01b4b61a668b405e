"""Routes that ask a run for a reply, for its state or for its streams, and the token that opens the last two."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from fastapi import Header, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import Field

from ledgerwork.api.client import internal
from ledgerwork.api.client.stream_reader import StreamReader
from ledgerwork.api.streams import Chunk
from ledgerwork.core import typed
from ledgerwork.core.durations import to_datetime
from ledgerwork.core.errors import BrokenStream, LedgerworkError, NoAnswer, RunErased, RunFailed
from ledgerwork.core.json_output import Stored, exact_json
from ledgerwork.engine.operations import run_tokens
from ledgerwork.interfaces.http.api.common import LONGEST_WAIT_SECONDS, OR_DURATION, ReadRun, TheRun, Wait
from ledgerwork.interfaces.http.api.router import AsCaller, Body, Routes, TheService
from ledgerwork.interfaces.http.api.sse import EVENT_STREAM, PING, PING_SECONDS, StayOpen, event_stream
from ledgerwork.interfaces.http.api.waiting import Waiting, answer_to
from ledgerwork.projections.read import raw
from ledgerwork.store.chunks import CHUNKS_A_PAGE

routes = Routes("asking runs")

_LAST_POSITION = 2**63 - 1
_CHUNK = {"$ref": "#/components/schemas/Chunk"}
# OpenAPI describes an event stream by the fields of one event. The chunk is the JSON in its `data`.
_EVENTS = [
    {
        "type": "object",
        "required": ["id", "data"],
        "properties": {
            "id": {"type": "string"},
            "data": {"type": "string", "contentMediaType": "application/json", "contentSchema": _CHUNK},
        },
    },
    {"type": "object", "required": ["event"], "properties": {"event": {"const": "end"}}},
]
_CHUNKS = {200: {"content": {EVENT_STREAM: {"schema": {"anyOf": _EVENTS}}}}}


class Ask(Body):
    name: str
    payload: Any = None
    key: str | None = None
    """Give one, and asking again only waits for the same reply."""
    wait: Annotated[float, Field(ge=0, le=LONGEST_WAIT_SECONDS), OR_DURATION] = 30
    """Seconds, or a duration, to wait for the reply."""


class Lifetime(Body):
    expires: str = run_tokens.DEFAULT_LIFETIME
    """An hour at most."""


@dataclass(frozen=True)
class Reply:
    """If it is not `answered` yet, the request stays with the run."""

    answered: bool
    value: Any


@dataclass(frozen=True)
class StateValue:
    """If it is not set, `has_ended` says that the run has ended without setting it."""

    is_set: bool
    value: Any
    has_ended: bool


@dataclass(frozen=True)
class State:
    values: dict[str, Any]


@dataclass(frozen=True)
class RunToken:
    token: str
    expires_at: datetime


@routes.post("/runs/{run_id:id}/request", "operator", by_workflow=True)
async def request_reply(request: Request, run: TheRun, given: Ask) -> Reply:
    """Send a signal, and wait for the function's reply. 409 if the run has ended without one."""
    question = await run_in_threadpool(internal.send_request, run, given.name, given.payload, given.key)
    try:
        return Reply(True, typed.shown(await answer_to(request, question, given.wait)))
    except TimeoutError:
        return Reply(False, None)


@routes.get("/runs/{run_id:id}/state", "viewer", run_token=True, by_workflow=True)
def show_state(service: TheService, run: ReadRun) -> State:
    """All the values that the run has set so far."""
    found = service.engine.read(lambda session: raw.state_of(session, run.id))
    return State({name: Stored(text) for name, text in found.items()})


@routes.get("/runs/{run_id:id}/state/{name:id}", "viewer", run_token=True, by_workflow=True)
async def show_state_value(request: Request, run: ReadRun, name: str, wait: Wait = 0) -> StateValue:
    """The latest value of one name. With `wait`, it waits until there is one."""
    try:
        return StateValue(True, typed.shown(await answer_to(request, internal.state_question(run, name), wait)), False)
    except TimeoutError:
        return StateValue(False, None, False)
    except (NoAnswer, RunFailed, RunErased, BrokenStream):  # why it ended is not for a run's token to learn
        return StateValue(False, None, True)


@routes.get(
    "/runs/{run_id:id}/streams/{name:id}",
    "viewer",
    run_token=True,
    by_workflow=True,
    response_class=StreamingResponse,
    responses=_CHUNKS,
)
def follow_stream(
    request: Request,
    run: ReadRun,
    name: str,
    after: Annotated[int, Query(ge=0, le=_LAST_POSITION, description="The position to go on after.")] = 0,
    last_event_id: Annotated[int, Header(ge=0, le=_LAST_POSITION, description="The same, from a browser.")] = 0,
    wait: StayOpen = 300,
) -> StreamingResponse:
    """Server-sent events: the stream's chunks so far, then each as it is written.

    An event's `id` is its chunk's position. A last message named `end` says that the run has ended. If the stream
    closes without one, ask again with `Last-Event-ID`.
    """
    return event_stream(_follow(request, internal.reader(run, name, max(after, last_event_id)), wait))


async def _follow(request: Request, reader: StreamReader, seconds: float) -> AsyncIterator[bytes]:
    wait = Waiting(request, seconds)
    yield b"retry: 500\n\n"
    is_behind = True  # what is there already is sent, however short the wait
    with suppress(LedgerworkError):  # the stream then only closes, and its reader comes back
        while not reader.is_over and (await wait.goes_on(even_late=is_behind)):
            try:
                if is_behind:
                    page = reader.take(await answer_to(request, reader.question, 0))
                else:
                    page = await wait.until(reader.next_page_async(None), PING_SECONDS)
            except TimeoutError:
                page = []
            except RunErased:
                page, reader.is_over = [], True
            is_behind = len(page) == CHUNKS_A_PAGE
            chunks = (Chunk(each.position, each.attempt, Stored(each.value), each.node) for each in page)
            yield b"".join(b"id: %d\ndata: %b\n\n" % (each.position, exact_json(each)) for each in chunks) or PING
        if reader.is_over:
            yield b"event: end\ndata: {}\n\n"


@routes.post("/runs/{run_id:id}/tokens", "operator", 201, by_workflow=True)
def create_run_token(client: AsCaller, run: TheRun, given: Lifetime | None = None) -> RunToken:
    """A token for a browser, which reads this run's state and streams and nothing else. It cannot be revoked."""
    token, expires_at = run_tokens.create(internal.engine_of(client), run.id, (given or Lifetime()).expires)
    return RunToken(token, to_datetime(expires_at))
