"""A client whose starts and signals join Django's current `atomic` block."""

from asyncio import AbstractEventLoop
from functools import cache

from django.db import connections

from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import acting_as
from ledgerwork.core.names import check_name
from ledgerwork.integrations.django import settings
from ledgerwork.store.connections.borrowed import BorrowedSession


class _Client(Client):
    def _borrow(self, connection: object, loop: AbstractEventLoop | None) -> BorrowedSession | None:
        if connection is None and not (django := connections[settings.alias()]).get_autocommit():
            django.validate_no_broken_transaction()
            connection = django.connection
        return super()._borrow(connection, loop)


def get_client(identity: str | None = None) -> Client:
    """The process's client. A start or a signal commits or rolls back with the current `atomic` block, if any."""
    client = _client(settings.database_url(), settings.schema())
    return client if identity is None else acting_as(client, check_name(identity, "An identity"))


@cache
def _client(url: str, schema: str | None) -> Client:
    return _Client(url, schema=schema)
