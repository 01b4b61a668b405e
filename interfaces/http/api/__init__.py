"""The JSON API under /api/v1."""

from fastapi import FastAPI

from ledgerwork.interfaces.http.api import actions, authority, fleet, maintenance, remote, run_lists, runs, work
from ledgerwork.interfaces.http.api.description import describe


def add_api(app: FastAPI) -> None:
    for module in (runs, run_lists, actions, work, authority, fleet, maintenance, remote):
        app.router.routes += module.routes.router.routes  # `include_router` would build each route again
    describe(app)
