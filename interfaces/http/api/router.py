"""Declares the API's routes, and checks each request: token, role, query, then body.

The token and the role are checked before anything is read, so a caller who fails them learns nothing. Two kinds
of token are kept out of a route unless it says otherwise: the role `status`, and one that is limited to workflows.
"""

import functools
import inspect
import math
import re
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, TypeVar, cast

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, model_validator
from starlette.requests import ClientDisconnect

from ledgerwork.api.client.client import Client
from ledgerwork.core.errors import InvalidValue, suggest
from ledgerwork.core.events.tokens import Role
from ledgerwork.core.json_input import parse_json, short_integer
from ledgerwork.engine.operations import run_tokens
from ledgerwork.engine.operations.tokens import Principal
from ledgerwork.interfaces import statuses
from ledgerwork.interfaces.http.problems import ExactResponse, Problem
from ledgerwork.interfaces.http.service import Service, service_of

F = TypeVar("F", bound=Callable[..., Any])

PREFIX = "/api/v1"
ROLE, RUN_TOKEN, BY_WORKFLOW = "x-role", "x-run-token", "x-by-workflow"
_TOKEN_PARAMETER = {"name": "token", "in": "query", "schema": {"type": "string"}}
_TOKEN_PARAMETER["description"] = "A run's token, for an `EventSource`, which cannot send it as a header."
# For names and notes. Having a bound also makes pydantic refuse a lone surrogate.
LONGEST_FIELD = 65_536
_TEXTS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


class Body(BaseModel):
    """A field that is not known is refused, so a misspelling never passes for a default."""

    model_config = ConfigDict(strict=True, extra="forbid", str_max_length=LONGEST_FIELD, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known(cls, given: object) -> object:
        """Stop at the first unknown field. Pydantic would list them all, even a million."""
        for name in given if isinstance(given, dict) else ():
            if name not in cls.model_fields:
                raise Problem(422, f"There is no field {name!r}.{suggest(name, cls.model_fields)}")
        return given


class Routes:
    """The routes under one heading. Each names the role that it needs, and answers with exact JSON."""

    def __init__(self, tag: str) -> None:
        self.router = APIRouter(prefix=PREFIX, tags=[tag], route_class=_Guarded)
        self.get, self.post, self.put, self.delete = (
            functools.partial(self._route, method) for method in ("GET", "POST", "PUT", "DELETE")
        )

    def _route(
        self,
        method: str,
        path: str,
        role: Role | None,
        status: int = 200,
        *,
        run_token: bool = False,
        by_workflow: bool = False,
        **more: Any,
    ) -> Callable[[F], F]:
        """With no role, any token will do. With `run_token`, so does the token of the run in the path.

        `by_workflow` promises that the route reaches only what the caller's client lets it, and so admits a token that
        is limited to workflows. What is answered to the role `status` passes through `statuses`.
        """

        def declare(fn: F) -> F:
            @functools.wraps(fn)
            async def endpoint(_caller: Principal | None, **given: Any) -> Response:
                def send(value: object) -> Response:
                    return answer(statuses.without_values(value) if _sees_no_values(_caller) else value, status)

                if inspect.iscoroutinefunction(fn):
                    return await run_in_threadpool(send, await fn(**given))
                return await run_in_threadpool(lambda: send(fn(**given)))

            own = inspect.signature(fn)
            caller = inspect.Parameter("_caller", inspect.Parameter.KEYWORD_ONLY, annotation=Caller)
            vars(endpoint)["__signature__"] = own.replace(parameters=[*own.parameters.values(), caller])
            del vars(endpoint)["__wrapped__"]  # or FastAPI would take it for a plain function
            extra: dict[str, Any] = {ROLE: role or "any", "security": [{"bearer": []}]}
            extra |= {RUN_TOKEN: True, "parameters": [_TOKEN_PARAMETER]} if run_token else {}
            extra |= {BY_WORKFLOW: True} if by_workflow else {}
            options = {"status_code": status, "operation_id": fn.__name__, "openapi_extra": extra, **more}
            self.router.add_api_route(path, endpoint, methods=[method], **options)
            return fn

        return declare


def _sees_no_values(caller: Principal | None) -> bool:
    return caller is not None and caller.role == "status"


def answer(value: object, status: int) -> Response:
    if isinstance(value, Response):
        return value
    return ExactResponse(value, status, {"Cache-Control": "no-store"})


class _Guarded(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, role = super().get_route_handler(), (self.openapi_extra or {})[ROLE]
        known = {parameter.alias for parameter in self.dependant.query_params}
        takes_run_token = RUN_TOKEN in (self.openapi_extra or {})
        known |= {"token"} if takes_run_token else set()
        by_workflow = BY_WORKFLOW in (self.openapi_extra or {})

        async def guarded(request: Request) -> Response:
            service, header = service_of(request), request.headers.get("authorization")
            principal, seconds_left = None, math.inf
            if takes_run_token and (token := _run_token(request)) is not None:
                seconds_left = await run_in_threadpool(service.admit_reader, request, token)
            else:
                needed = None if role == "any" else role
                principal = await run_in_threadpool(service.admit, header, needed, by_workflow=by_workflow)
            request.state.principal, request.state.seconds_left = principal, seconds_left
            for name in request.query_params.keys() - known:
                raise Problem(422, f"There is no query parameter {name!r}.{suggest(name, known)}")
            if _sees_no_values(principal):
                statuses.check_parameters(request.query_params)
            return await handle(_ExactRequest(request.scope, request.receive))

        return guarded


def _run_token(request: Request) -> str | None:
    """No other token is taken from the query, where logs would keep it."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    is_ours = scheme.lower() == "bearer" and token.strip().startswith(run_tokens.PREFIX)
    return token.strip() if is_ours else request.query_params.get("token")


class _ExactRequest(Request):
    async def body(self) -> bytes:
        try:
            body = await super().body()
        except ClientDisconnect:
            raise Problem(400, "The connection was closed before the body had arrived.") from None
        if body and self.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Problem(415, "Send the body as JSON, with `Content-Type: application/json`.")
        return body

    async def json(self) -> Any:
        return await run_in_threadpool(_decode, await self.body(), service_of(self).engine.limits.payload_bytes)


def _decode(body: bytes, payload_bytes: int) -> Any:
    # Only text and spaces make a body longer than its payload. Millions of small values would take seconds to refuse.
    most = payload_bytes + LONGEST_FIELD
    if len(body) > most and (size := len(_TEXTS.sub(b'""', body).translate(None, b" \t\r\n"))) > most:
        raise Problem(413, f"The body has {size:,} bytes apart from text and spaces; the limit is {most:,}.")
    try:
        return parse_json(body.decode("utf-8-sig"), "The body", read_int=short_integer)
    except UnicodeDecodeError as error:
        raise Problem(400, f"The body is not UTF-8: see byte {error.start}.") from None
    except InvalidValue as error:
        raise Problem(400, str(error)) from None


async def _principal(request: Request) -> Principal:
    return cast(Principal, request.state.principal)


async def _client(request: Request) -> Client:
    return service_of(request).client_for(request.state.principal)


async def _service(request: Request) -> Service:
    return service_of(request)


Caller = Annotated[Principal, Depends(_principal)]
AsCaller = Annotated[Client, Depends(_client)]
TheService = Annotated[Service, Depends(_service)]
