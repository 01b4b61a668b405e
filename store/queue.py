"""Claims, heartbeats and presence. None of these statements ever waits for a row's lock."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ledgerwork.core.events.chain import Head
from ledgerwork.core.events.runs import StepId
from ledgerwork.store import bulk
from ledgerwork.store.connections.session import Hot, Rows, Session


class Offer(NamedTuple):
    """What a worker can run."""

    queues: frozenset[str]
    handlers: frozenset[str]


class Due(NamedTuple):
    """A queue row whose time has come. With `attempt`, that is the end of a lease."""

    run_id: str
    step_id: StepId
    attempt: int | None
    head: Head
    kind: str


# Index: queue_due, once for each queue. The run's row is locked with the queue's, so a run that someone
# else holds is passed over without using up the limit.
_CLAIM = Hot(f"""
SELECT c.run_id, c.node, c.path, c.visit, c.role, c.attempt, c.seq, c.hash, c.kind
FROM jsonb_array_elements_text(%(queues)s::jsonb) wanted, LATERAL (
    SELECT q.*, r.seq, r.hash FROM {{s}}.queue q JOIN {{s}}.run_states r ON {bulk.by_key(["r.id"], ["q.run_id"])}
    WHERE q.queue = wanted AND q.priority = %(priority)s AND q.paused IS NULL
      AND q.due_at <= {bulk.to_instant("%(now)s")}
      AND %(handlers)s::jsonb ? q.handler AND NOT %(avoid)s::jsonb ? q.run_id
      AND (%(only)s::text IS NULL OR q.run_id = %(only)s) AND (%(takeovers)s OR q.attempt IS NULL)
    ORDER BY q.due_at LIMIT %(count)s
    FOR NO KEY UPDATE OF q, r SKIP LOCKED
) c ORDER BY c.due_at LIMIT %(count)s
""")


def claim(
    session: Session,
    offer: Offer,
    now: int,
    count: int,
    *,
    avoid: Collection[str],
    only: str | None,
    takeovers: bool,
    priority: int = 0,
) -> list[Due]:
    """Lock the oldest rows of this priority that are due, with their runs."""
    rows = session.execute(
        _CLAIM,
        queues=bulk.encode(offer.queues),
        handlers=as_set(offer.handlers),
        avoid=as_set(avoid),
        now=now,
        count=count,
        only=only,
        takeovers=takeovers,
        priority=priority,
    )
    return [
        Due(run_id, StepId(node, path, visit, role), attempt, Head(seq, hash_ or b""), kind)
        for run_id, node, path, visit, role, attempt, seq, hash_, kind in rows
    ]


def as_set(names: Collection[str]) -> str:
    """The names as the keys of a JSON object, which the operator `?` searches by bisection."""
    return bulk.encode(dict.fromkeys(names, True))


class QueueState(NamedTuple):
    """What a worker needs to know before it claims."""

    priorities: list[int]  # those that may have something due, highest first
    next_due: int | None  # of the rows that are not due yet
    next_check: int | None  # when a concurrency key is next to be checked for free permits, perhaps in the past
    unusual: bool  # some row has a priority, or has been set aside


_NOW = bulk.to_instant("%(now)s")
_OF_LEVEL = "FROM {s}.queue WHERE queue = wanted AND paused IS NULL AND priority"

# Indexes: queue_due, line_checks_due and queue_unusual, for one entry of each.
_STATE = Hot(f"""
SELECT {bulk.from_instant("min(q.due_at)")}, (SELECT {bulk.from_instant("min(due_at)")} FROM {{s}}.line_checks),
       (SELECT true FROM {{s}}.queue WHERE paused IS NOT NULL OR priority <> 0 ORDER BY paused, due_at LIMIT 1)
FROM jsonb_array_elements_text(%(queues)s::jsonb) wanted, LATERAL (
    SELECT due_at {_OF_LEVEL} = 0 AND due_at > coalesce({_NOW}, now()) ORDER BY due_at LIMIT 1) q
""")

# Steps through queue_due from each priority to the next.
_LEVELS = f"""
WITH RECURSIVE levels AS (
    SELECT wanted, 32767::smallint AS level FROM jsonb_array_elements_text(%(queues)s::jsonb) wanted
    UNION ALL
    SELECT wanted, lower.priority FROM levels, LATERAL (
        SELECT priority {_OF_LEVEL} < level AND due_at IS NOT NULL ORDER BY priority DESC LIMIT 1) lower
)
SELECT level, bool_or((SELECT true {_OF_LEVEL} = level AND due_at <= {_NOW} ORDER BY due_at LIMIT 1)),
       {bulk.from_instant(f"min((SELECT due_at {_OF_LEVEL} = level AND due_at > {_NOW} ORDER BY due_at LIMIT 1))")}
FROM levels GROUP BY level ORDER BY level DESC
"""


def prefetch_state(session: Session, offer: Offer) -> Rows:
    """Send the query of `read_state` early. It is as of the transaction's start, so `next_due` may have passed."""
    return session.defer(_STATE, queues=bulk.encode(offer.queues), now=None)


def read_state(session: Session, offer: Offer, now: int, prefetched: Rows | None = None) -> QueueState:
    """At most one statement, unless priorities or pauses are in use."""
    queues = bulk.encode(offer.queues)
    next_due, next_check, unusual = (prefetched or session.execute(_STATE, queues=queues, now=now))[0]
    if not unusual:
        return QueueState([0], next_due, next_check, False)
    levels = session.execute(_LEVELS, queues=queues, now=now)
    next_due = min((instant for _, _, instant in levels if instant), default=None)
    return QueueState([level for level, due, _ in levels if due], next_due, next_check, True)


_SAME_STEP = bulk.by_key(
    ["q.run_id", "q.node", "q.path", "q.visit", "q.role"], ["r->>0", "r->>1", "r->>2", "(r->>3)::int", "r->>4"]
)

_POSTPONE = bulk.bind(f"""
UPDATE {{s}}.queue q SET due_at = {bulk.to_instant("r->>5")} FROM jsonb_array_elements($rows) r WHERE {_SAME_STEP}
""")


def postpone(session: Session, steps: Sequence[tuple[str, StepId, int]]) -> None:
    """Look at these steps again at the given instants. The caller holds their runs."""
    session.execute(_POSTPONE, rows=bulk.encode([(run_id, *step_id, due) for run_id, step_id, due in steps]))


class Beat(NamedTuple):
    renewed: bool
    cancelling: bool


# A worker that is still in a call also holds off that step's reconciler, even if the attempt has timed
# out or been taken over: the answer is about to be known, and any other could be wrong.
_RENEW = bulk.bind(f"""
WITH beats AS MATERIALIZED (
    SELECT n, r, mine.* FROM jsonb_array_elements($rows) WITH ORDINALITY held(r, n) LEFT JOIN LATERAL (
        SELECT true AS locked, q.attempt FROM {{s}}.queue q WHERE {_SAME_STEP}
        AND (q.attempt = (r->>5)::int OR (q.attempt IS NULL AND q.kind = 'reconcile' AND (r->>6)::bool))
        FOR NO KEY UPDATE SKIP LOCKED) mine ON true
), renewed AS (
    UPDATE {{s}}.queue q SET due_at = greatest(q.due_at, clock_timestamp() + %(lease_ms)s * interval '1 millisecond')
    FROM beats WHERE locked AND {_SAME_STEP}
)
SELECT attempt IS NOT NULL, coalesce((SELECT cancelling FROM {{s}}.run_states WHERE id = r->>0), false)
    OR coalesce((
        SELECT error->>'reason' = 'superseded' FROM {{s}}.attempt_states WHERE (run_id, seq) = (r->>0, (r->>5)::int)
    ), false)
FROM beats ORDER BY n
""")


def renew(session: Session, held: Sequence[tuple[str, StepId, int, bool]], lease_ms: int) -> list[Beat]:
    """Renew the leases of (run, step, attempt, still in its call), and answer for each in order."""
    rows = [(run_id, *step_id, attempt, calling) for run_id, step_id, attempt, calling in held]
    return [Beat(*row) for row in session.execute(_RENEW, rows=bulk.encode(rows), lease_ms=lease_ms)]


def announce(session: Session, worker_id: str, name: str, offer: Offer, lease_ms: int) -> None:
    """Say that this worker is alive for another lease, and forget those that have been gone for an hour."""
    session.execute(
        """
        WITH forgotten AS (
            DELETE FROM {s}.workers WHERE id IN (
                SELECT id FROM {s}.workers WHERE alive_until < now() - interval '1 hour' AND id <> %(id)s
                FOR UPDATE SKIP LOCKED)
        )
        INSERT INTO {s}.workers (id, name, queues, handlers, started_at, alive_until)
        VALUES (%(id)s, %(name)s, %(queues)s::text[], %(handlers)s::text[], now(),
                now() + %(lease_ms)s * interval '1 millisecond')
        ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until
        """,
        id=worker_id,
        name=name,
        queues=sorted(offer.queues),
        handlers=sorted(offer.handlers),
        lease_ms=lease_ms,
    )


def withdraw(session: Session, worker_id: str) -> None:
    session.execute("DELETE FROM {s}.workers WHERE id = %(id)s", id=worker_id)
