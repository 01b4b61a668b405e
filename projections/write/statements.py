"""The statements that put projected rows into their tables. The caller holds the runs' locks."""

from collections.abc import Collection

from ledgerwork.core.events.chain import Head
from ledgerwork.projections.write.rows import HEAD, PARTS, Rows
from ledgerwork.store import bulk, permits
from ledgerwork.store.connections.session import Session
from ledgerwork.store.schema import tables
from ledgerwork.store.schema.definitions import Table

# Heartbeats push `due_at` on without an event, and rewriting the same lease must not pull it back.
_SAME_LEASE = """(t.kind, t.attempt) IS NOT DISTINCT FROM (excluded.kind, excluded.attempt)
    AND (t.attempt IS NOT NULL OR t.kind = 'reconcile')"""
_DUE_AT = f"CASE WHEN {_SAME_LEASE} THEN greatest(t.due_at, excluded.due_at) ELSE excluded.due_at END"
_SET_AT_START = dict.fromkeys(["workflow", "version", "input", "parent_id", "work_id", "created_at"])

_UPSERT: dict[Table, str] = {table: bulk.upsert(table) for table in PARTS} | {
    tables.queue: bulk.upsert(tables.queue, due_at=_DUE_AT),
    tables.run_states: bulk.upsert(tables.run_states, **_SET_AT_START),
}
_DELETE = {table: bulk.delete(table) for table in PARTS}
_DELETE_BY_RUN = {table: bulk.delete(table, key_columns=1) for table in (*PARTS, tables.run_states)}
_ADVANCE = bulk.update(tables.run_states, HEAD)
_MOVE = bulk.move(tables.queue)
_OVERWRITE_RUN = bulk.upsert(tables.run_states)
_ADD_RUN = bulk.insert(tables.run_states) + " ON CONFLICT DO NOTHING"


def changes(rows: Rows) -> dict[str, list[bulk.Row]]:
    """Always in the same order, so that each set of tables has one statement."""
    written = {_UPSERT[table]: rows.written[table] for table in (tables.run_states, *PARTS) if table in rows.written}
    deleted = {_DELETE[table]: rows.deleted[table] for table in PARTS if table in rows.deleted}
    return written | deleted | {_ADVANCE: rows.advanced, _MOVE: rows.moved, permits.CHECK: list(rows.checks)}


def replace(session: Session, run_ids: Collection[str], rows: Rows) -> None:
    """Make `rows` all that the tables hold of these runs."""
    keys = [(run_id,) for run_id in run_ids]
    bulk.write(session, {_DELETE_BY_RUN[table]: keys for table in PARTS} | {permits.CHECK_KEYS_OF_RUNS: keys})
    statements = _UPSERT | {tables.run_states: _OVERWRITE_RUN}
    written = {statements[table]: found for table, found in rows.written.items()}
    bulk.write(session, written | {permits.CHECK: list(rows.checks)})


def remove(session: Session, run_ids: Collection[str]) -> None:
    keys = [(run_id,) for run_id in run_ids]
    bulk.write(session, dict.fromkeys([*_DELETE_BY_RUN.values(), permits.CHECK_KEYS_OF_RUNS], keys))


def add_placeholders(session: Session, run_ids: Collection[str]) -> None:
    """Give runs whose rows are gone a row to lock. The same transaction then replaces it, or rolls back."""
    rows = Rows()
    for run_id in sorted(run_ids):
        rows.add_quarantined(run_id, None, Head(), "", 0)
    bulk.write(session, {_ADD_RUN: rows.written[tables.run_states]})
