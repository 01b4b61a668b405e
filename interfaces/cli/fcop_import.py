"""`import`: stores an FCoP workspace as evidence, once or each time it changes."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from ledgerwork.core.durations import to_ms
from ledgerwork.core.errors import DatabaseUnavailable, InvalidValue, Refused
from ledgerwork.core.formats.fcop import SOURCE_PREFIX, check_prefix, translate
from ledgerwork.core.governance.builtin import FCOP
from ledgerwork.interfaces.cli import output, tables
from ledgerwork.interfaces.cli.command import AsJson, Site, argument, command, flag, option
from ledgerwork.interfaces.cli.fcop_workspace import Scan, file_events, find_workspace, scan
from ledgerwork.interfaces.cli.output import count
from ledgerwork.ops import os_signals
from ledgerwork.projections.read.rows import WorkInfo
from ledgerwork.store.connections.interrupts import wait_interruptibly
from ledgerwork.store.connections.settings import LOCAL_FOLDER

_IN_CONFLICT = ("disputed", "quarantined")
# One scan serves a burst of events, so that a busy file cannot keep us scanning without a pause.
_BURST_SECONDS = 0.2


@dataclass(frozen=True)
class Report:
    workspace: str
    files: int
    added: int  # sources
    tasks: dict[str, int]  # by standing
    attention: list[WorkInfo]  # the work items that are not valid
    unreadable: dict[str, str]  # kept, but not understood
    skipped: dict[str, str]  # not kept
    ignored: list[str]

    @property
    def ok(self) -> bool:
        return not (self.unreadable or self.skipped or any(work.standing in _IN_CONFLICT for work in self.attention))


@command
def import_(
    site: Site,
    folder: Annotated[Path, argument("DIR", "The workspace, or the project that holds it.")],
    watch: Annotated[bool, flag("--watch", "Go on importing changes until Ctrl-C.")] = False,
    every: Annotated[str, option("DURATION", "With --watch, the longest pause between scans.")] = "10s",
    prefix: Annotated[str, option("TEXT", "Put this before every id, to keep several workspaces apart.")] = "",
    as_json: AsJson = False,
) -> None:
    """It only reads the folder, and adds only what is new. Exit 1 if a file cannot be read or a task is in conflict."""
    check_prefix(prefix)
    seconds = to_ms(every, "--every") / 1000
    root = find_workspace(folder)
    _check_database(site, root)
    if watch:
        with suppress(os_signals.Interrupted):
            _watch(site, root, prefix, seconds, as_json)
        return
    report = _import(site, root, scan(root), prefix)
    if as_json:
        output.print_json({"ok": report.ok, **vars(report)})
    else:
        _print_report(report, None)
    raise typer.Exit(0 if report.ok else 1)


def _check_database(site: Site, root: Path) -> None:
    if not site.configured_url and LOCAL_FOLDER.resolve().is_relative_to(root):
        raise InvalidValue(
            f"The local database would be inside the workspace {root}, which an import never writes to. "
            "Run this from another folder, or give --database-url."
        )
    if FCOP not in site.client.profile().extensions.lifecycles:
        raise Refused(
            f"The profile has no `{FCOP}` lifecycle, so nothing was imported. Copy `extensions.lifecycles` and "
            "`extensions.superseded_observations` from the built-in profile, and run `ledgerwork profile set`."
        )


def _import(site: Site, root: Path, found: Scan, prefix: str) -> Report:
    """One transaction stores it all, so no reader sees a transition without the observation that goes with it."""
    client = site.client
    translation = translate(found.files, client.sources(SOURCE_PREFIX + prefix), prefix=prefix)
    added = client.ingest(translation.sources).stored if translation.sources else 0
    tasks, others = set(translation.tasks), set(translation.others)
    works = [work for work in client.works() if work.id in tasks or work.id in others]
    return Report(
        workspace=output.printable(str(root)),
        files=len(found.files),
        added=added,
        tasks=dict(Counter(work.standing for work in works if work.id in tasks).most_common()),
        attention=[work for work in works if work.standing != "valid"],
        unreadable=translation.unreadable,
        skipped=found.skipped,
        ignored=found.ignored,
    )


def _watch(site: Site, root: Path, prefix: str, seconds: float, as_json: bool) -> None:
    def no_events(error: OSError) -> None:
        output.note(f"File events are not available ({error.strerror or error}). The scans will find every change.")

    found = imported = last = None
    with file_events(root, no_events) as changed:
        output.note(f"Watching {root}, with a scan at least every {seconds:g} s. Ctrl-C stops it.")
        while True:
            changed.clear()
            found = scan(root, found)
            try:
                if found != imported:
                    report = _import(site, root, found, prefix)
                    if as_json:
                        output.say(output.as_json({"ok": report.ok, **vars(report)}))
                    else:
                        _print_report(report, last)
                    imported, last = found, report
            except DatabaseUnavailable as error:
                output.note(f"{error} The next scan will try again.")
            if wait_interruptibly(changed.wait, seconds):
                time.sleep(_BURST_SECONDS)


def _print_report(report: Report, last: Report | None) -> None:
    """Print the report, without the table rows that `last` already had."""
    standings = ", ".join(f"{number:,} {standing}" for standing, number in report.tasks.items())
    added = f"added {count(report.added, 'source')}" if report.added else "found nothing new"
    tasks = count(sum(report.tasks.values()), "task") + (f": {standings}" if standings else "")
    output.say(f"Read {count(report.files, 'file')} in {report.workspace} and {added}. It has {tasks}.")
    printed = _tables(last) if last else {}
    for (title, columns), rows in _tables(report).items():
        known = set(printed.get((title, columns), ()))
        tables.table(columns, [row for row in rows if row not in known], title)
    if report.attention and not last:
        output.say()
        output.say(f"`ledgerwork work show {report.attention[0].id}` says why, and who may act next.")


def _tables(report: Report) -> dict[tuple[str, tuple[str, ...]], list[tuple[str, ...]]]:
    works = [(work.id, work.state, work.acceptance, work.standing) for work in report.attention]
    return {
        ("Kept, but unreadable", ("file", "why")): [*report.unreadable.items()],
        ("Not imported", ("file", "why")): [
            *report.skipped.items(),
            *((path, "its name is not that of a task, report, issue or review") for path in report.ignored),
        ],
        ("Not valid", ("work", "state", "acceptance", "standing")): [*works],
    }
