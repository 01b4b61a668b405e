"""`serve` and `mcp`: the servers for callers who do not have the database's URL."""

import os
import time
from typing import Annotated

import typer

from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import engine_of, untrusted
from ledgerwork.core.errors import UsageError
from ledgerwork.core.extras import needs_extra
from ledgerwork.interfaces.cli import output
from ledgerwork.interfaces.cli.command import Site, command, flag, option, port_option
from ledgerwork.interfaces.cli.telemetry import Format, LogFormat, LogLevel, set_up_logs
from ledgerwork.migrations.runner import install
from ledgerwork.ops import os_signals
from ledgerwork.store.connections.settings import IDENTITY_VARIABLE

_POOL_SIZE = 10
_Host = Annotated[str, option("ADDRESS", "Beyond loopback, put a proxy with TLS in front.")]


@command
def serve(
    site: Site,
    host: _Host = "127.0.0.1",
    port: Annotated[int, port_option("0 takes any that is free.")] = 8000,
    mcp: Annotated[bool, flag("--mcp", "Also serve the tools for agents, at /mcp.")] = False,
    allow_origin: Annotated[
        list[str] | None,
        option("URL", "A site whose pages may use runs' tokens. Repeatable.", envvar="LEDGERWORK_ALLOW_ORIGIN"),
    ] = None,
    oidc: Annotated[
        str | None, option("FILE", "The settings of a provider to sign in with.", envvar="LEDGERWORK_OIDC")
    ] = None,
    log_format: LogFormat = Format.text,
    log_level: LogLevel = None,
) -> None:
    with needs_extra("server"):
        from ledgerwork.interfaces.http.app import create_app
        from ledgerwork.interfaces.http.server import running

    set_up_logs(log_format, log_level)
    with Client(site.url(), site.identity, schema=site.schema, pool_size=_POOL_SIZE) as client:
        install(engine_of(client).database, site.identity)
        app = create_app(client, allow_origin or (), oidc)
        if mcp:
            with needs_extra("mcp"):
                from ledgerwork.interfaces.http.mcp import add_mcp
            add_mcp(app)
        stops: list[int] = []
        with os_signals.handling(stops.append), running(app, host, port) as server:
            output.note(f"Serving on {server.url}. Make a token with `ledgerwork token create NAME --role ROLE`.")
            while server.thread.is_alive() and not stops:
                time.sleep(0.1)
        raise typer.Exit(0 if stops else 1)


@command
def mcp(site: Site) -> None:
    if not (site.identity or os.environ.get(IDENTITY_VARIABLE)):
        raise UsageError(f"Name the agent with --identity or {IDENTITY_VARIABLE}. It would otherwise act as you.")
    with needs_extra("mcp"):
        from ledgerwork.interfaces.mcp.server import create_server

    # Not `site.client`: it would install a new local database's tables, making the agent its admin.
    with Client(site.url(), site.identity, schema=site.schema) as client:
        agent = untrusted(client)
        create_server(lambda ctx, writes: agent).run()
