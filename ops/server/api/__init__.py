"""The JSON API under /api/v1."""

from fastapi import FastAPI

from ledgerwork.ops.server.api import acting, authority, parts, remote, starting, work
from ledgerwork.ops.server.api.description import describe


def add_api(app: FastAPI) -> None:
    for module in (starting, parts, acting, work, authority, remote):
        app.include_router(module.routes.router)
    describe(app)
