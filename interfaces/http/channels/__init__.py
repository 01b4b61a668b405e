"""The routes that Slack and webhook senders call. They check a signature instead of a token."""

import logging
from importlib.util import find_spec

from fastapi import FastAPI

from ledgerwork.api.authoring.app import App
from ledgerwork.api.authoring.channels import SLACK, Chat
from ledgerwork.core.errors import InvalidValue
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


def act_on_clicks(server: FastAPI, app: App) -> None:
    """From now on the server acts on clicks in Slack itself, with the app's `users`, and so can vouch for them."""
    from ledgerwork.interfaces.http.channels.click_worker import ClickWorker

    if not isinstance(app, App):
        raise InvalidValue(f"app= must be the Ledgerwork App that calls app.slack, not {type(app).__name__}.")
    if not isinstance(declared := app.channels.get(SLACK), Chat):
        log.warning("The server has no use for its app, which has not called app.slack.")
        return
    if not settings.is_set(settings.SIGNING_SECRET):
        log.warning("Slack is not served, although the app calls app.slack. Set %s.", settings.SIGNING_SECRET)
        return
    clicks = server.state.receiver.clicks = ClickWorker(app, declared, server.state.service.engine)
    clicks.start()
