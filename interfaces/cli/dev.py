"""`dev`: the local database, a worker and the console, in one process unless it reloads."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from shlex import quote
from typing import Annotated, NamedTuple

import typer

from ledgerwork.api.authoring.app import App
from ledgerwork.api.authoring.workflows import Workflow
from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import engine_of
from ledgerwork.core.durations import to_ms
from ledgerwork.core.errors import UsageError
from ledgerwork.core.extras import needs_extra
from ledgerwork.core.governance import Signer
from ledgerwork.core.size_limits import Limits
from ledgerwork.interfaces.cli import output
from ledgerwork.interfaces.cli.apps import load_app, split_target
from ledgerwork.interfaces.cli.command import Site, command, flag, port_option
from ledgerwork.interfaces.cli.reloader import Database, Reloader, ask_for_database
from ledgerwork.interfaces.cli.samples import sample
from ledgerwork.interfaces.cli.telemetry import set_up_logs, set_up_traces
from ledgerwork.interfaces.cli.worker import Concurrency, Grace, Lease, Target, run_worker
from ledgerwork.migrations.runner import install
from ledgerwork.ops.parent_process import find_parent
from ledgerwork.store.signing_keys import find_signer
from ledgerwork.workers.execution import signing_key
from ledgerwork.workers.runtime import registration
from ledgerwork.workers.worker import Worker


class _Services(NamedTuple):
    """What is served beside the worker. Only these get the developer's key."""

    site: Site
    signer: Signer | None
    console: bool
    port: int | None
    mcp_port: int | None

    def client(self, url: str, limits: Limits) -> Client:
        return Client(url, self.site.identity, schema=self.site.schema, limits=limits, signer=self.signer)


@command
def dev(
    site: Site,
    target: Target,
    concurrency: Concurrency = 100,
    lease: Lease = "5s",
    grace: Grace = "5s",
    console: Annotated[bool, typer.Option(help="Serve the console and the HTTP API, on loopback.")] = True,
    port: Annotated[int | None, port_option("Default: 8000, or if that is taken, any.")] = None,
    reload: Annotated[bool, flag("--reload", "Restart the worker when a source file changes.")] = False,
    mcp_port: Annotated[int | None, port_option("Serve the tools for agents there, on loopback.")] = None,
) -> None:
    """The database is stopped at the end if this command started it. A configured URL is used in its place."""
    parent = find_parent()
    services = _Services(site, find_signer(), console, port, mcp_port)
    if reload and not parent:
        split_target(target)  # no edit could mend this mistake
        set_up_logs()
        logging.getLogger("uvicorn.error").setLevel(logging.WARNING)  # its start-up lines would bury the link
        reloader = Reloader(partial(_open_services, services), to_ms(grace, "grace", allow_zero=True) / 1000)
        raise typer.Exit(reloader.run())
    signing_key.withhold()
    app = load_app(target)
    schema: str | None
    if parent:
        set_up_traces()
        (url, schema), is_first = ask_for_database(parent, app.limits)
    else:
        url, schema, is_first = site.url(stop_on_exit=True), site.schema, True
    running = Worker(app, url, schema=schema, concurrency=concurrency, lease=lease, grace=grace)
    with Client(url, site.identity, schema=schema, limits=app.limits) as client:
        # The code on disk becomes current even if it is an older version, as after undoing an edit.
        registration.register(engine_of(client), app, take_back=True)
    if is_first:
        _say_how_to_start(site, app)
    if mcp_port is not None and not parent:
        _serve_tools(services, app.limits, url, mcp_port)
    with _console(services, app.limits, url) if console and not parent else nullcontext():
        run_worker(running, parent=parent)


def _open_services(services: _Services, limits: Limits) -> Database:
    """They stay open until the command ends."""
    site = services.site
    url = site.url(stop_on_exit=True)
    with Client(url, site.identity, schema=site.schema) as client:
        database = engine_of(client).database
        install(database)
    if services.console:
        site.enter_context(_console(services, limits, url))
    if services.mcp_port is not None:
        _serve_tools(services, limits, url, services.mcp_port)
    return Database(url, database.address.schema)


def _serve_tools(services: _Services, limits: Limits, url: str, port: int) -> None:
    """The console takes any port if its own is in use, but an agent's configuration needs one that stays."""
    with needs_extra("server"):
        from ledgerwork.interfaces.http.app import create_app
        from ledgerwork.interfaces.http.server import running
    with needs_extra("mcp"):
        from ledgerwork.interfaces.http.mcp import add_mcp

    app = create_app(services.site.enter_context(services.client(url, limits)))
    add_mcp(app)
    server = services.site.enter_context(running(app, port=port))
    output.note(f"An agent gets its tools from `ledgerwork mcp --server {server.url}`, with a token.")


def _say_how_to_start(site: Site, app: App) -> None:
    flags = (" --database-url URL" if site.given_url else "") + (f" --schema {site.schema}" if site.schema else "")
    if app.workflows:
        output.note("Start a run from another terminal, in this folder:")
    for workflow in app.workflows.values():
        output.note(f"  ledgerwork start {quote(workflow.name)} {quote(_sample_input(workflow))} --wait{flags}")


@contextmanager
def _console(services: _Services, limits: Limits, url: str) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            with needs_extra("server"):
                from ledgerwork.interfaces.console.local import serving
        except UsageError as error:
            output.note(f"The console is not served. {error}")
        else:
            client = stack.enter_context(services.client(url, limits))
            output.note(
                f"Open the console, as {client.identity}: {stack.enter_context(serving(client, services.port))}"
            )
        yield


def _sample_input(workflow: Workflow) -> str:
    schema = workflow.graph.input_schema
    return output.as_json(sample(schema, schema) if schema else {})
