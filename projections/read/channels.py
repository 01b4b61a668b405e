"""Reading the facts of channels."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from ledgerwork.projections.read.queries import View, fetch
from ledgerwork.store.connections.session import Session


@dataclass(frozen=True)
class ChannelFact(View):
    """A row of `channel_facts`. The decision and the acknowledgement of one click have the same `record_id`."""

    channel: str
    fact: str
    node: str | None
    path: str | None
    visit: int | None
    state: str
    actor: str | None
    detail: str | None
    since: datetime
    at: datetime
    took_ms: int | None
    repeats: int
    conversation: str | None
    ts: str | None
    delivery_id: str | None
    record_id: str


def facts(session: Session, run_id: str, each: int | None = None) -> list[ChannelFact]:
    """Oldest first. With `each`, only the newest so many of each fact, so that much progress hides no decision.

    Indexes: channel_rows_about, and the primary key.
    """
    rest = """(SELECT *, row_number() OVER (PARTITION BY channel, fact ORDER BY since DESC, number DESC) AS rank
        FROM {s}.channel_facts WHERE run_id = %(id)s OR record_id = %(id)s
    ) t WHERE rank <= coalesce(%(each)s::int, rank) ORDER BY since, number, fact"""
    return fetch(session, ChannelFact, rest, id=run_id, each=each)


class Control(NamedTuple):
    """A control card, and whether its run goes on."""

    run_id: str
    state: str
    thread: str | None
    ts: str | None
    live: bool


_CONTROLS = """
SELECT c.run_id, c.state, c.thread, c.ts, r.finished_at IS NULL AND r.hash IS NOT NULL
FROM {s}.channel_rows c JOIN {s}.run_states r ON r.id = c.run_id
WHERE c.fact = 'card' AND c.node IS NULL AND c.about = c.run_id AND
"""


def control_in(session: Session, channel: str, conversation: str, thread: str) -> Control | None:
    """That of a run which goes on in the thread, or else the newest. Index: channel_rows_thread."""
    query = (
        _CONTROLS
        + """(channel, conversation, thread) = (%(channel)s, %(conversation)s, %(thread)s)
        ORDER BY 5 DESC, since DESC LIMIT 1"""
    )
    rows = session.execute(query, channel=channel, conversation=conversation, thread=thread)
    return Control(*rows[0]) if rows else None


def control_of(session: Session, run_id: str) -> Control | None:
    """The run's first. Index: the primary key."""
    rows = session.execute(_CONTROLS + "c.run_id = %(id)s ORDER BY number LIMIT 1", id=run_id)
    return Control(*rows[0]) if rows else None


class Orphan(NamedTuple):
    """A card that may still have buttons, and that nothing is working on."""

    record_id: str
    number: int
    conversation: str
    ts: str | None
    quarantined: bool


# Each try waits a quarter of the card's age, so a fault that lasts costs few events.
_ORPHANS = """
(SELECT c.run_id, number, conversation, ts, false FROM {s}.channel_rows c JOIN {s}.run_states r ON r.id = c.run_id
 WHERE fact = 'card' AND state IN ('left_open', 'unknown') AND channel = %(channel)s
   AND r.hash IS NOT NULL AND r.erased_at IS NULL
   AND at <= now() - least(greatest(%(pause_ms)s * interval '1 millisecond', (at - since) / 4), interval '6 hours')
   AND NOT EXISTS (SELECT FROM {s}.queue q WHERE q.run_id = c.run_id AND q.run_id || ':' || q.path = c.delivery_id
                   AND q.role = 'delivery')
 ORDER BY at LIMIT %(limit)s)
UNION ALL
(SELECT record_id, number, conversation, ts, true
 FROM {s}.quarantines q JOIN {s}.channel_facts c ON c.record_id = substr(q.stream, 5) AND q.stream LIKE 'run/%%'
 WHERE fact = 'card' AND state IN ('open', 'closing', 'left_open') AND ts IS NOT NULL AND channel = %(channel)s
   AND c.record_id = c.run_id
 LIMIT %(limit)s)
"""


def orphans(session: Session, channel: str, pause_ms: int, limit: int) -> list[Orphan]:
    """Index: channel_rows_unsettled, and for quarantined runs, the primary key."""
    return [Orphan(*row) for row in session.execute(_ORPHANS, channel=channel, pause_ms=pause_ms, limit=limit)]
