"""A run's steps, attempts, effects and deliveries, a few at a time, with what needs attention first."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from ledgerwork.core.filters import Chosen
from ledgerwork.projections.read.glimpses import SHORT, Excerpt, Focus, cut, excerpt, gist
from ledgerwork.projections.read.queries import RunInfo, fetch
from ledgerwork.store import bulk
from ledgerwork.store.connections.session import Session

_BY_NUMBER = "length(path), path, visit"
_PAGE = "OFFSET %(skip)s LIMIT %(limit)s"


class StepRow(NamedTuple):
    node: str
    path: str
    visit: int
    status: str
    attempts: int
    degraded: bool
    error: str | None
    left_out: int  # on the last row that is shown of a node: how many more it has
    output: Excerpt | None


def steps(
    session: Session, focus: Focus, order: Sequence[str], statuses: Chosen, skip: int, limit: int, each: int
) -> list[StepRow]:
    """By node in the given order, and at most `each` of one node."""
    rows = session.execute(
        f"""SELECT node, path, visit, status, attempts, degraded, {gist("error")},
               CASE WHEN rank = %(each)s THEN total - rank ELSE 0 END, {cut("output")}
        FROM (
            SELECT ranked.*, place FROM (
                SELECT node, path, visit, count(*) OVER (PARTITION BY node) AS total, row_number() OVER (
                    PARTITION BY node ORDER BY path <> '', path <> '' AND status NOT IN ('blocked', 'failed'),
                    path <> '' AND status <> 'running', {_BY_NUMBER}) AS rank
                FROM {{s}}.steps WHERE run_id = %(run_id)s AND {focus.holds()}
                AND coalesce(status = ANY(%(statuses)s::text[]), true)
            ) ranked LEFT JOIN unnest({bulk.TEXTS}) WITH ORDINALITY named (node, place) USING (node)
            WHERE rank <= %(each)s ORDER BY place, node, rank {_PAGE}
        ) chosen, LATERAL (
            SELECT status, attempts, degraded, error, output FROM {{s}}.steps
            WHERE (run_id, node, path, visit) = (%(run_id)s, chosen.node, chosen.path, chosen.visit) OFFSET 0
        ) step ORDER BY place, node, rank""",
        texts=bulk.encode(list(dict.fromkeys(order))),
        statuses=statuses and list(statuses),
        skip=skip,
        limit=limit,
        each=each,
        longest=SHORT,
        **vars(focus),
    )
    return [StepRow._make((*row[:-2], excerpt(*row[-2:]))) for row in rows]


class EffectRow(NamedTuple):
    node: str
    path: str
    visit: int
    state: str
    disputed: bool
    key: str
    receipt: Excerpt | None


def effects(session: Session, focus: Focus, skip: int, limit: int) -> list[EffectRow]:
    rows = session.execute(
        f"""SELECT node, path, visit, state, disputed, key, {cut("receipt")} FROM (
            SELECT * FROM {{s}}.effects WHERE run_id = %(run_id)s AND {focus.holds()}
            ORDER BY NOT (disputed OR state IN ('unknown', 'compensation_failed')), node, {_BY_NUMBER} {_PAGE}) t""",
        skip=skip,
        limit=limit,
        longest=SHORT,
        **vars(focus),
    )
    return [EffectRow._make((*row[:-2], excerpt(*row[-2:]))) for row in rows]


class DeliveryRow(NamedTuple):
    id: str
    topic: str
    subscriber: str
    state: str
    attempts: int
    error: str | None


def deliveries(session: Session, run_id: str, skip: int, limit: int) -> list[DeliveryRow]:
    query = f"""SELECT id, topic, subscriber, state, attempts, {gist("error")} FROM {{s}}.deliveries
        WHERE run_id = %(run_id)s ORDER BY state NOT IN ('failed', 'unknown'), number {_PAGE}"""
    return [*map(DeliveryRow._make, session.execute(query, run_id=run_id, skip=skip, limit=limit))]


def children(session: Session, run_id: str, skip: int, limit: int) -> list[RunInfo]:
    """Index: run_states_children."""
    order = "ORDER BY status NOT IN ('blocked', 'failed'), created_at, id"
    chosen = f"SELECT id FROM {{s}}.run_states WHERE parent_id = %(run_id)s {order} {_PAGE}"
    rest = f"{{s}}.runs t WHERE id = ANY(ARRAY({chosen})) {order}"
    return fetch(session, RunInfo, rest, run_id=run_id, skip=skip, limit=limit)


class Ending(NamedTuple):
    at: datetime | None
    outcome: str | None
    error: str | None


def endings(session: Session, run_id: str, seqs: Sequence[int]) -> dict[int, Ending]:
    """Of the attempts that these events started."""
    query = f"""SELECT seq, ended_at, outcome, {gist("error")} FROM {{s}}.attempts
        WHERE run_id = %(run_id)s AND seq = ANY(%(seqs)s::int[])"""
    return {seq: Ending(*rest) for seq, *rest in session.execute(query, run_id=run_id, seqs=list(seqs))}


def ids_from(session: Session, start: str, limit: int) -> list[tuple[str, str]]:
    """The ids that begin so, each after "runs" or "work". Indexes: the primary keys."""
    first = "WHERE id >= %(start)s AND id < %(start)s || chr(1114111) ORDER BY id LIMIT %(limit)s"
    query = f"(SELECT 'runs', id FROM {{s}}.runs {first}) UNION ALL (SELECT 'work', id FROM {{s}}.work {first})"
    return [(kind, id) for kind, id in session.execute(query, start=start, limit=limit)]
