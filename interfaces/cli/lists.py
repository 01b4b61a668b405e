"""Commands that list things: runs, and the inbox."""

from typing import Annotated

import typer

from ledgerwork.interfaces.cli import filters, output, tables
from ledgerwork.interfaces.cli.command import AsJson, Site, command


@command
def runs(
    site: Site,
    workflow: filters.Workflow = None,
    status: filters.Status = None,
    standing: filters.Standing = None,
    failed_node: filters.FailedNode = None,
    since: filters.Since = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="The most runs to list.")] = 50,
    as_json: AsJson = False,
) -> None:
    wanted = filters.Filters(workflow, status, standing, failed_node, since)
    found = wanted.find(site, limit + 1)
    if as_json:
        output.print_json(found[:limit])
    elif found:
        rows = [(r.id, r.workflow, r.status, r.standing, r.created_at, r.reason) for r in found[:limit]]
        tables.table(("id", "workflow", "status", "standing", "started", "reason"), rows)
    if len(found) > limit:
        output.note(f"There are more than the {limit:,} shown. Raise --limit to see them.")
    elif not found and not as_json:
        output.note("No runs match." if wanted.given else "No runs yet.")


@command
def inbox(site: Site, as_json: AsJson = False) -> None:
    items = site.client.inbox()
    if as_json:
        output.print_json(items)
    elif items:
        rows = [(i.kind, i.run_id or i.work_id, i.node, i.who, i.since, i.reason) for i in items]
        tables.table(("kind", "run or work", "node", "who", "since", "reason"), rows)
    else:
        output.note("The inbox is empty.")
