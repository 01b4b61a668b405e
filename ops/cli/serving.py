"""Commands that let others in without the database's URL."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from ledgerwork.core.errors import UsageError
from ledgerwork.ops import signals
from ledgerwork.ops.cli import output
from ledgerwork.ops.cli.base import command
from ledgerwork.ops.cli.site import Site

PANEL = "Serve others"
_POOL_SIZE = 10

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Beyond loopback, put a proxy with TLS in front.")]
Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any that is free.")]


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the imports of an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(f"This needs {error.name}. Install it: pip install 'ledgerwork[{extra}]'") from None


@command(PANEL)
def serve(site: Site, host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Serve the HTTP API, until SIGTERM or Ctrl-C."""
    with needing("server"):
        from ledgerwork.ops.server.app import create_app
        from ledgerwork.ops.server.running import running
    from ledgerwork.api.client import Client
    from ledgerwork.migrations.runner import install

    with Client(site.url(), site.identity, schema=site.schema, pool_size=_POOL_SIZE) as client:
        install(client._engine.database, site.identity)
        stops: list[int] = []
        with signals.handling(stops.append), running(create_app(client), host, port) as server:
            output.note(f"Serving on {server.url}. Make a token with `ledgerwork token create NAME --role ROLE`.")
            while server.alive and not stops:
                time.sleep(0.1)
        raise typer.Exit(0 if stops else 1)
