"""Checks of our tables: their revision, their guard, and their upkeep."""

from ledgerwork.ops.doctor.checks import Check
from ledgerwork.store import health, roles, schema
from ledgerwork.store.sessions import Session

# Autovacuum starts on the queue at 10,000 dead rows, but looks only once a minute, in which a busy
# fleet leaves several hundred thousand. So the lower bound holds only if it has not come for a while.
_MOST_DEAD_ROWS = 1_000_000
_MOST_NEGLECTED_ROWS = 100_000
_NEGLECT_SECONDS = 300


def revision(name: str, session: Session) -> Check:
    found, needed = schema.revision(session), schema.REVISIONS[-1]
    if found == needed:
        return Check(name, "ok", f"{session.schema!r} is at revision {found}.")
    has = "no Ledgerwork tables" if found is None else f"revision {found}, and {needed} is needed"
    return Check(name, "problem", f"{session.schema!r} has {has}.", "Run `ledgerwork migrate`.")


def guard(name: str, session: Session) -> Check:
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


def role(name: str, session: Session) -> Check:
    if power := roles.power_over_guard(session):
        fix = "Keep it for `migrate` and erasure. Give workers and clients their own: `ledgerwork db-role NAME`."
        return Check(name, "note", f"This role {power}, so it can switch the guard off.", fix)
    return Check(name, "ok", "This role cannot switch the guard off.")


def dead_rows(name: str, session: Session) -> Check:
    live, dead = health.queue_rows(session)
    enabled, seconds_ago = health.queue_vacuuming(session)
    detail, queue = f"The queue has about {dead:,} dead rows and {live:,} live ones.", f'"{session.schema}".queue'
    if health.settings(session, ["autovacuum"])["autovacuum"] == "off":
        return Check(name, "problem", f"{detail} Autovacuum is off.", "Set autovacuum = on for the server.")
    if not enabled:
        fix = f"Run `ALTER TABLE {queue} RESET (autovacuum_enabled)`."
        return Check(name, "problem", f"{detail} Autovacuum is off for it.", fix)
    if dead > (_MOST_NEGLECTED_ROWS if seconds_ago is None or seconds_ago > _NEGLECT_SECONDS else _MOST_DEAD_ROWS):
        return Check(name, "problem", detail, f"End what holds vacuum back, and run `VACUUM {queue}`.")
    return Check(name, "ok", detail)
