"""Standard Webhooks: signing and sending a run's messages, and verifying and routing those that come in."""

import base64
import binascii
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

import httpx
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from ledgerwork.api.authoring.channels import InboundWebhook, OutboundWebhook, SendSignal, StartRun
from ledgerwork.api.context import Context, Fail, Flake
from ledgerwork.core import payloads
from ledgerwork.core.durations import to_datetime
from ledgerwork.core.errors import InvalidValue, PayloadError, Refused, UsageError
from ledgerwork.core.events.streams import SUBSCRIPTIONS
from ledgerwork.core.runs.commands import Handle
from ledgerwork.core.runs.notifications.summaries import payload_for
from ledgerwork.engine import registry
from ledgerwork.engine.engine import Engine
from ledgerwork.workers.channels.adapter import retry_after
from ledgerwork.workers.channels.inbound import Request
from ledgerwork.workers.channels.subscribers import job_of, required

SECRET_PREFIX = "LEDGERWORK_WEBHOOK_SECRET_"
# For connecting, and for each read and write. The attempt as a whole has twice as long.
TIMEOUT_SECONDS = 15.0


class NotAccepted(Exception):
    """The receiver did not answer with 2xx."""


def keys_of(name: str) -> list[Webhook]:
    """From the environment. While a secret is being rotated there are several, with spaces between them."""
    variable = SECRET_PREFIX + name.upper()
    keys = []
    for secret in os.environ.get(variable, "").split() or [""]:
        encoded, key = secret.removeprefix("whsec_"), b""
        with suppress(binascii.Error, ValueError):
            key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        if encoded == secret or not 24 <= len(key) <= 64:
            raise UsageError(
                f"Set {variable} to whsec_ followed by 24 to 64 random bytes in base64. "
                'This makes one: echo "whsec_$(openssl rand -base64 32)"'
            )
        keys.append(Webhook(key))
    return keys


def is_signed(keys: list[Webhook], body: bytes, headers: Mapping[str, str]) -> bool:
    for key in keys:
        with suppress(WebhookVerificationError):
            key.verify(body, dict(headers), json_parse=False)
            return True
    return False


class Sender:
    def __init__(self, subscriber: str, endpoint: OutboundWebhook, engine: Engine) -> None:
        self._subscriber, self._engine, self._keys = subscriber, engine, keys_of(endpoint.name)
        self._details = endpoint.details
        try:
            self._url = url = httpx.URL(endpoint.url)
        except httpx.InvalidURL:
            raise InvalidValue(f"The URL of the webhook {endpoint.name!r} is not valid.") from None
        # A connection that has idled may be dead, and finding that out would cost an attempt.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._http = httpx.Client(timeout=TIMEOUT_SECONDS, follow_redirects=False, limits=limits)
        # httpx logs each URL, and one may hold a secret.
        logging.getLogger("httpx").addFilter(lambda record: not any(part == url for part in record.args or ()))

    def send(self, ctx: Context) -> None:
        name, known = self._subscriber, self._engine.read(lambda s: self._engine.loader(s).state(SUBSCRIPTIONS))
        way_back = (
            f"`ledgerwork register MODULE:APP` enables it, and `ledgerwork redeliver --subscriber {name}` "
            "then sends all that it has missed."
        )
        if name not in known.current or name in known.disabled:
            raise Fail("disabled", f"The endpoint is disabled, so this was not sent. {way_back}")
        status, wait = self._post(ctx)
        if status == HTTPStatus.GONE:
            self._engine.transact(lambda tx: registry.disable_subscriber(tx, name))
            raise Fail("gone", f"It answered 410, so it is disabled. {way_back}")
        if not httpx.codes.is_success(status):
            said = f"The receiver answered {status}."
            raise NotAccepted(said) if wait is None else Flake(said, retry_after=wait)

    def _post(self, ctx: Context) -> tuple[int, float | None]:
        step, id, now = job_of(ctx).step, f"msg_{ctx.idempotency_key}", datetime.now(UTC)
        message, at = required(step.delivery.message, "the message"), to_datetime(step.delivery.emitted_at)
        data = payload_for(message, details=self._details)
        body = payloads.show({"type": message.topic, "timestamp": at.isoformat(), "run_id": ctx.run_id, "data": data})
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(key.sign(id, now, body) for key in self._keys),
            "idempotency-key": f'"{id}"',
        }
        try:
            with self._http.stream("POST", self._url, content=body, headers=headers) as response:  # it is not read
                return response.status_code, retry_after(response.headers.get("retry-after"))
        except httpx.HTTPError as error:
            raise NotAccepted(f"The receiver did not answer: {type(error).__name__}.") from None


class Router:
    def __init__(self, source: InboundWebhook, engine: Engine) -> None:
        self._source, self._engine = source, engine

    def take(self, ctx: Context) -> None:
        request, route = Request(ctx, self._engine), self._source.route
        if request.handled:
            return
        request.act_as(self._source.identity)
        wanted = route.fn(**route.bind(None, {route.parameters[0]: payloads.load(request.body)}))
        try:
            if isinstance(wanted, StartRun):
                request.start(wanted)
            elif isinstance(wanted, SendSignal):
                request.signal(wanted)
            elif wanted is None:
                request.act(lambda tx: Handle("ignored"))
            else:
                raise PayloadError(f"{route.name} must return a StartRun, a SendSignal or None, not {wanted!r}.")
        except (InvalidValue, Refused) as error:  # a run or workflow that is not found may yet come
            raise Fail("refused", str(error)) from None
