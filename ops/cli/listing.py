"""Commands that list things: runs, a run's events, and the inbox."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from ledgerwork.core.durations import to_ms
from ledgerwork.core.errors import InvalidValue, suggest
from ledgerwork.ops.cli import output
from ledgerwork.ops.cli.base import AsJson, RunId, command
from ledgerwork.ops.cli.site import Site

PANEL = "Look at runs"


@command(PANEL)
def runs(
    site: Site,
    workflow: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs of this workflow.")] = None,
    status: Annotated[str | None, typer.Option(metavar="WORD", help="Such as running, blocked or failed.")] = None,
    standing: Annotated[str | None, typer.Option(metavar="WORD", help="Such as partial or disputed.")] = None,
    failed_node: Annotated[str | None, typer.Option(metavar="NODE", help="Only runs that failed here.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Started within 2h, say, or since 2030-01-31T09:00 (UTC).")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="The most runs to list.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    from ledgerwork.projections import queries

    earliest = None if since is None else _instant(since)
    found = site.client.runs(workflow, status, failed_node, earliest, standing=standing, limit=limit + 1)
    if as_json:
        output.print_json(found[:limit])
    elif found:
        rows = [(r.id, r.workflow, r.status, r.standing, r.created_at, r.reason) for r in found[:limit]]
        output.table(("id", "workflow", "status", "standing", "started", "reason"), rows)
    if len(found) > limit:
        output.note(f"There are more than these {limit:,}. Raise --limit to see them.")
    elif not found and workflow and workflow not in (names := site.engine.read(queries.workflow_names)):
        output.note(f"No workflow {workflow!r} is registered.{suggest(workflow, names)}")
    elif not found and not as_json:
        output.note("No runs match." if any((workflow, status, standing, failed_node, since)) else "No runs yet.")


def _instant(text: str) -> datetime:
    with suppress(ValueError):
        instant = datetime.fromisoformat(text)
        return instant if instant.tzinfo else instant.replace(tzinfo=UTC)
    with suppress(InvalidValue):
        return datetime.now(UTC) - timedelta(milliseconds=to_ms(text, "--since"))
    raise InvalidValue(f"--since={text!r} is neither a duration such as 2h nor a time such as 2030-01-31T09:00.")


@command(PANEL)
def history(site: Site, run: RunId, as_json: AsJson = False) -> None:
    """List a run's events as they are stored. `audit` is what verifies them."""
    events = site.client.run(run).history()
    if as_json:
        output.print_json(events)
        return
    rows = []
    for event in events:
        data = dict(event.data) if isinstance(event.data, dict) else {"data": event.data}  # it may be forged
        node = data.pop("node", None)
        details = [f"{key}={value if isinstance(value, str) else output.as_json(value)}" for key, value in data.items()]
        detail = " ".join([*details, output.glimpse(event.payload)]).strip()
        rows.append((event.seq, event.at, event.type, node, event.actor, detail))
    output.table(("seq", "at", "type", "node", "actor", "detail"), rows)


@command(PANEL)
def inbox(site: Site, as_json: AsJson = False) -> None:
    """List all that needs a person, oldest first."""
    items = site.client.inbox()
    if as_json:
        output.print_json(items)
    elif items:
        rows = [(i.kind, i.run_id or i.work_id, i.node, i.who, i.since, i.reason) for i in items]
        output.table(("kind", "run or work", "node", "who", "since", "reason"), rows)
    else:
        output.note("The inbox is empty.")
