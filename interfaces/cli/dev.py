"""`dev`: the local database, a worker and the console in one process."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from shlex import quote
from typing import Annotated

import typer

from ledgerwork.api.authoring.app import App
from ledgerwork.api.authoring.workflows import Workflow
from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import engine_of
from ledgerwork.core.errors import UsageError
from ledgerwork.interfaces.cli import output
from ledgerwork.interfaces.cli.apps import load_app
from ledgerwork.interfaces.cli.command import Site, command, port_option
from ledgerwork.interfaces.cli.samples import sample
from ledgerwork.interfaces.cli.servers import needs_extra
from ledgerwork.interfaces.cli.worker import Concurrency, Grace, Lease, Target, run_worker
from ledgerwork.workers.runtime import registration
from ledgerwork.workers.worker import Worker


@command
def dev(
    site: Site,
    target: Target,
    concurrency: Concurrency = 100,
    lease: Lease = "5s",
    grace: Grace = "5s",
    console: Annotated[bool, typer.Option(help="Serve the console and the HTTP API, on loopback.")] = True,
    port: Annotated[int | None, port_option("Default: 8000, or if that is taken, any.")] = None,
) -> None:
    """The database is stopped at the end if this command started it. A configured URL is used in its place."""
    app = load_app(target)
    url = site.url(stop_on_exit=True)
    running = Worker(app, url, schema=site.schema, concurrency=concurrency, lease=lease, grace=grace)
    with Client(url, site.identity, schema=site.schema, limits=app.limits) as client:
        # The code on disk becomes current even if it is an older version, as after undoing an edit.
        registration.register(engine_of(client), app, take_back=True)
    flags = (" --database-url URL" if site.given_url else "") + (f" --schema {site.schema}" if site.schema else "")
    if app.workflows:
        output.note("Start a run from another terminal, in this folder:")
    for workflow in app.workflows.values():
        output.note(f"  ledgerwork start {quote(workflow.name)} {quote(_sample_input(workflow))} --wait{flags}")
    with _console(site, app, url, port) if console else nullcontext():
        run_worker(running)


@contextmanager
def _console(site: Site, app: App, url: str, port: int | None) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            with needs_extra("server"):
                from ledgerwork.interfaces.console.local import serving
        except UsageError as error:
            output.note(f"The console is not served. {error}")
        else:
            client = stack.enter_context(Client(url, site.identity, schema=site.schema, limits=app.limits))
            output.note(f"Open the console, as {client.identity}: {stack.enter_context(serving(client, port))}")
        yield


def _sample_input(workflow: Workflow) -> str:
    schema = workflow.graph.input_schema
    return output.as_json(sample(schema, schema) if schema else {})
