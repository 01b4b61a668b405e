"""The console and the HTTP API as an ASGI app, to mount in your own. It needs the extra `server`."""

from collections.abc import Iterable

from fastapi import FastAPI

from ledgerwork.api.client.async_client import AsyncClient
from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import sync_client
from ledgerwork.interfaces.http import app

__all__ = ["create_app"]


def create_app(client: Client | AsyncClient, *, origins: Iterable[str] = ()) -> FastAPI:
    """It uses the client's connections, and each request acts as its own caller, with a token or a sign-in.

    `origins` are the other sites whose pages may read a run's state and streams, such as "https://shop.example".
    """
    return app.create_app(sync_client(client), origins)
