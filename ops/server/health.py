"""`/healthz`, for load balancers. It needs no token, and says only whether the database can be used."""

from fastapi import APIRouter, Request

from ledgerwork.ops.server.service import service_of
from ledgerwork.store import schema

router = APIRouter()


@router.get("/healthz", tags=["server"], responses={503: {"description": "The database cannot be used."}})
def health(request: Request) -> dict[str, str]:
    """Whether the database answers, with the tables of this release. It is tried once."""
    with service_of(request).probe.session() as session:
        schema.require_current(session)
    return {"status": "ok"}
