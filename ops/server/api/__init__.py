"""The JSON API under /api/v1."""

from fastapi import FastAPI

from ledgerwork.ops.server.api import acting, authority, fleet, keeping, parts, remote, starting, work
from ledgerwork.ops.server.api.description import describe


def add_api(app: FastAPI) -> None:
    for module in (starting, parts, acting, work, authority, fleet, keeping, remote):
        app.router.routes += module.routes.router.routes  # they are whole, and including them would build each again
    describe(app)
