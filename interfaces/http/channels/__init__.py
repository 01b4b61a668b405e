"""The routes on which channels call us. A signature admits a request, and no token does."""

import logging
from importlib.util import find_spec

from fastapi import FastAPI

from ledgerwork.engine.engine import Engine
from ledgerwork.interfaces.http.channels import webhooks
from ledgerwork.interfaces.http.channels.receiver import Reception
from ledgerwork.workers.channels.slack import settings

log = logging.getLogger("ledgerwork.server")


def add_channels(app: FastAPI, engine: Engine) -> None:
    reception = app.state.reception = Reception(engine)
    app.include_router(webhooks.router(reception))
    if not settings.is_set(settings.SIGNING_SECRET):
        return
    if find_spec("slack_sdk") is None:
        log.warning("Slack is not served. Install its extra: pip install 'ledgerwork[slack]'")
        return
    from ledgerwork.interfaces.http.channels import slack

    app.include_router(slack.router(reception, settings.secret(settings.SIGNING_SECRET)))
