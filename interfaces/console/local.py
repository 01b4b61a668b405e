"""The console that `ledgerwork dev` serves."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import engine_of
from ledgerwork.core.errors import InvalidValue, LedgerworkError
from ledgerwork.engine.operations import signins, tokens
from ledgerwork.interfaces.console.sign_in import Invitation
from ledgerwork.interfaces.http.app import create_app
from ledgerwork.interfaces.http.server import running

_USUAL_PORT = 8000


@contextmanager
def serving(client: Client, port: int | None) -> Iterator[str]:
    """Serve on loopback, and give a link that signs its visitor in as the client's identity, as an admin.

    With no port it takes 8000, or any if that is in use. The link's token is revoked at the end. The token
    is never shown, so one that a crash leaves behind grants no new access.
    """
    app = create_app(client)
    with ExitStack() as stack:
        stack.callback(app.state.service.probe.close)
        try:
            server = stack.enter_context(running(app, port=_USUAL_PORT if port is None else port))
        except InvalidValue:
            if port is not None:
                raise InvalidValue(f"Cannot listen on port {port}. Choose another --port, or leave it out.") from None
            server = stack.enter_context(running(app))
        _, token = tokens.create(engine_of(client), client.identity, "admin", expires=f"{signins.LIFETIME_SECONDS}s")
        app.state.invitation = Invitation(signins.new_secret(), token.id)
        try:
            yield f"{server.url}/sign-in?code={app.state.invitation.code}"
        finally:
            with suppress(LedgerworkError):  # the database has gone first
                tokens.revoke(engine_of(client), token.id)
