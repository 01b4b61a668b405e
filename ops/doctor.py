"""The checks of `ledgerwork doctor`. A problem puts runs at risk or holds them up; a note is worth knowing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from ledgerwork.core.errors import LedgerworkError, UsageError
from ledgerwork.migrations.runner import OLDEST_POSTGRES
from ledgerwork.store import health, schema
from ledgerwork.store.database import Database
from ledgerwork.store.sessions import Session

# Autovacuum starts on the queue at 10,000 dead rows, but looks only once a minute, in which a busy
# fleet leaves several hundred thousand.
_MOST_DEAD_ROWS = 1_000_000
# For a holder whose age in seconds cannot be seen.
_MOST_TRANSACTIONS = 100_000
_MOST_NAMED = 5
_DURABILITY = {
    "fsync": "a power cut can corrupt the database",
    "synchronous_commit": "a crash can lose an attempt's record after its effect has happened",
    "full_page_writes": "a power cut can leave a page half written",
}


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "note", "problem"]
    detail: str
    fix: str | None = None


def examine(find_database: Callable[[], Database], oldest_seconds: float) -> list[Check]:
    """Every check that can be made. One that cannot is itself a problem, and does not stop the others."""
    try:
        database = find_database()
        checks = [Check("connection", "ok", f"Connected to {database.address}."), *database.read(_server)]
    except UsageError:
        raise
    except LedgerworkError as error:
        return [Check("connection", "problem", str(error))]

    def make(name: str, check: Callable[[str, Session], Check]) -> Check:
        try:
            return database.read(partial(check, name))
        except LedgerworkError as error:
            return Check(name, "problem", str(error))

    checks += [make("vacuum", partial(_vacuum, oldest_seconds)), make("schema", _schema)]
    if checks[-1].status == "ok":
        ours = {"guard": _guard, "workers": _workers, "due_steps": _due, "dead_rows": _dead_rows, "inbox": _inbox}
        checks += [make(name, check) for name, check in ours.items()]
    return checks


def _server(session: Session) -> list[Check]:
    found = health.settings(session, ["server_version", "server_version_num", *_DURABILITY])
    version = f"PostgreSQL {found['server_version']}."
    if int(found["server_version_num"]) // 10_000 < OLDEST_POSTGRES:
        checks = [Check("server", "problem", version, f"Upgrade to PostgreSQL {OLDEST_POSTGRES} or later.")]
    else:
        checks = [Check("server", "ok", version)]
    for name, risk in _DURABILITY.items():
        if found[name] == "off":
            fix = f"Set {name} = on for the server, and remove any override for the database, the role or the URL."
            checks.append(Check(name, "problem", f"It is off, so {risk}.", fix))
        else:
            checks.append(Check(name, "ok", f"It is {found[name]}."))
    return checks


def _schema(name: str, session: Session) -> Check:
    found, needed = schema.revision(session), schema.REVISIONS[-1]
    if found == needed:
        return Check(name, "ok", f"{session.schema!r} is at revision {found}.")
    has = "no Ledgerwork tables" if found is None else f"revision {found}, and {needed} is needed"
    return Check(name, "problem", f"{session.schema!r} has {has}.", "Run `ledgerwork migrate`.")


def _guard(name: str, session: Session) -> Check:
    enabled, ours = health.guard_enabled(session), f'"{session.schema}"'
    if enabled:
        return Check(name, "ok", "The log refuses every change but an erasure that is on record.")
    if enabled is None:
        triggers = (f"CREATE OR REPLACE TRIGGER {trigger} {made}" for trigger, made in health.GUARDS.items())
        repair = "; ".join(triggers).replace("{s}", ours)
    else:
        repair = f"ALTER TABLE {ours}.events " + ", ".join(f"ENABLE TRIGGER {trigger}" for trigger in health.GUARDS)
    detail = f"The log's guard is {'missing' if enabled is None else 'disabled'}, so history can be changed."
    return Check(name, "problem", detail, f"Run `{repair}`, then `ledgerwork audit`.")


def _workers(name: str, session: Session) -> Check:
    if names := health.live_workers(session):
        return Check(name, "ok", f"{len(names):,} alive: {_some(names)}.")
    return Check(name, "note", "None is alive.", "Start one with `ledgerwork worker MODULE:APP`.")


def _due(name: str, session: Session) -> Check:
    waiting = [
        f"{each.handler} on the queue {each.queue!r} ({each.steps:,} due, for up to {each.seconds:,.0f} s)"
        for each in health.unserved(session)
    ]
    if not waiting:
        return Check(name, "ok", "No step that is due lacks a worker.")
    fix = "Start a worker of the app that has them, at that version and on that queue."
    return Check(name, "problem", f"No live worker has {_some(waiting)}.", fix)


def _vacuum(oldest_seconds: float, name: str, session: Session) -> Check:
    holders = health.vacuum_holders(session)
    old = [
        holder
        for holder in holders
        if (holder.transactions >= _MOST_TRANSACTIONS if holder.seconds is None else holder.seconds >= oldest_seconds)
    ]
    if old:
        fixes = ", ".join(f"`{_release(holder)}`" for holder in old[:_MOST_NAMED])
        detail = f"Held back by {_some([_spell(holder) for holder in old])}, so the queue slows down."
        return Check(name, "problem", detail, f"Let it finish, or if nobody needs it, run {fixes}.")
    oldest = f" The oldest is {_spell(holders[0])}." if holders else ""
    return Check(name, "ok", f"Nothing old holds it back.{oldest}")


def _spell(holder: health.Holder) -> str:
    what = {
        "session": f"the snapshot of pid {holder.name}",
        "slot": f"the replication slot {holder.name!r}",
        "prepared": f"the prepared transaction {holder.name!r}",
    }[holder.kind]
    seconds = "" if holder.seconds is None else f"{holder.seconds:,.0f} s and "
    return f"{what} ({holder.about}; {seconds}{holder.transactions:,} transactions old)"


def _release(holder: health.Holder) -> str:
    literal = "'" + holder.name.replace("'", "''") + "'"
    return {
        "session": f"SELECT pg_terminate_backend({holder.name})",
        "slot": f"SELECT pg_drop_replication_slot({literal})",
        "prepared": f"ROLLBACK PREPARED {literal}",
    }[holder.kind]


def _dead_rows(name: str, session: Session) -> Check:
    live, dead = health.queue_rows(session)
    detail = f"The queue has about {dead:,} dead rows and {live:,} live ones."
    if health.settings(session, ["autovacuum"])["autovacuum"] == "off":
        return Check(name, "problem", f"{detail} Autovacuum is off.", "Set autovacuum = on for the server.")
    if dead > _MOST_DEAD_ROWS:
        return Check(name, "problem", detail, f'End what holds vacuum back, and run `VACUUM "{session.schema}".queue`.')
    return Check(name, "ok", detail)


def _inbox(name: str, session: Session) -> Check:
    if size := health.inbox_size(session):
        return Check(name, "note", f"Waiting for a person: {size:,}.", "See `ledgerwork inbox`.")
    return Check(name, "ok", "It is empty.")


def _some(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
