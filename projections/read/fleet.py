"""The fleet as its operator sees it: queues, workers, and what is paused."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from ledgerwork.core.events.flow_control import Paused
from ledgerwork.projections.read.queries import EventInfo, View, fetch
from ledgerwork.store.connections.session import Session


@dataclass(frozen=True)
class QueueInfo(View):
    """Each step is counted once. The queue `(engine)` has the timers, and the runs that wait at a gate or a limit."""

    name: str
    depth: int  # due, and waiting only for a worker (or for the queue to be resumed)
    age_seconds: float  # how long the oldest of those has been due, or 0
    running: int
    scheduled: int  # due later, as after a backoff
    limited: int  # waiting for their turn under a limit
    held: int  # set aside, because their workflow is paused
    paused: bool
    workers: int  # that are alive, and serve it


@dataclass(frozen=True)
class WorkerInfo(View):
    """One that has died is listed for an hour. `running` counts the open attempts under its name."""

    id: str
    name: str
    queues: list[str]
    handlers: list[str]
    running: int
    started_at: datetime
    alive_until: datetime
    alive: bool


@dataclass(frozen=True)
class PauseInfo(View):
    kind: str  # "queue" or "workflow"
    name: str
    paused_by: str
    paused_at: datetime
    note: str | None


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
    return fetch(session, QueueInfo, _QUEUES)


_WORKERS = """(
SELECT w.*, alive_until > now() AS alive, coalesce(running, 0) AS running FROM {s}.workers w LEFT JOIN (
    SELECT (SELECT actor FROM {s}.events WHERE (stream, seq) = ('run/' || q.run_id, q.attempt)) AS name,
           count(*) AS running
    FROM {s}.queue q WHERE q.attempt IS NOT NULL GROUP BY 1
) busy USING (name)) t ORDER BY name, started_at"""


def workers(session: Session) -> list[WorkerInfo]:
    return fetch(session, WorkerInfo, _WORKERS)


def pauses(history: Iterable[EventInfo]) -> list[PauseInfo]:
    """What is paused now, by the events of the stream of pauses. The view `pauses` gives the same."""
    last = {(event.data["kind"], event.data["name"]): event for event in history}
    return [
        PauseInfo(*what, event.actor, event.at, event.data.get("note"))
        for what, event in sorted(last.items())
        if event.type == Paused.type
    ]
