"""`retry`: retries one run, a list of runs, or all that match some filters."""

import sys
from typing import Annotated

import typer

from ledgerwork.core.errors import InvalidValue
from ledgerwork.interfaces.cli import filters, output, tables
from ledgerwork.interfaces.cli.command import AsJson, DryRun, Site, argument, command, flag, option
from ledgerwork.interfaces.cli.interventions import report_run
from ledgerwork.projections import read


@command
def retry(
    site: Site,
    names: Annotated[
        list[str] | None, argument("RUN [NODE]", "The run, and a node of it. Default: whatever failed or is held.")
    ] = None,
    node: Annotated[str | None, option("NODE", "The same as NODE.", "--node")] = None,
    many: Annotated[
        bool, flag("--many", "Every argument is a run. With none, read an id a line from standard input.")
    ] = False,
    everything: Annotated[
        bool, flag("--all", "Every run that matches the filters. The status defaults to failed.")
    ] = False,
    workflow: filters.Workflow = None,
    status: filters.Status = None,
    standing: filters.Standing = None,
    failed_node: filters.FailedNode = None,
    since: filters.Since = None,
    label: filters.Label = None,
    subject: filters.Subject = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    names, wanted = names or [], filters.Filters(workflow, status, standing, failed_node, since, label, subject)
    if everything and (names or many):
        raise InvalidValue("--all chooses the runs by its filters, so it takes no ids and no --many.")
    if wanted.given and not everything:
        raise InvalidValue("Filters choose the runs for --all. Add it, or leave them out.")
    if not (everything or many):
        if not 1 <= len(names) <= 2:
            raise InvalidValue("Give a run, and at most one node. For several runs, use --many RUN... or --all.")
        names, named = names[:1], names[1:]
        if named and node not in (None, named[0]):
            raise InvalidValue(f"Two nodes are given, {named[0]!r} and {node!r}. Leave one out.")
        node = named[0] if named else node
        if not dry_run:
            handle = site.client.run(names[0])
            handle.retry(node)
            report_run(handle, "The retry is on record.", as_json)
            return
    if node is not None:
        raise InvalidValue("--many, --all and --dry-run take no node. To choose runs by one, use --all --failed-node.")
    ids = _matching(site, wanted) if everything else _piped() if names in ([], ["-"]) and many else names
    _retry_many(site, ids, dry_run, as_json)


def _matching(site: Site, wanted: filters.Filters) -> list[str]:
    """Oldest first. Child runs are left to their parents: retried alone, nothing would wait for their result."""
    found = wanted._replace(status="failed" if wanted.status is None else wanted.status).find(site)
    own = site.engine.read(lambda session: read.runs.independent(session, (run.id for run in found if run.parent_id)))
    ids = [run.id for run in reversed(found) if run.parent_id is None or run.id in own or wanted.workflow]
    if left := len(found) - len(ids):
        output.note(f"Left out {output.count(left, 'child run')}. A parent's retry reaches them, as does --workflow.")
    return ids


def _piped() -> list[str]:
    if sys.stdin.isatty():
        raise InvalidValue("--many takes run ids, as arguments or piped in, one on each line.")
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidValue(f"The ids on standard input are not UTF-8 (see byte {error.start}).") from None
    return [line for line in text.replace("\r\n", "\n").split("\n") if line.strip()]


def _retry_many(site: Site, ids: list[str], dry_run: bool, as_json: bool) -> None:
    results = site.client.retry_many(ids, dry_run)
    retried = sum(result.retried for result in results)
    if as_json:
        output.print_json(results)
    elif results:
        done = "would retry" if dry_run else "retried"
        tables.table(("id", "result", "reason"), [(r.id, done if r.retried else "refused", r.reason) for r in results])
    tally = f"{retried:,} of {output.count(len(results), 'run')}"
    output.note(f"Would retry {tally}. Nothing has changed." if dry_run else f"Retried {tally}.")
    raise typer.Exit(0 if retried == len(results) else 1)
