"""The checkpoints that have been made, and their tree. Both tables only grow, and no worker's role can write them.

They are no projections: the log does not say which heads a checkpoint saw. Each leaf's row also has the hashes of the
subtrees that end with that leaf, so any subtree is one row away. Two checkpoints that are made at once claim the same
primary keys, so one waits for the other, fails, and begins again.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ledgerwork.core.checkpoints import proof
from ledgerwork.core.checkpoints.leaves import Leaf, SortKey, kind_of, salt_of
from ledgerwork.core.checkpoints.merkle import Subtree, subtrees
from ledgerwork.core.checkpoints.proof import BadProof
from ledgerwork.core.checkpoints.statement import Checkpoint
from ledgerwork.core.events.streams import QUARANTINE
from ledgerwork.store import bulk
from ledgerwork.store.checkpoints.changes import Cursor
from ledgerwork.store.connections.session import Session
from ledgerwork.store.schema.rows import CheckpointLeafRow, CheckpointRow

_HASH_BYTES = 32
_ROWS_A_QUERY = 2000
_LEAVES = "SELECT position, stream, seq, hash, started, workflow, subtrees FROM {s}.checkpoint_leaves"


class Last(NamedTuple):
    """`cursor` is None if the row was not written by the transaction that it names, as when it came from a dump."""

    checkpoint: Checkpoint
    secret: bytes
    cursor: Cursor | None


def may_write(session: Session) -> bool:
    """What the tables' rights and their guard allow."""
    query = """SELECT bool_and(pg_has_role(relowner, 'USAGE')
            OR has_table_privilege(oid, 'INSERT') AND NOT has_any_column_privilege('{s}.events', 'INSERT'))
        FROM pg_class WHERE oid IN ('{s}.checkpoints'::regclass, '{s}.checkpoint_leaves'::regclass)"""
    return bool(session.execute(query)[0][0])


def last(session: Session) -> Last | None:
    query = """SELECT statement, secret, xmin::text::bigint = written_by & 4294967295, home, written_by, oldest_open
        FROM {s}.checkpoints ORDER BY number DESC LIMIT 1"""
    for statement, secret, is_original, *cursor in session.execute(query):
        return Last(_checkpoint(statement), secret, Cursor(*cursor) if is_original else None)
    return None


def checkpoints(session: Session, after: int, until: int) -> list[Checkpoint]:
    """The next ones, by number."""
    query = f"""SELECT statement FROM {{s}}.checkpoints WHERE number > %(after)s::bigint AND number <= %(until)s::bigint
        ORDER BY number LIMIT {_ROWS_A_QUERY}"""
    return [_checkpoint(statement) for (statement,) in session.execute(query, after=after, until=until)]


def _checkpoint(statement: str) -> Checkpoint:
    if not isinstance(found := proof.decode(statement), Checkpoint):
        raise BadProof("a row of the table `checkpoints` is malformed")
    return found


def size(session: Session) -> int:
    return int(session.execute("SELECT coalesce(max(position) + 1, 0) FROM {s}.checkpoint_leaves")[0][0])


def add_leaves(session: Session, first: int, leaves: Sequence[tuple[Leaf, list[bytes]]]) -> None:
    """Each leaf comes with the hashes of the subtrees that it completes."""
    rows = [
        CheckpointLeafRow(position, leaf.started, leaf.seq, leaf.stream, leaf.hash, leaf.workflow, b"".join(completed))
        for position, (leaf, completed) in enumerate(leaves, first)
    ]
    bulk.write(session, {bulk.insert(CheckpointLeafRow): rows})


def add_checkpoint(session: Session, checkpoint: Checkpoint, secret: bytes, cursor: Cursor) -> None:
    row = CheckpointRow(checkpoint.number, checkpoint.to_json(), secret, *cursor)
    bulk.write(session, {bulk.insert(CheckpointRow): [row]})


def leaves(session: Session, secret: bytes, start: int, end: int) -> list[Leaf]:
    """The next leaves from `start` on, and before `end`."""
    end = min(end, start + _ROWS_A_QUERY)
    query = f"{_LEAVES} WHERE position >= %(start)s::bigint AND position < %(end)s::bigint ORDER BY position"
    rows = session.execute(query, start=start, end=end)
    if len(rows) != end - start:
        raise BadProof("rows of the table `checkpoint_leaves` are missing")
    return list(map(partial(_leaf, secret), rows))


def keys_of(session: Session, streams: Collection[str]) -> set[SortKey]:
    """The sort keys of these streams' leaves. Index: checkpoint_leaves_by_stream."""
    query = f"""SELECT stream, started FROM unnest({bulk.TEXTS}) wanted,
        LATERAL (SELECT DISTINCT stream, started FROM {{s}}.checkpoint_leaves WHERE stream = wanted OFFSET 0) found"""
    return {(kind_of(stream), started) for stream, started in session.execute(query, texts=bulk.encode(list(streams)))}


def quarantines(session: Session, end: int) -> dict[str, int]:
    """For each stream that was ever in quarantine, the position of the quarantine's last leaf before `end`."""
    query = f"""SELECT stream, max(position) FROM {{s}}.checkpoint_leaves
        WHERE stream >= '{QUARANTINE}' AND stream < '{QUARANTINE[:-1]}0' AND position < %(end)s::bigint GROUP BY 1"""
    return {stream.removeprefix(QUARANTINE): position for stream, position in session.execute(query, end=end)}


def subtrees_of(session: Session, secret: bytes, start: int, end: int) -> Iterator[Subtree]:
    """The subtrees that stand in for the leaves from `start` to before `end`."""
    if not (wanted := list(subtrees(start, end))):
        return
    positions = ", ".join(str(position) for _, position in wanted)
    rows = {row[0]: row for row in session.execute(f"{_LEAVES} WHERE position IN ({positions})")}
    for height, position in wanted:
        if (row := rows.get(position)) is None:
            raise BadProof("rows of the table `checkpoint_leaves` are missing")
        higher = row[-1][(height - 1) * _HASH_BYTES :][:_HASH_BYTES]
        yield Subtree(height, higher if height else _leaf(secret, row).digest())


def _leaf(secret: bytes, row: Sequence[object]) -> Leaf:
    return Leaf._make((*row[1:6], salt_of(secret, str(row[1]))))
