"""Setting aside the queue rows of paused workflows, so that claims do not have to read past them.

The log decides what is paused, and no step of a paused workflow starts, whatever these rows say. A worker sets rows
aside when a claim meets one, and brings them back when it finds that their workflow has been resumed.
"""

from collections.abc import Collection

from ledgerwork.store import bulk
from ledgerwork.store.connections.session import Session
from ledgerwork.store.permits import KEY, first_waiting, same_step
from ledgerwork.store.queue import Offer

# How many rows one batch moves. Their runs are locked meanwhile, and the worker's results wait.
_ROWS_A_BATCH = 2000
_LEAST_ROWS_A_KEY = 10

_OF_PAUSED_RUNS = f"""
SELECT {KEY}, workflow FROM front, LATERAL (
    SELECT workflow FROM {{s}}.run_states WHERE id = run_id AND workflow = ANY(%(workflows)s::text[])
    FOR NO KEY UPDATE SKIP LOCKED) r
"""

# Index: queue_due.
_SET_ASIDE = f"""
WITH front AS MATERIALIZED (
    SELECT q.* FROM unnest(%(queues)s::text[]) wanted, LATERAL (
        SELECT {KEY} FROM {{s}}.queue
        WHERE queue = wanted AND priority = %(priority)s AND paused IS NULL AND due_at <= {bulk.to_instant("%(now)s")}
          AND handler = ANY(%(handlers)s::text[]) AND attempt IS NULL AND role <> 'delivery'
        ORDER BY due_at LIMIT %(count)s) q
), locked AS MATERIALIZED ({_OF_PAUSED_RUNS}), aside AS (
    UPDATE {{s}}.queue q SET paused = l.workflow FROM locked l WHERE {same_step("q", "l")} RETURNING q.*
)
SELECT DISTINCT line FROM aside a, LATERAL (
    SELECT line FROM {{s}}.turns t WHERE a.kind = 'limited' AND {same_step("t", "a")} AND NOT serial OFFSET 0) t
"""

# Other workflows may share a concurrency key, and must not wait behind those that are paused.
_PAUSE_REQUESTS = f"""
WITH front AS MATERIALIZED (
    SELECT t.* FROM unnest({bulk.TEXTS}) l, LATERAL (
        SELECT * FROM {{s}}.turns WHERE line = l AND state = 'called' UNION ALL ({first_waiting("l", "%(count)s")})) t
    WHERE NOT serial
), locked AS MATERIALIZED ({_OF_PAUSED_RUNS}), aside AS (
    UPDATE {{s}}.turns t SET state = 'paused' FROM locked l
    WHERE {same_step("t", "l")} AND t.state || '' IN ('called', 'waiting') RETURNING t.*, l.workflow
), withdrawn AS (
    UPDATE {{s}}.queue q SET paused = a.workflow, due_at = NULL FROM aside a WHERE {same_step("q", "a")}
)
INSERT INTO {{s}}.line_checks (line, due_at) SELECT DISTINCT line, now() FROM aside
"""


def set_aside(session: Session, offer: Offer, priority: int, workflows: Collection[str], now: int) -> None:
    paused = sorted(workflows)
    keys = session.execute(
        _SET_ASIDE,
        queues=sorted(offer.queues),
        handlers=sorted(offer.handlers),
        priority=priority,
        workflows=paused,
        now=now,
        count=_ROWS_A_BATCH,
    )
    if keys:
        count = max(_ROWS_A_BATCH // len(keys), _LEAST_ROWS_A_KEY)
        session.execute(_PAUSE_REQUESTS, texts=bulk.encode([key for (key,) in keys]), workflows=paused, count=count)


# Index: queue_unusual.
_BRING_BACK = f"""
WITH locked AS MATERIALIZED (
    SELECT q.* FROM unnest(%(workflows)s::text[]) wanted, LATERAL (
        SELECT {KEY} FROM {{s}}.queue JOIN {{s}}.run_states r ON r.id = run_id WHERE paused = wanted
        ORDER BY due_at LIMIT %(count)s FOR NO KEY UPDATE OF r SKIP LOCKED) q
), back AS (
    UPDATE {{s}}.queue q SET paused = NULL FROM locked l WHERE {same_step("q", "l")}
), lined_up AS (
    UPDATE {{s}}.turns t SET state = 'waiting' FROM locked l
    WHERE {same_step("t", "l")} AND t.state || '' = 'paused' RETURNING t.line, t.ready_at
), noted AS (
    INSERT INTO {{s}}.line_checks (line, due_at) SELECT DISTINCT line, greatest(now(), ready_at) FROM lined_up
)
SELECT count(*) FROM locked
"""


def bring_back(session: Session, workflows: Collection[str]) -> int:
    """Return some rows of these workflows to the queue, with the places that they had, and say how many."""
    return int(session.execute(_BRING_BACK, workflows=sorted(workflows), count=_ROWS_A_BATCH)[0][0])
