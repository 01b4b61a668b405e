"""The rows that the Reader's results project to. Live updates, rebuild and audit all get theirs from here."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec.structs import astuple

from ledgerwork.core.governance import READER_VERSION, Changes, Finding, Profile, Record, Work, keys_of
from ledgerwork.core.governance.canonical import digest
from ledgerwork.store import bulk
from ledgerwork.store.bulk import Row
from ledgerwork.store.connections.session import Session
from ledgerwork.store.schema import governance_tables as tables
from ledgerwork.store.schema.definitions import Table

Rows = dict[Table, list[Row]]

# Rows are made and sent for this many objects at a time, so that a large reading is not held twice.
_OBJECTS_A_STATEMENT = 5000

_WRITE = {table: bulk.insert(table) + " ON CONFLICT DO NOTHING" for table in tables.ALL} | {
    table: bulk.upsert(table) for table in (tables.reading, tables.objects, tables.work)
}
_FORGET_PARTS = [bulk.delete(table, key_columns=1) for table in (tables.links, tables.findings)]


def of_changes(changes: Changes) -> Iterator[Rows]:
    records, works, refusals = iter(changes.records), iter(changes.works), iter(changes.refusals)
    while True:
        rows = _of_records(list(islice(records, _OBJECTS_A_STATEMENT)))
        rows[tables.work] = [_work(work) for _, work in islice(works, _OBJECTS_A_STATEMENT)]
        rows[tables.findings] += map(_refusal, islice(refusals, _OBJECTS_A_STATEMENT))
        if not any(rows.values()):
            return
        yield rows


def of_reading(profile: Profile, last_source: int, has_objects: bool) -> Row:
    return (profile.digest, READER_VERSION, last_source, has_objects, " or ".join(sorted(profile.risk.approval_roles)))


def _of_records(records: Sequence[Record]) -> Rows:
    rows: Rows = {table: [] for table in (tables.objects, tables.object_keys, tables.links, tables.findings)}
    for record in records:
        node = record.node
        id, name, *judged = astuple(record.row)
        place = (node.stream, node.sequence, record.source_ids[0])
        rows[tables.objects].append((name, id, *judged, record.admitted, *place, bulk.encode(record)))
        rows[tables.object_keys] += [(key, name) for key in keys_of(node)]
        rows[tables.links] += [(name, n, *astuple(link)) for n, link in enumerate(record.links)]
        rows[tables.findings] += [(name, n, *astuple(finding)) for n, finding in enumerate(record.findings)]
    return rows


def _refusal(finding: Finding) -> Row:
    return (digest(list(astuple(finding))), 0, *astuple(finding))


def _work(work: Work) -> Row:
    public = (work.id, work.parent_id, work.state, work.acceptance, work.responsible, work.judgment, work.standing)
    return (*public, work.carrier_id, work.progress.round, work.finished, work.open, work.tangled, bulk.encode(work))


def write(session: Session, batches: Iterable[Rows], *, into_empty: bool = False) -> None:
    for rows in batches:
        if not into_empty and (digests := [row[:1] for row in rows.get(tables.objects, ())]):
            bulk.write(session, dict.fromkeys(_FORGET_PARTS, digests))
        bulk.write(session, {_WRITE[table]: found for table, found in rows.items()})


def empty(session: Session) -> None:
    """DELETE and not TRUNCATE, so that readers keep the old reading until the new one commits."""
    for table in tables.ALL:
        session.execute(f"DELETE FROM {{s}}.{table.name}")
