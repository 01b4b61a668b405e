"""Asking Slack what the bot's token may do."""

from ledgerwork.workers.channels.slack import settings
from ledgerwork.workers.channels.slack.chat import connect

_TIMEOUT_SECONDS = 5


def missing_scopes() -> list[str] | None:
    """None if the answer does not list them. Raises as an adapter does, or `UsageError` for a bad setting."""
    answer = connect(_TIMEOUT_SECONDS).call("auth_test")
    from ledgerwork.workers.channels.slack.api import header

    if (listed := header(answer, "x-oauth-scopes")) is None:
        return None
    granted = {scope.strip() for scope in listed.split(",")}
    if "groups:history" in granted:  # the equivalent for private channels
        granted.add("channels:history")
    return [scope for scope in settings.SCOPES if scope not in granted]
