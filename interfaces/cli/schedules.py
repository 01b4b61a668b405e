"""Commands about schedules."""

from collections import Counter
from datetime import UTC, datetime
from itertools import islice
from shlex import quote
from typing import Annotated

import typer

from ledgerwork.core import cron
from ledgerwork.core.durations import from_datetime, spell
from ledgerwork.core.times import read_time
from ledgerwork.interfaces.cli import output, tables
from ledgerwork.interfaces.cli.command import AsJson, DryRun, Site, argument, option, subcommand
from ledgerwork.projections.read.rows import ScheduleInfo

schedule = typer.Typer()

_Name = Annotated[str, argument("NAME", "The schedule's name: by default, its workflow's.")]


@subcommand(schedule)
def list_(site: Site, as_json: AsJson = False) -> None:
    """List the schedules, with each one's next slot in its own zone."""
    found = site.client.schedules()
    if as_json:
        output.print_json([_plain(each) for each in found])
    elif found:
        rows = [(s.name, s.workflow, s.cron, s.timezone, s.state, _local(s.next_at, s), s.last_run_id) for s in found]
        tables.table(("name", "workflow", "cron", "timezone", "state", "next", "last run"), rows)
    else:
        output.note("No schedules yet. An app declares one with app.schedule, and its worker registers it.")
    _mention_overdue(found)
    _mention_missed(site, found)


@subcommand(schedule)
def show(
    site: Site,
    name: _Name,
    limit: Annotated[int, option("N", "The most slots to list.", min=1, max=10**9)] = 20,
    as_json: AsJson = False,
) -> None:
    """Show a schedule, and what became of its latest slots."""
    handle = site.client.schedule(name)
    info, slots = handle.info(), handle.slots(limit)
    if as_json:
        output.print_json(_plain(info) | {"slots": slots})
    else:
        terms = {key: info[key] for key in ("name", "workflow", "cron", "timezone", "missed", "overlap")}
        terms |= {"tolerance": spell(round(info.tolerance.total_seconds() * 1000)), "input": output.preview(info.input)}
        changed = f"{_local(info.changed_at, info)} by {info.changed_by}"
        tables.fields(terms | {"state": info.state, "next": _local(info.next_at, info), "changed": changed})
        rows = [(_local(s.slot, info), "backfilled" if s.backfill else s.outcome, s.run_id or s.reason) for s in slots]
        tables.table(("slot", "outcome", "run or reason"), rows, "Slots")
    _mention_overdue([info])
    _mention_missed(site, [info])


@subcommand(schedule)
def pause(site: Site, name: _Name, as_json: AsJson = False) -> None:
    """Start no more runs until `resume`. A deploy does not end the pause."""
    _report(site.client.schedule(name).pause(), as_json)


@subcommand(schedule)
def resume(site: Site, name: _Name, as_json: AsJson = False) -> None:
    """Go on from the next slot. `backfill` starts those that passed meanwhile."""
    _report(site.client.schedule(name).resume(), as_json)


@subcommand(schedule)
def remove(site: Site, name: _Name, as_json: AsJson = False) -> None:
    """End a schedule, even for workers that still declare it. Its runs and its record stay."""
    _report(site.client.schedule(name).remove(), as_json)


@subcommand(schedule)
def backfill(
    site: Site,
    name: _Name,
    start: Annotated[str | None, option("TIME", "A time, by default in its zone, or how long ago.", "--from")] = None,
    end: Annotated[str | None, option("TIME", "Both ends count. Default: now.", "--to")] = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Start a run for each missed slot, or with --from, for each past slot that has none."""
    handle = site.client.schedule(name)
    results = handle.backfill(start, end, dry_run=dry_run)
    if as_json:
        output.print_json(results)
    elif results:
        info, words = handle.info(), {"started": "would start"} if dry_run else {}
        rows = [(_local(r.slot, info), words.get(r.outcome, r.outcome), r.run_id) for r in results]
        tables.table(("slot", "outcome", "run"), rows)
    counts = Counter(result.outcome for result in results)
    tally = f"{output.count(counts['started'], 'run')} for {output.count(len(results), 'slot')}"
    output.note(f"Would start {tally}. Nothing has changed." if dry_run else f"Started {tally}.")
    if counts["pending"]:
        output.note("The schedule has yet to come to the pending slots. Its policies decide them once a worker does.")


@subcommand(schedule)
def dismiss(site: Site, name: _Name, as_json: AsJson = False) -> None:
    """Record that a schedule's missed slots need no run."""
    slots = site.client.schedule(name).dismiss()
    output.report(as_json, slots, f"Dismissed {output.count(len(slots), 'missed slot')}.")


@schedule.command()
def preview(
    line: Annotated[str, argument("EXPR", "A cron line, in quotes, such as '0 9 * * mon-fri'.")],
    timezone: Annotated[str, option("ZONE", "Such as Europe/Berlin.")] = "UTC",
    start: Annotated[
        str | None, option("TIME", "A time, by default in the zone, or how long ago. Default: now.", "--from")
    ] = None,
    count: Annotated[int, option("N", "How many times to print.", min=1, max=10_000)] = 5,
    as_json: AsJson = False,
) -> None:
    """Print the times at which a cron line fires, at or after --from. It needs no database."""
    cron.check(line, timezone)
    first = read_time("now" if start is None else start, "--from", timezone, from_datetime(datetime.now(UTC)))
    times = [cron.local(slot, timezone) for slot in islice(cron.fires(line, timezone, first - 1), count)]
    output.report(as_json, [time.isoformat() for time in times], *(f"{time.isoformat()}  {time:%A}" for time in times))


def _plain(info: ScheduleInfo) -> dict[str, object]:
    return vars(info) | {"tolerance": info.tolerance.total_seconds()}


def _local(moment: datetime | None, info: ScheduleInfo) -> str | None:
    return cron.local(from_datetime(moment), info.timezone).isoformat(timespec="seconds") if moment else None


def _report(info: ScheduleInfo, as_json: bool) -> None:
    if as_json:
        output.print_json(_plain(info))
    else:
        upcoming = f" Its next slot is {_local(info.next_at, info)}." if info.next_at else ""
        output.say(f"The schedule {info.name!r} is {info.state}.{upcoming}")


def _mention_overdue(schedules: list[ScheduleInfo]) -> None:
    for each in schedules:
        if each.next_at and each.next_at + each.tolerance < datetime.now(UTC):
            waits = "It waits for its last run, or no" if each.overlap == "wait" else "No"
            output.note(
                f"{each.name!r} is overdue. {waits} live worker declares it, or one has logged why it cannot fire."
            )


def _mention_missed(site: Site, schedules: list[ScheduleInfo]) -> None:
    for each in schedules:
        if slots := site.client.schedule(each.name).missed():
            name = quote(each.name)
            output.note(
                f"{each.name!r} has missed {output.count(len(slots), 'slot')}, from {_local(slots[0], each)} on. "
                f"Run `ledgerwork schedule backfill {name}`, or `ledgerwork schedule dismiss {name}`."
            )
