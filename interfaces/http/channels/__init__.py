"""The routes that Slack and webhook senders call. They check a signature instead of a token."""

import logging
from importlib.util import find_spec

from fastapi import FastAPI

from ledgerwork.engine.engine import Engine
from ledgerwork.interfaces.http.channels import webhooks
from ledgerwork.interfaces.http.channels.receiver import Receiver
from ledgerwork.workers.channels.slack import settings

log = logging.getLogger("ledgerwork.server")


def add_channels(app: FastAPI, engine: Engine) -> None:
    receiver = app.state.receiver = Receiver(engine)
    app.include_router(webhooks.router(receiver))
    if not settings.is_set(settings.SIGNING_SECRET):
        return
    if find_spec("slack_sdk") is None:
        log.warning("Slack is not served. Install its extra: pip install 'ledgerwork[slack]'")
        return
    from ledgerwork.interfaces.http.channels import slack

    app.include_router(slack.router(receiver, settings.secret(settings.SIGNING_SECRET)))
