"""The MCP tools at `/mcp`, for an agent that has a token and not the database's URL."""

from typing import Any

from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from mcp.server.mcpserver import Context
from mcp.server.transport_security import TransportSecuritySettings
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ledgerwork.engine.operations.tokens import Principal
from ledgerwork.interfaces.http.origins import is_listed
from ledgerwork.interfaces.http.problems import Problem
from ledgerwork.interfaces.http.service import Service, service_of
from ledgerwork.interfaces.mcp.server import create_server


def add_mcp(app: FastAPI) -> None:
    """It is stateless, so each call is made as the holder of the token that it came with."""
    service: Service = app.state.service

    def caller(ctx: Context[Any, Any]) -> Principal:
        request = ctx.request_context.request
        assert request
        principal: Principal = request.state.principal
        return principal

    server = create_server(lambda ctx, writes: service.client_for(caller(ctx)), caller)
    # `_Admission` checks the Origin header. The SDK would check Host with it, and so refuse a proxy's name.
    unchecked = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    served = server.streamable_http_app(json_response=True, stateless_http=True, transport_security=unchecked)
    app.router.routes.append(Route("/mcp", _Admission(served), methods=["POST"]))
    app.router.lifespan_context = lambda _: server.session_manager.run()


class _Admission:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        service, header = service_of(request), request.headers.get("authorization")
        if not is_listed(request, service.origins):
            raise Problem(403, "Requests with this Origin may not use /mcp. The operator can allow it: --allow-origin.")
        request.state.principal = await run_in_threadpool(service.admit, header, "status", by_workflow=True)
        await self._app(scope, receive, send)
