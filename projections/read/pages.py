"""Lists that may be long, read a page at a time: the rows after a key, in the order of an index."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ledgerwork.core.events.streams import RUN
from ledgerwork.core.schedules import slots_of
from ledgerwork.projections.read.filters import conditions
from ledgerwork.projections.read.queries import AttemptInfo, DeliveryInfo, EventInfo, InboxItem, RunInfo, V, View, fetch
from ledgerwork.projections.read.schedules import SlotInfo
from ledgerwork.store.connections.session import Session

Key = Sequence[object] | None


@dataclass(frozen=True)
class Attempt(AttemptInfo):
    seq: int  # of the event that started it


@dataclass(frozen=True)
class Delivery(DeliveryInfo):
    number: int


@dataclass(frozen=True)
class _Payload(View):
    payload: Any


def rows(
    session: Session, view: type[V], relation: str, order: Sequence[str], after: Key, limit: int, /, **equal: object
) -> list[V]:
    """Those that pass each filter. `relation` and `order` are SQL, and never a caller's."""
    filters, values = _narrowed(order, ">", after, equal)
    rest = f"{{s}}.{relation} t WHERE {filters} ORDER BY {', '.join(order)} LIMIT %(limit)s"
    return fetch(session, view, rest, limit=limit, **values)


def runs(session: Session, after: Key, limit: int, since: datetime | None, /, **equal: object) -> list[RunInfo]:
    """Newest first. Index: run_states_newest, or run_states_unusual for a status other than succeeded."""
    filters, values = _narrowed(("created_at", "id"), "<", after, equal)
    filters += " AND created_at >= %(since)s" if since else ""
    rest = f"{{s}}.runs t WHERE {filters} ORDER BY created_at DESC, id DESC LIMIT %(limit)s"
    return fetch(session, RunInfo, rest, limit=limit, since=since, **values)


def _narrowed(order: Sequence[str], beyond: str, after: Key, equal: dict[str, object]) -> tuple[str, dict[str, object]]:
    filters, values = conditions(equal)
    key = {f"key{place}": part for place, part in enumerate(after or ())}
    if key:
        filters.append(f"({', '.join(order)}) {beyond} ({', '.join(f'%({name})s' for name in key)})")
    return " AND ".join(filters) or "true", values | key


_INBOX_TEXTS = ("run_id", "work_id", "node", "kind", "reason", "who")


def inbox(session: Session, after: Key, limit: int) -> list[InboxItem]:
    """Oldest first. An item has no id, so all of it is its key."""
    order = ["since", *(f"coalesce({column}, '') COLLATE \"C\"" for column in _INBOX_TEXTS)]
    return rows(session, InboxItem, "inbox", order, after, limit)


def inbox_key(item: InboxItem) -> tuple[object, ...]:
    return (item.since, *(item[column] or "" for column in _INBOX_TEXTS))


def events(session: Session, stream: str, after: int, limit: int) -> list[EventInfo]:
    return rows(session, EventInfo, "events", ["seq"], [after], limit, stream=stream)


def slots(session: Session, name: str, before: datetime | None, limit: int) -> list[SlotInfo]:
    """Newest first."""
    rest = """{s}.schedule_slots t WHERE stream > %(first)s AND stream < %(last)s
        AND slot < coalesce(%(before)s::timestamptz, 'infinity') ORDER BY stream DESC LIMIT %(limit)s"""
    return fetch(session, SlotInfo, rest, first=slots_of(name), last=slots_of(name) + "~", before=before, limit=limit)


def run_input(session: Session, run_id: str) -> Any:
    """From the log, since the table's copy is not exact."""
    found = fetch(session, _Payload, "{s}.events t WHERE stream = %(stream)s AND seq = 1", stream=RUN + run_id)
    return found[0].payload if found else None


def source_numbers(session: Session, prefix: str, after: int, limit: int) -> list[int]:
    query = """SELECT number FROM {s}.sources WHERE number > %(after)s AND starts_with(id, %(prefix)s::text)
        ORDER BY number LIMIT %(limit)s"""
    return [number for (number,) in session.execute(query, after=after, prefix=prefix, limit=limit)]
