"""The JSON API under /api/v1, and its OpenAPI document: FastAPI's, with our tokens and RFC 9457 errors added."""

from functools import cache
from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter

from ledgerwork.api.streams import Chunk
from ledgerwork.interfaces.http.api import (
    actions,
    answers,
    authority,
    fleet,
    maintenance,
    remote,
    run_lists,
    runs,
    work,
)
from ledgerwork.interfaces.http.api.router import BY_WORKFLOW, ROLE, RUN_TOKEN
from ledgerwork.interfaces.http.problems import MEDIA_TYPE
from ledgerwork.projections.read.rows import STANDINGS, STATUSES

_TEXT = {"type": "string"}
_PROBLEM = {
    "type": "object",
    "description": "An RFC 9457 problem. `code` is for programs, and `detail` for people.",
    "required": ["type", "title", "status", "code", "detail"],
    "properties": {"type": _TEXT, "title": _TEXT, "status": {"type": "integer"}, "code": _TEXT, "detail": _TEXT},
}
_CONTENT = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
_REFUSED = {"description": "The request is refused.", "content": _CONTENT}
_UNAVAILABLE = {"description": "The database is not available.", "content": _CONTENT}
# Fields that are plain text in Python, and whose few values a generated client should know.
_CHOICES: dict[str, dict[str, tuple[str, ...]]] = {
    "RunInfo": {"status": STATUSES, "standing": STANDINGS},
    "RunDetail": {"status": STATUSES, "standing": STANDINGS},
    "Cancellation": {"status": STATUSES},
    "Signalled": {"outcome": ("delivered", "kept", "duplicate", "late")},
}


def add_api(app: FastAPI) -> None:
    for module in (runs, run_lists, actions, answers, work, authority, fleet, maintenance, remote):
        app.router.routes += module.routes.router.routes  # `include_router` would build each route again
    derive = app.openapi

    @cache
    def document() -> dict[str, Any]:
        found = derive()
        components = found["components"]
        components["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
        components["schemas"] |= {"Problem": _PROBLEM, "Chunk": TypeAdapter(Chunk).json_schema()}
        for name in ("HTTPValidationError", "ValidationError"):
            components["schemas"].pop(name, None)
        for name, fields in _CHOICES.items():
            for field, values in fields.items():
                components["schemas"][name]["properties"][field]["enum"] = list(values)
        for operation in (operation for path in found["paths"].values() for operation in path.values()):
            operation["responses"].pop("422", None)
            operation["responses"] |= {"4XX": _REFUSED, "503": _UNAVAILABLE}
            if role := operation.get(ROLE):
                others = ", or the run's own token" if operation.get(RUN_TOKEN) else ""
                if role == "status":  # `x-role` is the role that gets the whole answer
                    operation |= {ROLE: (role := "viewer"), "x-status": True}
                    others = ", or status for an answer without values"
                limit = "" if operation.get(BY_WORKFLOW) else " The token must not be limited to workflows."
                operation["description"] = f"{operation.get('description', '')}\n\nToken role: {role}{others}.{limit}"
        return found

    vars(app)["openapi"] = document
