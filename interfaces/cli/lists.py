"""Commands that list things: runs, and the inbox."""

from typing import Annotated

from ledgerwork.interfaces.cli import filters, output, tables
from ledgerwork.interfaces.cli.command import AsJson, Site, command, option


@command
def runs(
    site: Site,
    workflow: filters.Workflow = None,
    status: filters.Status = None,
    standing: filters.Standing = None,
    failed_node: filters.FailedNode = None,
    since: filters.Since = None,
    label: filters.Label = None,
    subject: filters.Subject = None,
    limit: Annotated[int, option("N", "The most runs to list.", min=1, max=10**9)] = 50,
    as_json: AsJson = False,
) -> None:
    wanted = filters.Filters(workflow, status, standing, failed_node, since, label, subject)
    found = wanted.find(site, limit + 1)
    rows = [(r.id, r.workflow, r.status, r.standing, r.created_at, r.reason) for r in found[:limit]]
    empty = "No runs match." if wanted.given else "No runs yet."
    tables.listing(as_json, found[:limit], ("id", "workflow", "status", "standing", "started", "reason"), rows, empty)
    if len(found) > limit:
        output.note(f"There are more than the {limit:,} shown. Raise --limit to see them.")


@command
def inbox(site: Site, as_json: AsJson = False) -> None:
    items = site.client.inbox()
    rows = [(i.kind, i.run_id or i.work_id, i.node, i.who, i.since, i.reason) for i in items]
    columns = ("kind", "run or work", "node", "who", "since", "reason")
    tables.listing(as_json, items, columns, rows, "The inbox is empty.")
