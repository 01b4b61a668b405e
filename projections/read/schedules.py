"""What is read about schedules. Their views are of the log itself, so there is no table to go stale."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from ledgerwork.core.schedules import MISSED, slots_of
from ledgerwork.projections.read.queries import View, fetch
from ledgerwork.store import bulk, log
from ledgerwork.store.connections.session import Session


@dataclass(frozen=True)
class ScheduleInfo(View):
    name: str
    workflow: str
    cron: str
    timezone: str
    missed: str
    overlap: str
    tolerance: timedelta
    input: Any
    state: str
    next_at: datetime | None
    last_slot: datetime | None
    last_run_id: str | None
    changed_at: datetime
    changed_by: str


@dataclass(frozen=True)
class SlotInfo(View):
    slot: datetime
    outcome: str
    reason: str | None
    run_id: str | None
    backfill: bool
    recorded_at: datetime
    recorded_by: str


def schedules(session: Session) -> list[ScheduleInfo]:
    return fetch(session, ScheduleInfo, "{s}.schedules t ORDER BY name")


def slots(session: Session, name: str, limit: int | None) -> list[SlotInfo]:
    """Newest first. Index: the log's primary key."""
    rest = "{s}.schedule_slots t WHERE stream > %(first)s AND stream < %(last)s ORDER BY stream DESC LIMIT %(limit)s"
    return fetch(session, SlotInfo, rest, first=slots_of(name), last=slots_of(name) + "~", limit=limit)


def missed(session: Session, name: str | None = None) -> dict[str, list[datetime]]:
    """For this schedule, or each that has any: the slots that were owed a run and have none, oldest first.

    Those under its former names count. Index: the log's primary key, over all of each schedule's slots.
    """
    query = f"""
        WITH wanted AS (
            SELECT name FROM {{s}}.schedules
            WHERE state <> 'removed' AND missed <> 'skip' AND name = coalesce(%(name)s::text, name)
        ), names AS (
            SELECT name, 'slot/' || name AS prefix FROM wanted
            UNION
            SELECT name, 'slot/' || split_part(ref->>'target', '/', 2)
            FROM wanted JOIN {{s}}.events ON stream = 'schedule/' || name, json_array_elements(refs) ref
        )
        SELECT DISTINCT n.name, e.slot::timestamptz FROM names n
        CROSS JOIN LATERAL (
            SELECT split_part(stream, '/', 3) AS slot FROM {{s}}.events
            WHERE stream > n.prefix || '/' AND stream < n.prefix || '0'
              AND type = 'slot.skipped' AND data->>'reason' = ANY({bulk.TEXTS})
            OFFSET 0
        ) e
        WHERE NOT EXISTS (
            SELECT FROM names o JOIN {{s}}.events later ON later.stream = o.prefix || '/' || e.slot
            WHERE o.name = n.name AND later.type <> 'slot.skipped'
            OFFSET 0
        )
        ORDER BY 1, 2"""
    found: dict[str, list[datetime]] = {}
    for schedule, slot in session.execute(query, name=name, texts=bulk.encode(list(MISSED))):
        found.setdefault(schedule, []).append(slot.astimezone(UTC))
    return found


def waits(session: Session, names: Collection[str]) -> dict[str, float]:
    """For each of these schedules that is active, the seconds until its next slot, by the database's clock."""
    query = f"""SELECT name, {bulk.from_instant("next_at")} FROM {{s}}.schedules
        WHERE state = 'active' AND name = ANY({bulk.TEXTS})"""
    rows, now = session.execute(query, texts=bulk.encode(list(names))), log.now(session)
    return {name: (instant - now) / 1e6 for name, instant in rows}
