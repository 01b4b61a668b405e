"""The check of Slack's settings. It calls Slack only if the bot's token is set."""

from ledgerwork.api.authoring.channels import SLACK
from ledgerwork.core.errors import LedgerworkError
from ledgerwork.core.events.streams import SUBSCRIPTIONS
from ledgerwork.engine.operations.inbound import inbound_policy
from ledgerwork.ops.doctor.checks import Check
from ledgerwork.projections.cache import Cache
from ledgerwork.projections.loader import Loader
from ledgerwork.store.connections.session import Session
from ledgerwork.workers.channels.adapter import MayHaveSucceeded
from ledgerwork.workers.channels.slack import settings

_NAME = "slack"


def is_declared(session: Session) -> bool:
    known = Loader(session, Cache(0)).load([SUBSCRIPTIONS])[SUBSCRIPTIONS].state
    return bool(known) and inbound_policy(SLACK).step in known.current


def checks(declared: bool) -> list[Check]:
    """A token alone may be for the app's own steps, unless the app has `declared` the channel."""
    has_token, has_secret = map(settings.is_set, (settings.BOT_TOKEN, settings.SIGNING_SECRET))
    if has_token and (declared or has_secret):
        return [_scopes()]
    if has_secret:  # as on a server
        return [Check(_NAME, "note", f"Not checked, since {settings.BOT_TOKEN} is not set.", "Only workers need it.")]
    return []


def _scopes() -> Check:
    from ledgerwork.workers.channels.slack.scopes import missing_scopes

    try:
        missing = missing_scopes()
    except (LedgerworkError, MayHaveSucceeded) as error:
        return Check(_NAME, "problem", str(error), "Compare the SLACK_ variables with the Slack app's page.")
    if missing is None:
        return Check(_NAME, "note", "The token works, but the answer does not list its scopes.")
    if missing:
        lacks = "; ".join(f"{scope}, for {settings.SCOPES[scope]}" for scope in missing)
        fix = "Add each under OAuth & Permissions on the Slack app's page, and reinstall the app."
        return Check(_NAME, "problem", f"The token lacks {lacks}.", fix)
    return Check(_NAME, "ok", "The token works, and has the scopes that are needed.")
