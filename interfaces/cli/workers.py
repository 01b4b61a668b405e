"""Commands that take an app: running workers, and putting workflows and subscribers on record."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, redirect_stdout
from shlex import quote
from typing import TYPE_CHECKING, Annotated

import typer

from ledgerwork.core.durations import to_ms
from ledgerwork.core.errors import LedgerworkError, UsageError
from ledgerwork.interfaces.cli import output
from ledgerwork.interfaces.cli.base import AsJson, command
from ledgerwork.interfaces.cli.servers import needing
from ledgerwork.interfaces.cli.site import Site
from ledgerwork.interfaces.cli.telemetry import Format, Level, LogFormat, LogLevel, set_up_logs
from ledgerwork.ops import signals

if TYPE_CHECKING:
    from ledgerwork.api.authoring.app import App
    from ledgerwork.api.authoring.workflows import Workflow
    from ledgerwork.workers.worker import Worker

_PANEL = "Run workers"
log = logging.getLogger("ledgerwork.worker")


def _duration(option: typer.CallbackParam, text: str) -> str:
    to_ms(text, f"--{option.name}", allow_zero=option.name == "grace")
    return text


Target = Annotated[str, typer.Argument(metavar="MODULE:APP", help="For `app = App()` in shop.py: `shop:app`.")]
Concurrency = Annotated[int, typer.Option(min=1, metavar="N", help="The most steps to run at once.")]
Lease = Annotated[
    str, typer.Option(metavar="DURATION", callback=_duration, help="How long a dead worker keeps its steps.")
]
Grace = Annotated[
    str, typer.Option(metavar="DURATION", callback=_duration, help="How long running steps get after SIGTERM.")
]


@command(_PANEL)
def dev(
    site: Site,
    target: Target,
    concurrency: Concurrency = 100,
    lease: Lease = "5s",
    grace: Grace = "5s",
    console: Annotated[bool, typer.Option(help="Serve the console and the HTTP API, on loopback.")] = True,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 8000, or if that is taken, any.")
    ] = None,
) -> None:
    """Run the local database, a worker and the console, until Ctrl-C.

    The database is stopped at the end if this command started it. A configured URL is used in its place.
    """
    from ledgerwork.interfaces.cli.apps import load_app
    from ledgerwork.workers.worker import Worker

    app = load_app(target)
    url = site.url(stop_on_exit=True)
    running = Worker(app, url, schema=site.schema, concurrency=concurrency, lease=lease, grace=grace)
    _register(site, app, url)
    flags = (" --database-url URL" if site.given_url else "") + (f" --schema {site.schema}" if site.schema else "")
    if app.workflows:
        output.note("Start a run from another terminal, in this folder:")
    for workflow in app.workflows.values():
        output.note(f"  ledgerwork start {quote(workflow.name)} {quote(_sample_input(workflow))} --wait{flags}")
    with _console(site, app, url, port) if console else nullcontext():
        _work(running)


@contextmanager
def _console(site: Site, app: App, url: str, port: int | None) -> Iterator[None]:
    from ledgerwork.api.client.client import Client

    with ExitStack() as stack:
        try:
            with needing("server"):
                from ledgerwork.interfaces.console.local import serving
        except UsageError as lack:
            output.note(f"The console is not served. {lack}")
        else:
            client = stack.enter_context(Client(url, site.identity, schema=site.schema, limits=app.limits))
            output.note(f"Open the console, as {client.identity}: {stack.enter_context(serving(client, port))}")
        yield


def _register(site: Site, app: App, url: str) -> None:
    """In development the code on disk is what is meant, even after an edit has been undone."""
    from ledgerwork.api.client.client import Client
    from ledgerwork.workers.runtime import registration

    with Client(url, site.identity, schema=site.schema, limits=app.limits) as client:
        registration.register(client._engine, app, take_back=True)


def _sample_input(workflow: Workflow) -> str:
    """The input model's own example, else a placeholder for each field that it requires."""
    schema = workflow.graph.input_schema or {}
    placeholders = {"string": "text", "integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}
    sample = {
        name: next(iter(field.get("examples") or field.get("enum") or ()), placeholders.get(str(field.get("type"))))
        for name, field in schema.get("properties", {}).items()
        if name in schema.get("required", ())
    }
    return output.as_json(next(iter(schema.get("examples", ())), sample))


@command(_PANEL)
def worker(
    site: Site,
    target: Target,
    concurrency: Concurrency = 100,
    lease: Lease = "30s",
    grace: Grace = "25s",
    queue: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Serve this queue; repeat for more. Default: all.")
    ] = None,
    max_crashes: Annotated[
        int, typer.Option(min=1, metavar="N", help="Park a step that was running when this many workers died.")
    ] = 3,
    poll: Annotated[
        str, typer.Option(metavar="DURATION", callback=_duration, help="The longest pause between looks for work.")
    ] = "1s",
    name: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Recorded on attempts. Default: --identity, else host:pid.")
    ] = None,
    listen: Annotated[bool, typer.Option(help="Wake on NOTIFY. Without it, polling finds the work.")] = True,
    listen_url: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="LEDGERWORK_LISTEN_URL", help="A way past a pooler, for wake-ups alone."),
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Serve /metrics, /healthz and /readyz.")
    ] = None,
    metrics_host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to serve them.")] = "127.0.0.1",
    log_format: LogFormat = Format.text,
    log_level: LogLevel = None,
) -> None:
    """Run an app's steps until SIGTERM or Ctrl-C.

    Running steps then get the grace period, and the rest are handed over. A second signal ends that period.
    """
    from prometheus_client import REGISTRY

    from ledgerwork.interfaces.cli.apps import load_app
    from ledgerwork.ops.metrics.server import monitoring
    from ledgerwork.workers.worker import Worker

    # The default registry, so that what steps count is served too.
    registry = None if metrics_port is None else REGISTRY
    running = Worker(
        load_app(target),
        site.url(),
        schema=site.schema,
        concurrency=concurrency,
        lease=lease,
        grace=grace,
        queues=queue or (),
        max_crashes=max_crashes,
        poll=poll,
        name=name or site.identity,
        listen=listen,
        listen_url=listen_url,
        metrics=registry,
    )
    monitor = None
    if metrics_port is not None:
        probes = {"/healthz": running.health.why_dead, "/readyz": running.health.why_unready}
        monitor = monitoring(metrics_host, metrics_port, REGISTRY, probes)
    _work(running, log_format, log_level, monitor)


def _work(
    running: Worker,
    log_format: Format = Format.text,
    log_level: Level | None = None,
    monitor: AbstractContextManager[str] | None = None,
) -> None:
    from ledgerwork.workers.runtime import process_reaper

    set_up_logs(log_format, log_level, worker=running.name)
    try:
        process_reaper.start()  # only now, since the local database is not ours to end
    except OSError as error:
        log.warning("Processes that steps start may outlive this worker: %s.", error)
    try:
        with signals.handling(lambda _: running.stop(), shared=True), monitor or nullcontext() as url:
            if url:
                log.info("Metrics and health checks are at %s.", url)
            clean = running.run()
    except LedgerworkError as error:
        if log_format is Format.text:
            raise
        log.error("%s", error)
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
    log.info("Worker %s has stopped.", running.name)
    raise typer.Exit(0 if clean else 1)


@command(_PANEL)
def register(site: Site, target: Target, as_json: AsJson = False) -> None:
    """Make each workflow's name mean this app's version, even an older one, with just this app's schedules."""
    from ledgerwork.interfaces.cli.apps import load_app
    from ledgerwork.workers.channels import subscribers as subscribing
    from ledgerwork.workers.runtime import registration

    with redirect_stdout(sys.stderr):  # whatever the module prints is no part of the report
        app = load_app(target)
        versions = {name: workflow.graph.digest for name, workflow in app.workflows.items()}
    site.engine.limits = app.limits
    changed = registration.register(site.engine, app, take_back=True)
    subscribers = sorted(each.policy.step for each in (*app.subscriptions(), *subscribing.subscriptions(app)))
    schedules = [{"name": s.name, "state": s.state} for s in site.client.schedules() if s.workflow in versions]
    if as_json:
        workflows = [{"name": name, "version": versions[name], "changed": changed[name]} for name in versions]
        output.print_json({"workflows": workflows, "subscribers": subscribers, "schedules": schedules})
        return
    rows = [(name, "registered" if changed[name] else "unchanged", versions[name]) for name in versions]
    output.table(("workflow", "result", "version"), rows)
    if subscribers:
        output.say(f"Subscribers: {', '.join(subscribers)}.")
    if schedules:
        output.say(f"Schedules: {', '.join('{name} ({state})'.format(**each) for each in schedules)}.")


@command(_PANEL)
def unsubscribe(
    site: Site,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The subscriber's name.")],
    as_json: AsJson = False,
) -> None:
    """Address no new messages to a subscriber."""
    from ledgerwork.engine import registry

    site.engine.transact(lambda tx: registry.unsubscribe(tx, name))
    if as_json:
        output.print_json({"unsubscribed": name})
    else:
        output.say(
            f"{name!r} gets no new messages. Those already addressed to it are still delivered. "
            "`ledgerwork register MODULE:APP` subscribes it again."
        )
