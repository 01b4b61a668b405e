"""Sending a run a signal, and forking one."""

from shlex import quote
from typing import Annotated

import typer

from ledgerwork.core.errors import InvalidValue
from ledgerwork.ops.cli import output
from ledgerwork.ops.cli.base import AsJson, RunId, command
from ledgerwork.ops.cli.interventions import PANEL
from ledgerwork.ops.cli.site import Site
from ledgerwork.ops.cli.values import read_json


@command(PANEL)
def signal(
    site: Site,
    run: RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name that the workflow waits for.")],
    value: Annotated[
        str | None, typer.Argument(metavar="PAYLOAD", help="JSON, @FILE, or - for standard input. Default: null.")
    ] = None,
    payload: Annotated[str | None, typer.Option(metavar="JSON", help="The same as PAYLOAD.")] = None,
    key: Annotated[str | None, typer.Option(metavar="TEXT", help="Sent twice with this key, it counts once.")] = None,
    as_json: AsJson = False,
) -> None:
    """Send a signal, and print what became of it: delivered, kept, duplicate or late. Exit 1 if late."""
    if value is not None and payload is not None:
        raise InvalidValue("The payload is given twice: as an argument, and with --payload. Leave one out.")
    written = payload if value is None else value
    given = None if written is None else read_json(written, "The payload")
    outcome = site.client.run(run).signal(name, given, key)
    if as_json:
        output.print_json({"id": run, "signal": name, "outcome": outcome})
    else:
        output.say(outcome)
    if outcome == "late":
        output.note(f"Run {run!r} has no wait left for {name!r}. The signal is on record, and in `ledgerwork inbox`.")
        raise typer.Exit(1)


@command(PANEL)
def fork(
    site: Site,
    run: RunId,
    node: Annotated[str, typer.Argument(metavar="NODE", help="It runs anew, with all that follows from it.")],
    repeat: Annotated[
        bool, typer.Option("--repeat", help="Perform effects that stand once more, and ask their approvals anew.")
    ] = False,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Asked again with this id, it forks once.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Start a new run that inherits a run's results from before a node, and print its id."""
    old = site.client.run(run)
    new = old.fork(node, repeat=repeat, id=id)
    if as_json:
        output.print_json(new.info())
    else:
        output.say(new.id)
        fate = "is superseded by the fork" if old.info().superseded_by else "stays as it is"
        output.note(f"Run {run!r} {fate}. `ledgerwork show {quote(new.id)}` follows the fork.")
