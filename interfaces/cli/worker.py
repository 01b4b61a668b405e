"""`worker`: running an app's steps. A worker loads whatever this module imports, so it imports little."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Annotated

import typer
from prometheus_client import REGISTRY

from ledgerwork.core.durations import to_ms
from ledgerwork.core.errors import LedgerworkError, UsageError
from ledgerwork.interfaces.cli.apps import load_app
from ledgerwork.interfaces.cli.command import Site, argument, command, option, port_option
from ledgerwork.interfaces.cli.telemetry import Format, Level, LogFormat, LogLevel, set_up_logs
from ledgerwork.interfaces.cli.worker_pool import run_pool
from ledgerwork.ops import os_signals
from ledgerwork.ops.metrics.server import monitoring
from ledgerwork.ops.parent_process import Parent, find_parent
from ledgerwork.workers.agents import privileges
from ledgerwork.workers.execution import signing_key
from ledgerwork.workers.runtime import process_reaper
from ledgerwork.workers.worker import Worker

log = logging.getLogger("ledgerwork.worker")


def _check_duration(parameter: typer.CallbackParam, text: str) -> str:
    to_ms(text, f"--{parameter.name}", allow_zero=parameter.name == "grace")
    return text


_duration = partial(option, "DURATION", callback=_check_duration)
Target = Annotated[str, argument("MODULE:APP", "For `app = App()` in shop.py: `shop:app`.")]
Concurrency = Annotated[int, option("N", "The most steps that one process runs at once.", min=1)]
Lease = Annotated[str, _duration("How long a dead worker keeps its steps.")]
Grace = Annotated[str, _duration("How long running steps get after SIGTERM.")]


@command
def worker(
    site: Site,
    target: Target,
    concurrency: Concurrency = 100,
    processes: Annotated[int, option("N", "How many worker processes to run. Each can use one core.", min=1)] = 1,
    lease: Lease = "30s",
    grace: Grace = "25s",
    queue: Annotated[list[str] | None, option("NAME", "Serve this queue; repeat for more. Default: all.")] = None,
    max_crashes: Annotated[int, option("N", "Park a step that was running when this many workers died.", min=1)] = 3,
    poll: Annotated[str, _duration("The longest pause between looks for work.")] = "1s",
    name: Annotated[str | None, option("TEXT", "Recorded on attempts. Default: --identity, else host:pid.")] = None,
    listen: Annotated[bool, typer.Option(help="Wake on NOTIFY. Without it, polling finds the work.")] = True,
    listen_url: Annotated[
        str | None, option("URL", "A way past a pooler, for wake-ups alone.", envvar="LEDGERWORK_LISTEN_URL")
    ] = None,
    metrics_port: Annotated[int | None, port_option("Serve /metrics, /healthz and /readyz.")] = None,
    metrics_host: Annotated[str, option("ADDRESS", "Where to serve them.")] = "127.0.0.1",
    log_format: LogFormat = Format.text,
    log_level: LogLevel = None,
) -> None:
    """Running steps then get the grace period, and the rest are handed over. A second signal ends that period."""
    parent = find_parent()
    if processes > 1 and not parent:
        privileges.hide_this_process()  # it has the environment of its workers, which may run agents
        set_up_logs(log_format, log_level)
        with _errors_in(log_format):
            raise typer.Exit(run_pool(processes, metrics_host, metrics_port))
    signing_key.withhold()  # before the app is imported, since it may make a client
    name = name or site.identity
    # The default registry also holds the metrics that steps define.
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
        name=f"{name}-{parent.number}" if name and parent else name,
        listen=listen,
        listen_url=listen_url,
        metrics=registry,
    )
    monitor = None
    if metrics_port is not None and not parent:
        probes = {"/healthz": running.health.why_dead, "/readyz": running.health.why_unready}
        monitor = monitoring(metrics_host, metrics_port, REGISTRY, probes)
    run_worker(running, log_format, log_level, monitor, parent)


def run_worker(
    running: Worker,
    log_format: Format = Format.text,
    log_level: Level | None = None,
    monitor: AbstractContextManager[str] | None = None,
    parent: Parent | None = None,
) -> None:
    set_up_logs(log_format, log_level, worker=running.name)
    try:
        process_reaper.start()  # after the local database has started, so that it is not killed
    except OSError as error:
        log.warning("Processes that steps start may outlive this worker: %s.", error)
    with (
        _errors_in(log_format),
        parent.reporting_on(running) if parent else nullcontext(running.stop) as stop,
        os_signals.handling(lambda _: stop(), shared=True),
        monitor or nullcontext() as url,
    ):
        if url:
            log.info("Metrics and health checks are at %s.", url)
        clean = running.run()
        if parent:
            parent.report_stop(clean)
    log.info("Worker %s has stopped.", running.name)
    raise typer.Exit(0 if clean else 1)


@contextmanager
def _errors_in(log_format: Format) -> Iterator[None]:
    """Where logs are JSON, the error that ends the command is too."""
    try:
        yield
    except LedgerworkError as error:
        if log_format is Format.text:
            raise
        log.error("%s", error)
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
