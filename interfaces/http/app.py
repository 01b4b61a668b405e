"""Builds the web app."""

from importlib.metadata import version

from fastapi import FastAPI

from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import engine_of
from ledgerwork.interfaces.console.app import add_console
from ledgerwork.interfaces.http import health
from ledgerwork.interfaces.http.api import add_api
from ledgerwork.interfaces.http.channels import add_channels
from ledgerwork.interfaces.http.guards import BodyLimit, WholeSegments
from ledgerwork.interfaces.http.problems import answer_with_problems
from ledgerwork.interfaces.http.service import Service


def create_app(client: Client) -> FastAPI:
    """All requests share the client's connections. Each acts as its own caller, never as the client's identity."""
    # FastAPI's own pages of documentation load their scripts from a CDN.
    app = FastAPI(
        title="Ledgerwork",
        version=version("ledgerwork"),
        openapi_url="/api/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # A request's span would hold its query, which may be a sign-in code or someone's search.
        telemetry={"exclude": lambda scope: bool(scope.get("query_string"))},
    )
    app.state.service = Service(client)
    app.add_middleware(BodyLimit, most_bytes=engine_of(client).limits.text_bytes)
    app.add_middleware(WholeSegments)
    answer_with_problems(app)
    add_api(app)
    app.include_router(health.router)
    add_channels(app, engine_of(client))
    add_console(app)
    return app
