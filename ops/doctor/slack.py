"""The check of Slack's settings. It calls Slack only if both secrets are set."""

from ledgerwork.core.errors import LedgerworkError
from ledgerwork.ops.doctor.checks import Check
from ledgerwork.workers.channels.adapter import MayHaveSucceeded
from ledgerwork.workers.channels.slack import settings

_NAME = "slack"


def checks() -> list[Check]:
    unset = [name for name in (settings.SIGNING_SECRET, settings.BOT_TOKEN) if not settings.is_set(name)]
    if len(unset) == 1:  # as on a server, or where the token is for the app's own steps
        return [Check(_NAME, "note", f"Not checked, since {unset[0]} is not set.", "Workers for Slack need it.")]
    return [] if unset else [_scopes()]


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
