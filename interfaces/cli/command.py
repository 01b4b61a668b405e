"""What commands share: the `Site` that each is given, the decorators that declare one, and common parameters."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ledgerwork.core.errors import InvalidValue
from ledgerwork.engine.engine import Engine
from ledgerwork.interfaces.cli import output, telemetry
from ledgerwork.interfaces.cli.base import COMMON_OPTIONS
from ledgerwork.interfaces.cli.catalog import command_name
from ledgerwork.migrations.runner import install
from ledgerwork.ops import os_signals
from ledgerwork.ops.local_database import Cluster
from ledgerwork.store.connections.settings import LOCAL_FOLDER, URL_VARIABLE

if TYPE_CHECKING:
    from ledgerwork.api.client.client import Client


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help)


def option(metavar: str, help: str, *names: str, **settings: Any) -> Any:
    """Without `names`, the option is named after its parameter."""
    return typer.Option(*names, metavar=metavar, help=help, **settings)


def flag(name: str, help: str) -> Any:
    """An option that takes no value, and has no `--no-` form."""
    return typer.Option(name, help=help)


port_option = functools.partial(option, "N", min=0, max=65535)
AsJson = Annotated[bool, flag("--json", "Print JSON, and nothing else, on standard output.")]
DryRun = Annotated[bool, flag("--dry-run", "Say what would happen, and change nothing.")]
RunId = Annotated[str, argument("RUN", "The run's id.")]


class Site(ExitStack):
    """The database that a command works on, and who is acting. It connects on first use, and closes on exit."""

    def __init__(self, database_url: str | None, schema: str | None, identity: str | None) -> None:
        for name, value in {"--database-url": database_url, "--schema": schema, "--identity": identity}.items():
            if value == "":  # most likely a shell variable that is not set, so the default would be a surprise
                raise InvalidValue(f"{name} is empty. Give it a value, or leave it out.")
        self.given_url, self.schema, self.identity = database_url, schema, identity
        super().__init__()

    def url(self, *, stop_on_exit: bool = False) -> str:
        """The URL that was configured, else the local database's, which is started if need be.

        With `stop_on_exit`, a local database that this call starts is stopped when the command ends.
        """
        telemetry.set_up_traces()  # by now the command has loaded its app, but has started no run
        if configured := self.configured_url:
            return configured
        cluster = Cluster(LOCAL_FOLDER)

        def stop() -> None:
            with os_signals.deferred():
                if cluster.stop():
                    output.note("Stopped the local database. Its data stays.")

        with os_signals.deferred():
            url, started = cluster.start()
            if started and stop_on_exit:
                self.callback(stop)
        hint = " `ledgerwork db stop` stops it." if started and not stop_on_exit else ""
        output.note(f"{'Started' if started else 'Using'} the local database in {LOCAL_FOLDER}/.{hint}")
        return url

    @property
    def configured_url(self) -> str | None:
        return self.given_url or os.environ.get(URL_VARIABLE)

    @cached_property
    def bare_engine(self) -> Engine:
        """The engine, with the schema left exactly as it is found."""
        from ledgerwork.api.client.internal import engine_of  # only here, since a worker needs no client

        return engine_of(self._client)

    @cached_property
    def client(self) -> Client:
        """The local database gets its tables on first use. Any other database needs `migrate`."""
        if not self.configured_url:
            install(self.bare_engine.database, self.identity)
        return self._client

    @property
    def engine(self) -> Engine:
        self.client  # noqa: B018  (a new local database gets its tables)
        return self.bare_engine

    @cached_property
    def _client(self) -> Client:
        from ledgerwork.api.client.client import Client  # only here, since a worker needs no client

        return self.enter_context(Client(self.url(), self.identity, schema=self.schema))


def command(fn: Callable[..., None]) -> Callable[..., None]:
    """Declare a command whose first parameter is a `Site`. The common options replace that parameter.

    To fail, it raises a `LedgerworkError` or `typer.Exit(1)`.
    """

    @functools.wraps(fn)
    def call(context: typer.Context, **given: Any) -> None:
        after, before = {name: given.pop(name) for name in COMMON_OPTIONS}, context.find_root().params
        with Site(**{name: before[name] if value is None else value for name, value in after.items()}) as site:
            fn(site, **given)

    named = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    own = list(inspect.signature(fn).parameters.values())[1:]
    parameters = [
        named("context", annotation=typer.Context),
        *(named(each.name, default=each.default, annotation=each.annotation) for each in own),
        *(named(name, default=None, annotation=common) for name, common in COMMON_OPTIONS.items()),
    ]
    vars(call)["__signature__"] = inspect.Signature(parameters)
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call


def subcommand(group: typer.Typer) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Like `command`, for a command of a group such as `token`."""
    return lambda fn: group.command(command_name(fn.__name__))(command(fn))
