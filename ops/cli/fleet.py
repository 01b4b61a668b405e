"""Commands that run workers."""

import importlib
import logging
import signal
import sys

import typer

from ledgerwork.ops.cli.base import cli
from ledgerwork.workers.worker import Worker


@cli.command()
def worker(
    target: str,
    concurrency: int = 100,
    lease: str = "30s",
    grace: str = "25s",
    queue: list[str] | None = None,
    max_crashes: int = 3,
    poll: str = "1s",
    name: str | None = None,
    listen: bool = True,
    database_url: str | None = None,
) -> None:
    """Run an app's steps until SIGTERM or Ctrl-C."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("ledgerwork").setLevel(logging.INFO)
    sys.path.insert(0, "")
    module, _, attribute = target.partition(":")
    running = Worker(
        getattr(importlib.import_module(module), attribute),
        database_url,
        concurrency=concurrency,
        lease=lease,
        grace=grace,
        queues=queue or (),
        max_crashes=max_crashes,
        poll=poll,
        name=name,
        listen=listen,
    )
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: running.stop())
    raise typer.Exit(0 if running.run() else 1)
