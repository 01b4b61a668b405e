"""Routes for monitoring: `/healthz` needs no token, and `/metrics` needs a viewer's."""

import asyncio

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ledgerwork.interfaces.http.problems import ExactResponse
from ledgerwork.interfaces.http.service import service_of
from ledgerwork.store.schema import revision

router = APIRouter(tags=["server"])


@router.get("/healthz", operation_id="health", response_class=ExactResponse)
async def health(request: Request) -> dict[str, str]:
    """Whether the database answers, with the tables of this release. It is tried once."""

    def probe() -> None:
        with service_of(request).probe.session() as session:
            revision.require_current(session)

    await asyncio.to_thread(probe)  # not on the routes' threads, which an outage keeps waiting
    return {"status": "ok"}


@router.get("/metrics", include_in_schema=False)
def metrics(request: Request) -> Response:
    service = service_of(request)
    service.admit(request.headers.get("authorization"), "viewer")
    return Response(generate_latest(service.metrics), media_type=CONTENT_TYPE_LATEST)
