"""Checks of the server and the connection. They need none of our tables."""

from ledgerwork.migrations.runner import OLDEST_POSTGRES
from ledgerwork.ops.doctor.checks import MOST_NAMED, Check, some
from ledgerwork.store.connections.database import OwnSession
from ledgerwork.store.connections.session import Session
from ledgerwork.store.diagnostics import health, postgres

# The age limit for what holds vacuum back, if its age in seconds is unknown.
_MOST_TRANSACTIONS = 100_000
_FULLEST = 0.9
_DURABILITY = {
    "fsync": "a power cut can corrupt the database",
    "synchronous_commit": "a crash can lose an attempt's record after its effect has happened",
    "full_page_writes": "a power cut can leave a page half written",
}
# These protect the server's own disk, from which Neon never recovers.
_OF_THE_DISK = ("fsync", "full_page_writes")
# Neon's commits are durable because they wait for this process, which has no row in pg_stat_replication.
_NEON_STANDBY = "walproposer"


def settings(session: Session) -> list[Check]:
    found = health.settings(session, ["server_version", "server_version_num", *_DURABILITY])
    version = f"PostgreSQL {found['server_version']}."
    if int(found["server_version_num"]) // 10_000 < OLDEST_POSTGRES:
        checks = [Check("server", "problem", version, f"Upgrade to PostgreSQL {OLDEST_POSTGRES} or later.")]
    else:
        checks = [Check("server", "ok", version)]
    for name, risk in _DURABILITY.items():
        if found[name] == "off" and name in _OF_THE_DISK and postgres.is_neon(session):
            checks.append(Check(name, "ok", "It is off by design: Neon keeps commits on its safekeepers."))
        elif found[name] == "off":
            fix = f"Set {name} = on for the server, and remove any override for the database, the role or the URL."
            checks.append(Check(name, "problem", f"It is off, so {risk}.", fix))
        else:
            checks.append(Check(name, "ok", f"It is {found[name]}."))
    return checks


def standby(name: str, session: Session) -> Check:
    found = postgres.replication(session)
    if found.in_recovery:
        fix = "Point the URL at the primary, or name both hosts in it."
        return Check(name, "problem", "This server is a standby, so nothing can be written.", fix)
    on_neon = postgres.is_neon(session)
    if on_neon and found.awaited != _NEON_STANDBY:
        detail = "Commits do not wait for Neon's safekeepers, so a crash can lose starts and repeat effects."
        return Check(name, "problem", detail, f"Set synchronous_standby_names = {_NEON_STANDBY}.")
    if not found.awaited:
        if not found.receivers:
            return Check(name, "ok", "There is none.")
        detail = "No commit waits for a standby, so a failover can lose starts and repeat effects."
        return Check(name, "note", detail, "Name one in synchronous_standby_names.")
    if not (found.synchronous or on_neon):
        detail = f"Commits wait for {found.awaited!r}, and no such standby is connected."
        return Check(name, "problem", detail, "Start it, or clear synchronous_standby_names and run without one.")
    if found.commit not in ("on", "remote_apply"):
        detail = f"With synchronous_commit = {found.commit}, a commit does not wait until the standby has it on disk."
        return Check(name, "problem", detail, "Set synchronous_commit = on.")
    return Check(name, "ok", f"Commits wait for {found.awaited!r}.")


def pooler(name: str, session: Session) -> Check:
    assert isinstance(session, OwnSession)
    if not postgres.is_pooled(session):
        return Check(name, "ok", "The connection is direct.")
    fix = "If it pools transactions, give workers a direct `--listen-url`, or `--no-listen`."
    return Check(name, "note", "The connection goes through a pooler, which may pass on no wake-ups.", fix)


def connections(name: str, session: Session) -> Check:
    used, allowed = postgres.connections(session)
    detail = f"{used:,} of {allowed:,} are in use."
    if used >= allowed * _FULLEST:
        fix = "Raise max_connections, or use a pooler. A worker that cannot connect loses its leases."
        return Check(name, "problem", detail, fix)
    return Check(name, "ok", detail)


def transactions(oldest_seconds: float, name: str, session: Session) -> Check:
    """Idle transactions with a snapshot are left to `vacuum`."""
    idle = postgres.idle_transactions(session, oldest_seconds)
    if not idle:
        return Check(name, "ok", "None has been left open without a snapshot.")
    which = some([f"pid {pid} ({seconds:,.0f} s)" for pid, seconds in idle])
    fix = f"Run `SELECT pg_terminate_backend({idle[0][0]})`, and set idle_in_transaction_session_timeout."
    return Check(name, "problem", f"Open and idle: {which}. Any lock that it holds can block a migration.", fix)


def vacuum(oldest_seconds: float, name: str, session: Session) -> Check:
    holders = health.vacuum_holders(session)
    old = [
        holder
        for holder in holders
        if (holder.transactions >= _MOST_TRANSACTIONS if holder.seconds is None else holder.seconds >= oldest_seconds)
    ]
    if old:
        fixes = ", ".join(f"`{_release(holder)}`" for holder in old[:MOST_NAMED])
        detail = f"Held back by {some([_spell(holder) for holder in old])}, so the queue slows down."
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
