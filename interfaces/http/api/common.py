"""Parameters that many routes take."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request
from pydantic import BeforeValidator, WithJsonSchema

from ledgerwork.api.client.runs import Run
from ledgerwork.core.durations import read_ms
from ledgerwork.interfaces.http.api.router import AsCaller, TheService
from ledgerwork.projections.read.rows import STANDINGS, STATUSES

LONGEST_WAIT_SECONDS = 60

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
_TO_WAIT = "Seconds, or a duration, to wait for it."
Wait = Annotated[float, Query(ge=0, le=LONGEST_WAIT_SECONDS, description=_TO_WAIT), OR_DURATION]


def _run(client: AsCaller, run_id: str) -> Run:
    return client.run(run_id)


TheRun = Annotated[Run, Depends(_run)]


def _read_run(request: Request, service: TheService, run_id: str) -> Run:
    caller = request.state.principal
    return (service.client_for(caller) if caller else service.client).run(run_id)


# For a route that a run's token opens. Its caller may have no identity, so it must only read.
ReadRun = Annotated[Run, Depends(_read_run)]
