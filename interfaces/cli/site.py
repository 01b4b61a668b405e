"""`Site`: the database that a command works on, and who is acting. Nothing connects before it is asked for."""

from __future__ import annotations

import os
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Self

from ledgerwork.core.errors import InvalidValue
from ledgerwork.engine.engine import Engine
from ledgerwork.interfaces.cli import output, telemetry
from ledgerwork.migrations.runner import install
from ledgerwork.ops import signals
from ledgerwork.ops.local_database import Cluster
from ledgerwork.store.connections.settings import LOCAL_FOLDER, URL_VARIABLE

if TYPE_CHECKING:
    from ledgerwork.api.client.client import Client


class Site:
    def __init__(self, database_url: str | None, schema: str | None, identity: str | None) -> None:
        for option, value in {"--database-url": database_url, "--schema": schema, "--identity": identity}.items():
            if value == "":  # most likely a shell variable that is not set, so the default would be a surprise
                raise InvalidValue(f"{option} is empty. Give it a value, or leave it out.")
        self.given_url, self.schema, self.identity = database_url, schema, identity
        self._ending = ExitStack()

    def url(self, *, stop_on_exit: bool = False) -> str:
        """The URL that was configured, else the local database's, which is started if need be.

        With `stop_on_exit`, a local database that this call starts is stopped when the command ends.
        """
        telemetry.set_up_traces()  # here, since a command has loaded its app by now, and has yet to start a run
        if configured := self._configured_url():
            return configured
        cluster = Cluster(LOCAL_FOLDER)

        def stop() -> None:
            with signals.deferred():
                if cluster.stop():
                    output.note("Stopped the local database. Its data stays.")

        with signals.deferred():
            url, started = cluster.start()
            if started and stop_on_exit:
                self._ending.callback(stop)
        hint = " `ledgerwork db stop` stops it." if started and not stop_on_exit else ""
        output.note(f"{'Started' if started else 'Using'} the local database in {LOCAL_FOLDER}/.{hint}")
        return url

    def _configured_url(self) -> str | None:

        return self.given_url or os.environ.get(URL_VARIABLE)

    @cached_property
    def bare_engine(self) -> Engine:
        """The engine, with the schema left exactly as it is found."""
        return self._client._engine

    @cached_property
    def client(self) -> Client:
        """The local database is ours, so it gets its tables on first use. Any other is left to `migrate`."""
        if not self._configured_url():
            install(self.bare_engine.database, self.identity)
        return self._client

    @property
    def engine(self) -> Engine:
        return self.client._engine

    @cached_property
    def _client(self) -> Client:
        from ledgerwork.api.client.client import Client  # only here, since a worker needs no client

        return self._ending.enter_context(Client(self.url(), self.identity, schema=self.schema))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.close()
