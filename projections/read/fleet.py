"""Queues and workers, as their operator sees them."""

from sqlalchemy import func, select

from ledgerwork.core.events.streams import RUN
from ledgerwork.projections.read import raw, sql
from ledgerwork.projections.read.rows import QueueInfo, WorkerInfo
from ledgerwork.store.connections.session import Session
from ledgerwork.store.schema import tables

_QUEUES = """(
WITH counted AS (
    SELECT queue AS name, count(*) FILTER (WHERE state = 'due') AS depth,
           min(due_at) FILTER (WHERE state = 'due') AS oldest,
           count(*) FILTER (WHERE state = 'running') AS running, count(*) FILTER (WHERE state = 'later') AS scheduled,
           count(*) FILTER (WHERE state = 'limited') AS limited, count(*) FILTER (WHERE state = 'held') AS held
    FROM (
        SELECT queue, due_at, CASE WHEN attempt IS NOT NULL THEN 'running' WHEN paused IS NOT NULL THEN 'held'
            WHEN due_at IS NULL THEN 'limited' WHEN due_at > now() THEN 'later' ELSE 'due' END AS state
        FROM {s}.queue) q
    GROUP BY queue
), served AS (
    SELECT served COLLATE "C" AS name, count(*) AS workers FROM {s}.workers, unnest(queues) served
    WHERE alive_until > now() GROUP BY 1
), stopped AS (
    SELECT name COLLATE "C" AS name, true AS paused FROM {s}.pauses WHERE kind = 'queue'
)
SELECT name, coalesce(depth, 0) AS depth, coalesce(extract(epoch FROM now() - oldest)::float, 0) AS age_seconds,
       coalesce(running, 0) AS running, coalesce(scheduled, 0) AS scheduled, coalesce(limited, 0) AS limited,
       coalesce(held, 0) AS held, coalesce(paused, false) AS paused, coalesce(workers, 0) AS workers
FROM counted FULL JOIN served USING (name) FULL JOIN stopped USING (name)
) t ORDER BY name"""


def queues(session: Session) -> list[QueueInfo]:
    """Every queue that has steps, a live worker or a pause. It reads the whole queue table."""
    return raw.fetch(session, QueueInfo, _QUEUES)


_worker, _call, _event = tables.workers.c, tables.queue.c, tables.events.c
_CALLER = select(_event.actor).where(_event.stream == RUN + _call.run_id, _event.seq == _call.attempt).scalar_subquery()
_calls = select(_CALLER.label("name")).where(_call.attempt.is_not(None)).subquery().c
_BUSY = select(_calls.name, func.count().label("running")).group_by(_calls.name).subquery()
_STATE = ((_worker.alive_until > func.now()).label("alive"), func.coalesce(_BUSY.c.running, 0).label("running"))
_WORKERS = select(tables.workers, *_STATE).outerjoin(_BUSY, _BUSY.c.name == _worker.name)
_WORKERS = _WORKERS.order_by(_worker.name, _worker.started_at)


def workers(session: Session) -> list[WorkerInfo]:
    return sql.fetch(session, WorkerInfo, _WORKERS)
