"""`/slack/events` and `/slack/interactivity`. Neither calls Slack, or needs a worker."""

import time

from fastapi import APIRouter, Request, Response
from slack_sdk.signature import SignatureVerifier

from ledgerwork.api.authoring.limits import MOST_PRIORITY
from ledgerwork.core.graphs.policy import Policy
from ledgerwork.interfaces.http.channels.receiver import Receiver
from ledgerwork.interfaces.http.problems import ExactResponse, Problem
from ledgerwork.workers.channels.adapter import Arrival
from ledgerwork.workers.channels.slack import inbound

# Slack waits 3 s, and the network needs some of that.
PATIENCE_SECONDS = 2.7
# A Slack message has at most 40,000 characters.
MOST_BYTES = 1024 * 1024


def router(receiver: Receiver, secret: str) -> APIRouter:
    routes, verifier = APIRouter(prefix="/slack", include_in_schema=False), SignatureVerifier(secret)

    async def verified(request: Request) -> bytes:
        body = await request.body()
        if len(body) > MOST_BYTES:
            raise Problem(413, f"The body has {len(body):,} bytes; the limit is {MOST_BYTES:,}.")
        try:
            valid = verifier.is_valid_request(body, dict(request.headers))
        except (ValueError, TypeError, OverflowError):  # a timestamp or a signature that is not one at all
            valid = False
        if not valid:
            raise Problem(401, "The signature is wrong, or its timestamp is more than five minutes off.")
        return body

    async def acknowledge(
        request: Request, arrivals: list[Arrival], began: float, taker: Policy | None = None
    ) -> Response:
        # A click on Stop must not wait behind the work that it is to stop.
        stored = await receiver.commit(arrivals, began, PATIENCE_SECONDS, MOST_PRIORITY, taker)
        return await receiver.answer(request, Response(), [*stored], began)

    @routes.post("/events")
    async def events(request: Request) -> Response:
        began = time.monotonic()
        arrivals, challenge = inbound.parse_event(await verified(request))
        if challenge is not None:
            return ExactResponse({"challenge": challenge})
        return await acknowledge(request, arrivals, began)

    @routes.post("/interactivity")
    async def interactivity(request: Request) -> Response:
        began = time.monotonic()
        if inbound.is_certificate_check(await request.body()):
            return Response()
        arrivals = inbound.parse_interactivity(await verified(request), secret)
        if clicks := receiver.clicks:
            clicks.start()
        return await acknowledge(request, arrivals, began, clicks.policy if clicks else None)

    return routes
