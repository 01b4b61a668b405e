"""`/webhooks/NAME`, for each name that has a secret in the server's environment."""

import os
import time

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from ledgerwork.api.authoring.channels import WEBHOOK_NAME, webhook_channel
from ledgerwork.core import payloads
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.events.channels import Received
from ledgerwork.core.json_input import parse_json, short_integer
from ledgerwork.interfaces.http.channels.receiver import Receiver
from ledgerwork.interfaces.http.problems import ExactResponse, Problem
from ledgerwork.workers.channels import webhooks
from ledgerwork.workers.channels.adapter import Arrival

# Senders give up after 15 to 30 s.
PATIENCE_SECONDS = 10
_UNSIGNED = "The signature is wrong or missing, or its timestamp is more than five minutes off."


def router(receiver: Receiver) -> APIRouter:
    routes = APIRouter(include_in_schema=False)
    prefix = webhooks.SECRET_PREFIX
    names = (variable.removeprefix(prefix).lower() for variable in os.environ if variable.startswith(prefix))
    keys = {name: webhooks.keys_of(name) for name in names if WEBHOOK_NAME.fullmatch(name)}

    def arrival(name: str, body: bytes, headers: dict[str, str]) -> Arrival:
        if not webhooks.is_signed(keys.get(name, []), body, headers):
            raise Problem(401, _UNSIGNED)
        if "." in (id := headers["webhook-id"]):
            raise InvalidValue("A webhook-id may have no dot, since a dot ends it in what is signed.")
        if len(body) > (most := receiver.limits.payload_bytes):
            raise Problem(413, f"The body has {len(body):,} bytes; the limit is {most:,}.")
        kept = payloads.encode(parse_json(body, "The body", read_int=short_integer), "The body", receiver.limits)
        return Arrival((id,), Received(webhook_channel(name)), kept)

    @routes.post("/webhooks/{name}")
    async def receive(name: str, request: Request) -> Response:
        began = time.monotonic()
        arrived = await run_in_threadpool(arrival, name, await request.body(), dict(request.headers))
        ((id, result),) = (await receiver.commit([arrived], began, PATIENCE_SECONDS)).items()
        if result == "outbound":  # we send to this webhook, so its secret is not valid for incoming requests
            raise Problem(401, _UNSIGNED)
        if result == "conflict":
            raise Problem(422, "That webhook-id has come before with another body. Both are kept; the first counts.")
        return await receiver.answer(request, ExactResponse({"id": id}, 202), [id], began)

    return routes
