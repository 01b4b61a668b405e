"""Many rows for many tables in one statement.

Rows travel as one JSON document for each table, because encoding that is a single call into C, and every
driver can send text. A row is a tuple in the table's column order, with an instant as microseconds and
a JSON value as text.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from ledgerwork.store.connections.session import STATEMENTS_KEPT, Hot, Session
from ledgerwork.store.schema.definitions import BYTES, ID, INSTANT, TEXT, Column, Table

Row = tuple[Any, ...]
# A statement with `$rows` where its rows go, and those rows.
Changes = Mapping[str, Sequence[Row]]

# Postgres holds a jsonb document of up to 256 MB. Well below that, memory stays modest on both sides.
_STATEMENT_BYTES = 16 * 1024 * 1024
_encode = msgspec.json.Encoder().encode

# The parameter `texts`, an encoded list, as an array.
TEXTS = "ARRAY(SELECT jsonb_array_elements_text(%(texts)s::text::jsonb))"


def to_instant(microseconds: str) -> str:
    return f"(timestamptz 'epoch' + ({microseconds})::bigint * interval '1 microsecond')"


def from_instant(column: str) -> str:
    return f"(extract(epoch FROM {column}) * 1000000)::bigint"


def select(columns: Sequence[Column]) -> str:
    """A query that gives the rows, typed and named as these columns."""
    fields = ", ".join(f'{_field(column, f"r->>{i}")} AS "{column.name}"' for i, column in enumerate(columns))
    return f"SELECT {fields} FROM jsonb_array_elements($rows) r"


def _field(column: Column, text: str) -> str:
    if column.type == INSTANT:
        return to_instant(text)
    if column.type == BYTES:
        return f"decode({text}, 'base64')"
    return text if column.type in (TEXT, ID) else f"({text})::{column.type}"


def names(columns: Sequence[Column], prefix: str = "") -> str:
    return ", ".join(f'{prefix}"{column.name}"' for column in columns)


def by_key(columns: Sequence[str], values: Sequence[str]) -> str:
    """A join condition that can only be met by looking up each key.

    A queue is nearly empty whenever it is analysed. Given a plain equality on the first column, the planner would
    then walk the whole index for each key, however many rows have come since.
    """
    rest = (f"{column} = {value}" for column, value in zip(columns[1:], values[1:], strict=True))
    return " AND ".join([f"{columns[0]} = ANY(ARRAY[{values[0]}])", *rest])


def _same(key: Sequence[Column]) -> str:
    return by_key([f't."{c.name}"' for c in key], [f'k."{c.name}"' for c in key])


def insert(table: Table) -> str:
    return f"INSERT INTO {{s}}.{table.name} AS t ({names(table.columns)}) {select(table.columns)}"


def upsert(table: Table, **assignments: str | None) -> str:
    """Insert or overwrite. An assignment gives a column another new value, or with None leaves it be."""
    values = {c.name: f'excluded."{c.name}"' for c in table.columns if not c.is_key} | assignments
    changes = ", ".join(f'"{name}" = {value}' for name, value in values.items() if value)
    return f"{insert(table)} ON CONFLICT ({names(table.key)}) DO UPDATE SET {changes}"


def update(table: Table, columns: Sequence[str]) -> str:
    """Set these columns, among which is the primary key, of rows that exist."""
    key, given = table.key, [table.columns[table.names.index(name)] for name in columns]
    changes = ", ".join(f'"{c.name}" = k."{c.name}"' for c in given if not c.is_key)
    return f"UPDATE {{s}}.{table.name} t SET {changes} FROM ({select(given)}) k WHERE {_same(key)}"


def move(table: Table) -> str:
    """Overwrite rows, key and all. Each is followed by its old key, without the first column, which stays."""
    first, *rest = table.key
    changes = ", ".join(f'"{c.name}" = {_field(c, f"r->>{i}")}' for i, c in enumerate(table.columns) if c is not first)
    old = [_field(c, f"r->>{i}") for i, c in enumerate(rest, len(table.columns))]
    same = by_key([f't."{c.name}"' for c in table.key], ["r->>0", *old])
    return f"UPDATE {{s}}.{table.name} t SET {changes} FROM jsonb_array_elements($rows) r WHERE {same}"


def delete(table: Table, key_columns: int | None = None) -> str:
    """Delete by primary key, or by the first few columns of it."""
    key = table.key[:key_columns]
    return f"DELETE FROM {{s}}.{table.name} t USING ({select(key)}) k WHERE {_same(key)}"


def bind(statement: str, name: str = "rows") -> str:
    return statement.replace("$rows", f"%({name})s::text::jsonb")


def encode(rows: object) -> str:
    return _encode(rows).decode()


def write(session: Session, changes: Changes, then: str = "SELECT 1", *, wait: bool = True) -> None:
    """Apply all the changes, no two of which may touch one row, and then evaluate `then`.

    Without `wait`, the last statement is deferred.
    """
    statements, documents = [], []
    for statement, rows in changes.items():
        if rows:
            statements.append(statement)
            documents.append(encode(rows))
    if sum(map(len, documents)) > _STATEMENT_BYTES:
        for statement, document in zip(statements, documents, strict=True):
            rows = changes[statement]
            each = max(1, len(rows) * _STATEMENT_BYTES // len(document))
            for first in range(0, len(rows), each):
                session.execute(bind(statement), rows=encode(rows[first : first + each]))
        statements, documents = [], []
    send = session.execute if wait else session.defer
    send(_combine(tuple(statements), then), **{f"r{i}": text for i, text in enumerate(documents)})


@lru_cache(maxsize=STATEMENTS_KEPT)
def _combine(statements: tuple[str, ...], then: str) -> Hot:
    parts = ", ".join(f"w{i} AS ({bind(statement, f'r{i}')})" for i, statement in enumerate(statements))
    return Hot(f"WITH {parts} {then}" if parts else then)
