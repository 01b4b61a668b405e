"""The check of Slack's settings. It calls Slack only if there is a token."""

from ledgerwork.core.errors import LedgerworkError
from ledgerwork.ops.doctor.checks import Check
from ledgerwork.workers.channels.adapter import MayHaveSucceeded
from ledgerwork.workers.channels.slack import settings

_NAME = "slack"


def checks() -> list[Check]:
    return [_scopes()] if settings.is_set(settings.BOT_TOKEN) else []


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
