"""Parameters that many routes take."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BeforeValidator, WithJsonSchema

from ledgerwork.api.client.runs import Run
from ledgerwork.core.durations import read_ms
from ledgerwork.engine.operations import tokens
from ledgerwork.interfaces.http.api.router import AsCaller
from ledgerwork.interfaces.http.service import service_of
from ledgerwork.projections.read.rows import STANDINGS, STATUSES

LONGEST_WAIT_SECONDS = 60
# As for `Run.result`: a tenth of the time waited so far, within these bounds.
_PAUSE_SECONDS = (0.02, 0.5)

After = Annotated[str | None, Query(description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items on the page.")]


def _filter(usual: tuple[str, ...] = ()) -> WithJsonSchema:
    """The schema of a filter, which takes one value or several. The route itself rejects unknown ones."""
    one: list[dict[str, Any]] = [{"type": "string", "enum": list(usual)}] if usual else []
    one += [{"type": "string"}]
    return WithJsonSchema({"anyOf": [*one, {"type": "array", "items": {"anyOf": one}}, {"type": "null"}]})


_SEVERAL = "Repeat it, or put commas between the values, for any of several."
Names = Annotated[list[str] | None, Query(description=f"In any letter case. {_SEVERAL}"), _filter()]
Ids = Annotated[list[str] | None, Query(description=_SEVERAL), _filter()]
Statuses = Annotated[Names, _filter(STATUSES)]
Standings = Annotated[Names, _filter(STANDINGS)]


def _in_seconds(value: object) -> object:
    ms = read_ms(value, "wait")
    return value if ms is None else ms / 1000


# Lets a number of seconds be written as any other duration.
OR_DURATION = BeforeValidator(_in_seconds)
_TO_END = "Seconds, or a duration, to wait for it to end."
Wait = Annotated[float, Query(ge=0, le=LONGEST_WAIT_SECONDS, description=_TO_END), OR_DURATION]


def _run(client: AsCaller, run_id: str) -> Run:
    return client.run(run_id)


TheRun = Annotated[Run, Depends(_run)]


async def polls(request: Request, seconds: float) -> AsyncIterator[None]:
    """Drive a long poll: yield at once, and after each pause. A pause holds no thread or connection.

    It ends when the time is up, the server stops, the caller hangs up or the token stops working.
    """
    service, began = service_of(request), time.monotonic()
    least, most = _PAUSE_SECONDS
    yield
    while (waited := time.monotonic() - began) < seconds:
        await asyncio.sleep(min(max(waited / 10, least), most, seconds - waited))
        if service.stopping.is_set() or await request.is_disconnected():
            return
        if not await run_in_threadpool(tokens.still_active, service.engine, request.state.principal.token_id):
            return
        yield
