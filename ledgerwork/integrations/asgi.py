"""The console and the HTTP API as an ASGI app, to mount in your own. It needs the extra `server`."""

import signal
import threading
from collections.abc import Iterable
from os import PathLike
from typing import TypeVar

from fastapi import FastAPI

from ledgerwork.api.authoring.app import App
from ledgerwork.api.client.async_client import AsyncClient
from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import acting_as, async_acting_as, sync_client
from ledgerwork.core.names import check_name
from ledgerwork.interfaces.http.app import create_app as create_server
from ledgerwork.interfaces.http.channels import act_on_clicks

__all__ = ["client_for", "create_app"]

C = TypeVar("C", Client, AsyncClient)


def create_app(
    client: Client | AsyncClient,
    *,
    origins: Iterable[str] = (),
    oidc: str | PathLike[str] | None = None,
    app: App | None = None,
) -> FastAPI:
    """It uses the client's connections, and each request acts as its own caller, with a token or a sign-in.

    `origins` are the other sites whose pages may read a run's state and streams, such as "https://shop.example".
    `oidc` is the file with the settings of an OpenID Connect provider, with which people then sign in to the console.
    To vouch for its callers, the client needs a server's role and key, or the owner's URL. With `app`, it also acts on
    clicks in Slack, on a thread that starts now.
    """
    made = create_server(sync_client(client), origins, oidc)
    made.state.service.stopping = _HostStopping()
    if app is not None:
        act_on_clicks(made, app)
    return made


def client_for(client: C, identity: str) -> C:
    """A client that acts as one of your users, whom you vouch for. It has only the roles that were granted to them.

    It shares the given client's connections, so make one for each request, and do not close it.
    """
    identity = check_name(identity, "An identity")
    if isinstance(client, AsyncClient):
        return async_acting_as(client, identity, "application")
    return acting_as(client, identity, "application")


class _HostStopping(threading.Event):
    """uvicorn waits for open responses before it ends any lifespan, and ASGI has no message that would end them.

    Its handler of SIGTERM is a method of the server, though, so we can look at that without setting a handler.
    """

    def is_set(self) -> bool:
        server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
        return super().is_set() or getattr(server, "should_exit", False) is True
