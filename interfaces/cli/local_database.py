"""`db`: the commands for the local database."""

import typer

from ledgerwork.core.errors import DatabaseUnavailable
from ledgerwork.interfaces.cli import output
from ledgerwork.ops import os_signals
from ledgerwork.ops.local_database import Cluster
from ledgerwork.store.connections.settings import LOCAL_FOLDER, running_cluster_url

db = typer.Typer()


@db.command()
def start() -> None:
    """Start the local database, making it if need be. It runs until `db stop`."""
    with os_signals.deferred():
        url, started = Cluster(LOCAL_FOLDER).start()
    output.note(f"The local database in {LOCAL_FOLDER}/ {'has started' if started else 'is running already'}.")
    output.say(url)


@db.command()
def stop() -> None:
    """Stop the local database. Its data stays."""
    with os_signals.deferred():
        stopped = Cluster(LOCAL_FOLDER).stop()
    output.note(f"The local database in {LOCAL_FOLDER}/ {'has stopped' if stopped else 'is not running'}.")


@db.command()
def url() -> None:
    """Print the local database's URL, as psql takes it."""
    if not (found := running_cluster_url(LOCAL_FOLDER)):
        raise DatabaseUnavailable(f"The local database in {LOCAL_FOLDER}/ is not running. Run `ledgerwork db start`.")
    output.say(found)
