"""The console and the HTTP API as an ASGI app, to mount in your own. It needs the extra `server`."""

import signal
import threading
from collections.abc import Iterable
from os import PathLike

from fastapi import FastAPI

from ledgerwork.api.client.async_client import AsyncClient
from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import sync_client
from ledgerwork.interfaces.http import app

__all__ = ["create_app"]


def create_app(
    client: Client | AsyncClient, *, origins: Iterable[str] = (), oidc: str | PathLike[str] | None = None
) -> FastAPI:
    """It uses the client's connections, and each request acts as its own caller, with a token or a sign-in.

    `origins` are the other sites whose pages may read a run's state and streams, such as "https://shop.example".
    `oidc` is the file with the settings of an OpenID Connect provider, with which people then sign in to the console.
    """
    made = app.create_app(sync_client(client), origins, oidc)
    made.state.service.stopping = _HostStopping()
    return made


class _HostStopping(threading.Event):
    """uvicorn waits for open responses before it ends any lifespan, and ASGI has no message that would end them.

    Its handler of SIGTERM is a method of the server, though, so we can look at that without setting a handler.
    """

    def is_set(self) -> bool:
        server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
        return super().is_set() or getattr(server, "should_exit", False) is True
