"""Granting permits to the steps that wait under a limit.

A waiting step has a permit request in the table `turns`, and a queue row with no `due_at`, which no claim reads. The
column `line` is the request's concurrency key. Its `state` is `waiting`, `resting` (not before `ready_at`), `paused`,
`called` (granted, and not yet started) or `holding`.

A transaction that may free a permit also adds a check for that key to `line_checks`. It only inserts, so starting a run
takes no shared lock. A worker takes some checks and locks their keys, counts the permits in use, and grants the next
requests by making their queue rows due. So the cost follows the number of changes, and not the backlog or the number of
keys.

Nothing here waits for a lock. A request is changed only under its run's lock, like every other row of the run.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.policy import Quota
from ledgerwork.core.runs.limits.permits import Usage
from ledgerwork.store import bulk, log
from ledgerwork.store.connections.session import Hot, Session
from ledgerwork.store.queue import Offer, as_set

Place = tuple[str, StepId]

_NOW = bulk.to_instant("%(now)s")
KEY = "run_id, node, path, visit, role"
# Concurrency keys share this many advisory locks, so that no fleet can fill Postgres's table of locks.
_STRIPES = 1024
# If `turns` were emptied, every permit would look free. So nothing is granted without this marker row, which is lost
# with the others, and which `rebuild` restores last.
_HAS_MARKER = "EXISTS (SELECT FROM {s}.turns WHERE run_id = '')"

_ADD_CHECK = "INSERT INTO {s}.line_checks (line, due_at)"
# Each row is a concurrency key and an instant.
CHECK = f"{_ADD_CHECK} SELECT DISTINCT r->>0, {bulk.to_instant('r->>1')} FROM jsonb_array_elements($rows) r"
# The rows are the ids of runs whose permit requests the same statement deletes.
CHECK_KEYS_OF_RUNS = f"""
{_ADD_CHECK} SELECT DISTINCT line, now() FROM jsonb_array_elements($rows) r,
LATERAL (SELECT line FROM {{s}}.turns WHERE run_id = r->>0 OFFSET 0) t
"""


def same_step(one: str, other: str) -> str:
    """A join condition that looks up the row `one` by the step key of the row `other`."""
    columns = KEY.split(", ")
    return bulk.by_key([f"{one}.{column}" for column in columns], [f"{other}.{column}" for column in columns])


def first_waiting(key: str, count: str) -> str:
    """Index: turns_in_order."""
    return f"""SELECT * FROM {{s}}.turns WHERE line = {key} AND state = 'waiting'
        ORDER BY priority DESC, since, born, run_id, seq LIMIT {count}"""


def _next(key: str, count: str) -> str:
    return f"""
        (SELECT * FROM {{s}}.turns WHERE line = {key} AND state = 'resting' AND ready_at <= {_NOW}
         ORDER BY ready_at LIMIT {count})
        UNION ALL ({first_waiting(key, count)}) LIMIT {count}"""


# Indexes: line_checks_due, then line_checks_by_line, to take all the checks of a key at once.
_TAKE = Hot(f"""
SELECT array_agg(line), string_agg((
    SELECT string_agg(id::text, ',') FROM {{s}}.line_checks WHERE line = l.line AND due_at <= {_NOW}), ',')
FROM (
    SELECT DISTINCT line FROM (
        SELECT line FROM {{s}}.line_checks
        WHERE due_at <= {_NOW} AND pg_try_advisory_xact_lock(%(locks)s::int, hashtext(line) & {_STRIPES - 1})
        ORDER BY due_at LIMIT %(count)s) oldest
) l
""")
_DISCARD = Hot("DELETE FROM {s}.line_checks WHERE id = ANY(string_to_array(%(notes)s, ',')::bigint[])")


def lock_keys(session: Session, now: int, count: int) -> tuple[list[str], str]:
    """Lock the concurrency keys with the oldest due checks. Returns the keys, and the checks' ids for `discard`."""
    locks = log.lock_number(session.schema, "lines") % 2**31
    keys, checks = session.execute(_TAKE, now=now, count=count, locks=locks)[0]
    return keys or [], checks


def delete_checks(session: Session, checks: str) -> None:
    """Delete only the checks that were taken. A newer one may be for a permit that `survey` did not see as free."""
    session.defer(_DISCARD, notes=checks)


class KeyUsage(NamedTuple):
    """`quota` is that of the next request. `overrun_until` is when the worker of a hung call may count as dead."""

    id: str
    quota: Quota
    used: Usage
    overrun_until: int | None
    next_run: str | None  # the run of the next request, if this worker can run its step


_SURVEY = Hot(f"""
SELECT l, head.most, head.rate, head.every_ms,
       (SELECT run_id FROM {{s}}.queue q WHERE {same_step("q", "head")}
        AND %(queues)s::jsonb ? q.queue AND %(handlers)s::jsonb ? q.handler),
       (SELECT count(*) FROM {{s}}.turns WHERE line = l AND state = 'called'),
       (SELECT count(*) FROM {{s}}.turns WHERE line = l AND state = 'holding') + hung.calls,
       recent.starts, {bulk.from_instant("recent.oldest")}, {bulk.from_instant("hung.until")}
FROM unnest({bulk.TEXTS}) l, LATERAL ({_next("l", "1")}) head, LATERAL (
    SELECT count(*) AS starts, min(started_at) AS oldest FROM (
        SELECT started_at FROM {{s}}.rated_starts
        WHERE line = l AND started_at > {_NOW} - head.every_ms * interval '1 millisecond'
        ORDER BY started_at DESC LIMIT coalesce(head.rate, 0)) within
) recent, LATERAL (
    SELECT count(*) AS calls, min(w.alive_until) AS until
    FROM {{s}}.overruns o JOIN {{s}}.workers w ON w.id = o.worker WHERE o.line = l AND w.alive_until > {_NOW}
) hung
WHERE head.ready_at <= {_NOW} AND {_HAS_MARKER}
""")


def read_usage(session: Session, keys: Collection[str], now: int, offer: Offer) -> list[KeyUsage]:
    """The usage of each key that has a request ready.

    It is a statement of its own, so that it sees all that was committed before the keys were locked.
    """
    offered = {"queues": as_set(offer.queues), "handlers": as_set(offer.handlers)}
    rows = session.execute(_SURVEY, texts=bulk.encode(keys), now=now, **offered)
    return [
        KeyUsage(key, Quota(most=most, rate=rate, every_ms=every_ms), Usage(*used), until, next_run)
        for key, most, rate, every_ms, next_run, *used, until in rows
    ]


_GRANT = Hot(
    bulk.bind(f"""
WITH chosen AS MATERIALIZED (
    SELECT n.* FROM jsonb_array_elements($rows) r, LATERAL ({_next("r->>0", "(r->>1)::int")}) n
    WHERE n.ready_at <= {_NOW}
), locked AS MATERIALIZED (
    SELECT c.* FROM chosen c, LATERAL (SELECT FROM {{s}}.run_states WHERE id = c.run_id FOR NO KEY UPDATE SKIP LOCKED) r
), called AS (
    UPDATE {{s}}.turns t SET state = 'called' FROM locked c
    WHERE {same_step("t", "c")} AND (t.state, t.line, t.ready_at) IS NOT DISTINCT FROM (c.state, c.line, c.ready_at)
    RETURNING t.*
), due AS (
    UPDATE {{s}}.queue q SET due_at = {_NOW} FROM called c WHERE {same_step("q", "c")}
)
SELECT line, true, {KEY} FROM called
UNION ALL
SELECT line, false, {KEY} FROM (SELECT line, {KEY} FROM chosen EXCEPT SELECT line, {KEY} FROM called) passed_over
""")
)


def grant(
    session: Session, counts: Sequence[tuple[str, int]], now: int, meanwhile: Callable[[], object]
) -> tuple[set[Place], set[str]]:
    """Grant the given number of permits for each key.

    Returns the steps that got one, and the keys for which a step was skipped because its run was locked.
    """
    rows = session.overlap(_GRANT, meanwhile, rows=bulk.encode(counts), now=now) if counts else ()
    granted = {(run_id, StepId(*step)) for _, done, run_id, *step in rows if done}
    return granted, {key for key, done, *_ in rows if not done}


_CHECK_AGAIN = f"""
{_ADD_CHECK} SELECT r->>0, {bulk.to_instant("r->>1")} FROM jsonb_array_elements($rows) r WHERE (
    SELECT true FROM {{s}}.line_checks WHERE line = r->>0 AND due_at = {bulk.to_instant("r->>1")} LIMIT 1) IS NULL
"""


def check_again(session: Session, checks: Collection[tuple[str, int]]) -> None:
    """Schedule checks of keys that the caller has locked, unless the same check exists already."""
    if checks:
        bulk.write(session, {_CHECK_AGAIN: list(checks)}, wait=False)


_REST = bulk.bind(f"""
WITH rested AS (
    UPDATE {{s}}.turns t SET state = 'resting', ready_at = {bulk.to_instant("r->>5")} FROM jsonb_array_elements($rows) r
    WHERE (t.run_id, t.node, t.path, t.visit, t.role) = (r->>0, r->>1, r->>2, (r->>3)::int, r->>4) RETURNING t.*
), withdrawn AS (
    UPDATE {{s}}.queue q SET due_at = NULL FROM rested t WHERE {same_step("q", "t")}
)
{_ADD_CHECK} SELECT line, ready_at FROM rested UNION SELECT line, now() FROM rested
""")


def defer_requests(session: Session, steps: Sequence[tuple[str, StepId, int]]) -> None:
    """Take back the permits of steps that cannot start yet. Each asks again at the given instant."""
    session.execute(_REST, rows=bulk.encode([(run_id, *step_id, due) for run_id, step_id, due in steps]))


def begin_overrun(session: Session, key: str, worker_id: str, run_id: str, attempt: int) -> None:
    """Let a timed-out call keep its permit while its worker lives, and delete the overruns of forgotten workers."""
    session.execute(
        """
        WITH forgotten AS (
            DELETE FROM {s}.overruns WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM {s}.overruns o WHERE NOT EXISTS (SELECT FROM {s}.workers WHERE id = o.worker)
                FOR UPDATE SKIP LOCKED))
        )
        INSERT INTO {s}.overruns (line, run_id, attempt, worker) VALUES (%(line)s, %(run)s, %(attempt)s, %(worker)s)
        ON CONFLICT DO NOTHING
        """,
        line=key,
        run=run_id,
        attempt=attempt,
        worker=worker_id,
    )


def end_overrun(session: Session, key: str, run_id: str, attempt: int) -> None:
    session.execute(
        f"""WITH ended AS (DELETE FROM {{s}}.overruns WHERE (line, run_id, attempt) = (%(line)s, %(run)s, %(attempt)s))
        {_ADD_CHECK} VALUES (%(line)s, now())""",
        line=key,
        run=run_id,
        attempt=attempt,
    )


def end_overruns_of(session: Session, worker_id: str) -> None:
    session.execute(
        f"""WITH ended AS (DELETE FROM {{s}}.overruns WHERE worker = %(worker)s RETURNING line)
        {_ADD_CHECK} SELECT line, now() FROM ended""",
        worker=worker_id,
    )


def restore_marker(session: Session) -> None:
    """After a rebuild, restore the marker row that allows permits to be granted, and check each key with waiters."""
    session.execute(
        f"""
        WITH marked AS (
            INSERT INTO {{s}}.turns ({KEY}, line, state, priority, since, born, seq, every_ms, serial)
            VALUES ('', '', '', 0, '', '', 'whole', 0, 'epoch', 'epoch', 0, 0, false) ON CONFLICT DO NOTHING
        )
        {_ADD_CHECK} SELECT DISTINCT line, now() FROM {{s}}.turns WHERE state IN ('waiting', 'resting')
        """
    )


# A key with waiters and no permit in use must have a check. A request is granted exactly if its queue row is due.
_STRANDED = f"""
SELECT min(run_id) FROM {{s}}.turns t WHERE state <> 'paused' GROUP BY line
HAVING bool_or(state IN ('waiting', 'resting')) AND (NOT {_HAS_MARKER} OR (
    NOT bool_or(state IN ('called', 'holding')) AND NOT EXISTS (SELECT FROM {{s}}.line_checks WHERE line = t.line)))
UNION
SELECT t.run_id FROM {{s}}.turns t JOIN {{s}}.queue q ON {same_step("t", "q")}
WHERE q.kind = 'limited'
  AND ((t.state = 'called') <> (q.due_at IS NOT NULL) OR (t.state = 'paused' AND q.paused IS NULL))
"""


def stranded(session: Session) -> list[str]:
    """For the audit: runs whose permit requests match a replay, but would never be granted."""
    return [run_id for (run_id,) in session.execute(_STRANDED)]
