"""Calling the steps whose turn under a limit has come.

A step that waits for a limit has a ticket in `turns`, and a queue row with no `due_at`, which no claim reads.
Whatever may give a line room leaves a note in `line_checks`, in the same transaction. Notes are only ever added,
so starting a run takes no shared lock. A worker takes some notes with their lines' locks, counts what each line
has given out, and calls the next tickets by making their queue rows due. So the cost follows the changes, and
not the backlog or the number of keys.

Nothing here waits for a lock. A ticket is changed only under its run's lock, like every other row of the run.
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
# Lines share this many advisory locks, so that no fleet can fill Postgres's table of locks.
_STRIPES = 1024
# A table that was emptied would show every line as free. This row goes with the rest, and `rebuild` restores it last.
IS_WHOLE = "EXISTS (SELECT FROM {s}.turns WHERE run_id = '')"

_NOTE = "INSERT INTO {s}.line_checks (line, due_at)"
# Rows are a line and an instant.
CHECK = f"{_NOTE} SELECT DISTINCT r->>0, {bulk.to_instant('r->>1')} FROM jsonb_array_elements($rows) r"
# Rows are the runs whose tickets the same statement deletes.
CHECK_KEYS_OF_RUNS = f"""
{_NOTE} SELECT DISTINCT line, now() FROM jsonb_array_elements($rows) r,
LATERAL (SELECT line FROM {{s}}.turns WHERE run_id = r->>0 OFFSET 0) t
"""


def same_step(one: str, other: str) -> str:
    """A condition that looks `one` up by the key of `other`."""
    columns = KEY.split(", ")
    return bulk.by_key([f"{one}.{column}" for column in columns], [f"{other}.{column}" for column in columns])


def first_waiting(line: str, count: str) -> str:
    """Index: turns_in_order."""
    return f"""SELECT * FROM {{s}}.turns WHERE line = {line} AND state = 'waiting'
        ORDER BY priority DESC, since, born, run_id, seq LIMIT {count}"""


def _next(line: str, count: str) -> str:
    return f"""
        (SELECT * FROM {{s}}.turns WHERE line = {line} AND state = 'resting' AND ready_at <= {_NOW}
         ORDER BY ready_at LIMIT {count})
        UNION ALL ({first_waiting(line, count)}) LIMIT {count}"""


# Indexes: line_checks_due, then line_checks_by_line, to take all the notes of a line at once.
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
    """Lock the lines with the oldest notes that are due. Gives them, and their notes for `discard`."""
    locks = log.lock_number(session.schema, "lines") % 2**31
    lines, notes = session.execute(_TAKE, now=now, count=count, locks=locks)[0]
    return lines or [], notes


def discard(session: Session, notes: str) -> None:
    """Only those that were taken: one that has come since may tell of room that the survey did not see."""
    session.defer(_DISCARD, notes=notes)


class KeyUsage(NamedTuple):
    """`quota` is that of the ticket which is next. `overrun_until` is when a hung call's worker may be dead."""

    id: str
    quota: Quota
    used: Usage
    overrun_until: int | None
    next_run: str | None  # that ticket's run, if its step is one that was offered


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
WHERE head.ready_at <= {_NOW} AND {IS_WHOLE}
""")


def survey(session: Session, lines: Collection[str], now: int, offer: Offer) -> list[KeyUsage]:
    """Those of the lines that have someone to call. A statement of its own, so that it sees all before the locks."""
    offered = {"queues": as_set(offer.queues), "handlers": as_set(offer.handlers)}
    rows = session.execute(_SURVEY, texts=bulk.encode(lines), now=now, **offered)
    return [
        KeyUsage(line, Quota(most=most, rate=rate, every_ms=every_ms), Usage(*used), until, next_run)
        for line, most, rate, every_ms, next_run, *used, until in rows
    ]


_CALL = Hot(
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
    session: Session, rooms: Sequence[tuple[str, int]], now: int, meanwhile: Callable[[], object]
) -> tuple[set[Place], set[str]]:
    """Call that many of each line. Gives the steps called, and the lines in which a step's run was locked."""
    rows = session.overlap(_CALL, meanwhile, rows=bulk.encode(rooms), now=now) if rooms else ()
    called = {(run_id, StepId(*step)) for _, done, run_id, *step in rows if done}
    return called, {line for line, done, *_ in rows if not done}


_CHECK_AGAIN = f"""
{_NOTE} SELECT r->>0, {bulk.to_instant("r->>1")} FROM jsonb_array_elements($rows) r WHERE (
    SELECT true FROM {{s}}.line_checks WHERE line = r->>0 AND due_at = {bulk.to_instant("r->>1")} LIMIT 1) IS NULL
"""


def check_again(session: Session, notes: Collection[tuple[str, int]]) -> None:
    """For lines that the caller has locked. A note that is there already is not repeated."""
    if notes:
        bulk.write(session, {_CHECK_AGAIN: list(notes)}, wait=False)


_REST = bulk.bind(f"""
WITH rested AS (
    UPDATE {{s}}.turns t SET state = 'resting', ready_at = {bulk.to_instant("r->>5")} FROM jsonb_array_elements($rows) r
    WHERE (t.run_id, t.node, t.path, t.visit, t.role) = (r->>0, r->>1, r->>2, (r->>3)::int, r->>4) RETURNING t.*
), withdrawn AS (
    UPDATE {{s}}.queue q SET due_at = NULL FROM rested t WHERE {same_step("q", "t")}
)
{_NOTE} SELECT line, ready_at FROM rested UNION SELECT line, now() FROM rested
""")


def rest(session: Session, steps: Sequence[tuple[str, StepId, int]]) -> None:
    """These steps were called and cannot start. They give their slots back until the given instants."""
    session.execute(_REST, rows=bulk.encode([(run_id, *step_id, due) for run_id, step_id, due in steps]))


def begin_overrun(session: Session, line: str, worker_id: str, run_id: str, attempt: int) -> None:
    """A call that has timed out keeps its slot for as long as its worker lives. Those of forgotten workers go."""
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
        line=line,
        run=run_id,
        attempt=attempt,
        worker=worker_id,
    )


def end_overrun(session: Session, line: str, run_id: str, attempt: int) -> None:
    session.execute(
        f"""WITH ended AS (DELETE FROM {{s}}.overruns WHERE (line, run_id, attempt) = (%(line)s, %(run)s, %(attempt)s))
        {_NOTE} VALUES (%(line)s, now())""",
        line=line,
        run=run_id,
        attempt=attempt,
    )


def end_overruns_of(session: Session, worker_id: str) -> None:
    session.execute(
        f"""WITH ended AS (DELETE FROM {{s}}.overruns WHERE worker = %(worker)s RETURNING line)
        {_NOTE} SELECT line, now() FROM ended""",
        worker=worker_id,
    )


def declare_whole(session: Session) -> None:
    """Every run's tickets are in the table, so lines can be believed again."""
    session.execute(
        f"""
        WITH marked AS (
            INSERT INTO {{s}}.turns ({KEY}, line, state, priority, since, born, seq, every_ms, serial)
            VALUES ('', '', '', 0, '', '', 'whole', 0, 'epoch', 'epoch', 0, 0, false) ON CONFLICT DO NOTHING
        )
        {_NOTE} SELECT DISTINCT line, now() FROM {{s}}.turns WHERE state IN ('waiting', 'resting')
        """
    )


# A line in which nobody has a slot needs a note, and a ticket is called exactly if its queue row is due.
_STRANDED = f"""
SELECT min(run_id) FROM {{s}}.turns t WHERE state <> 'paused' GROUP BY line
HAVING bool_or(state IN ('waiting', 'resting')) AND (NOT {IS_WHOLE} OR (
    NOT bool_or(state IN ('called', 'holding')) AND NOT EXISTS (SELECT FROM {{s}}.line_checks WHERE line = t.line)))
UNION
SELECT t.run_id FROM {{s}}.turns t JOIN {{s}}.queue q ON {same_step("t", "q")}
WHERE q.kind = 'limited'
  AND ((t.state = 'called') <> (q.due_at IS NOT NULL) OR (t.state = 'paused' AND q.paused IS NULL))
"""


def stranded(session: Session) -> list[str]:
    """For the audit: runs whose tickets a replay agrees with, and which no worker would ever call."""
    return [run_id for (run_id,) in session.execute(_STRANDED)]
