"""`serve` and `mcp`: the servers for callers who do not have the database's URL."""

import logging
import os
import time
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import engine_of, untrusted
from ledgerwork.core.errors import UsageError
from ledgerwork.core.extras import needs_extra
from ledgerwork.interfaces.cli import output
from ledgerwork.interfaces.cli.apps import load_app
from ledgerwork.interfaces.cli.command import Site, command, flag, option, port_option
from ledgerwork.interfaces.cli.telemetry import Format, LogFormat, LogLevel, set_up_logs
from ledgerwork.migrations.runner import install
from ledgerwork.ops import os_signals
from ledgerwork.ops.doctor import proofs
from ledgerwork.store.connections.settings import IDENTITY_VARIABLE
from ledgerwork.store.signing_keys import read_signer

log = logging.getLogger("ledgerwork.server")

_POOL_SIZE = 10
_Host = Annotated[str, option("ADDRESS", "Beyond loopback, put a proxy with TLS in front.")]


@command
def serve(
    site: Site,
    host: _Host = "127.0.0.1",
    port: Annotated[int, port_option("0 takes any that is free.")] = 8000,
    key: Annotated[
        Path | None, option("FILE", "The key with which it vouches for people. Default: LEDGERWORK_SIGNING_KEY.")
    ] = None,
    target: Annotated[
        str | None, option("MODULE:APP", "Act on clicks in Slack itself, with this app's `users`.", "--app")
    ] = None,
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
        from ledgerwork.interfaces.http.channels import act_on_clicks
        from ledgerwork.interfaces.http.server import running

    set_up_logs(log_format, log_level)
    signer, declared = read_signer(key) if key else None, None if target is None else load_app(target)
    with Client(site.url(), site.identity, schema=site.schema, pool_size=_POOL_SIZE, signer=signer) as client:
        install(engine_of(client).database, site.identity)
        app = create_app(client, allow_origin or (), oidc)
        if mcp:
            with needs_extra("mcp"):
                from ledgerwork.interfaces.http.mcp import add_mcp
            add_mcp(app)
        _say_how_it_proves(client)
        if declared:
            act_on_clicks(app, declared)
        stops: list[int] = []
        with os_signals.handling(stops.append), running(app, host, port) as server:
            output.note(f"Serving on {server.url}. Make a token with `ledgerwork token create NAME --role ROLE`.")
            while server.thread.is_alive() and not stops:
                time.sleep(0.1)
        app.state.receiver.close()
        raise typer.Exit(0 if stops else 1)


def _say_how_it_proves(client: Client) -> None:
    """A server that cannot vouch still serves reads, starts, webhooks and remote workers."""
    engine = engine_of(client)
    found = engine.read(partial(proofs.serves, engine.credentials.signer))
    if found.fix:
        log.warning("%s %s", found.detail, found.fix)
    else:
        log.info("%s", found.detail)


@command
def mcp(
    site: Site,
    server: Annotated[
        str | None, option("URL", "The address of `serve --mcp`. The agent's token is in LEDGERWORK_TOKEN.")
    ] = None,
) -> None:
    if server is None:
        _serve_tools_from_the_database(site)
        return
    if site.identity or site.given_url:
        raise UsageError("With --server, the token says who the agent is. Leave --identity and --database-url out.")
    with needs_extra("mcp"):
        from ledgerwork.interfaces.mcp.forwarder import TOKEN_VARIABLE, Forwarder

    Forwarder(server, os.environ.get(TOKEN_VARIABLE, "")).run()


def _serve_tools_from_the_database(site: Site) -> None:
    if not (site.identity or os.environ.get(IDENTITY_VARIABLE)):
        raise UsageError(
            "Give --server URL, with the agent's token in LEDGERWORK_TOKEN. Or, to use the database directly, name "
            f"the agent with --identity or {IDENTITY_VARIABLE}. It would otherwise act as you."
        )
    with needs_extra("mcp"):
        from ledgerwork.interfaces.mcp.server import create_server

    # Not `site.client`: it would install a new local database's tables, making the agent its admin.
    with Client(site.url(), site.identity, schema=site.schema) as client:
        output.note(
            "This process has the database's URL. An agent that finds it can read everything, and start, signal, "
            "cancel and report under any name. With the owner's URL it can also approve as anyone. "
            "`ledgerwork mcp --server URL` needs only a token."
        )
        agent = untrusted(client)
        create_server(lambda ctx, writes: agent).run()
