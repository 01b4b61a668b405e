"""How a table is described: enough to generate its bulk statements from.

SQLAlchemy's own descriptions would do, but importing them takes as long as importing all the rest of a worker.
"""

from typing import NamedTuple

# Ids compare as bytes: it is faster, and the order is the same in Postgres and in Python.
ID = 'text COLLATE "C"'
TEXT, TEXTS, BYTES, BOOLEAN = "text", "text[]", "bytea", "boolean"
SMALLINT, INTEGER, BIGINT = "smallint", "integer", "bigint"
INSTANT, JSON, JSONB = "timestamptz", "json", "jsonb"


class Column(NamedTuple):
    name: str
    type: str
    nullable: bool = True
    is_key: bool = False


def key(name: str, type_: str = ID) -> Column:
    return Column(name, type_, nullable=False, is_key=True)


def required(name: str, type_: str = TEXT) -> Column:
    return Column(name, type_, nullable=False)


class Index:
    def __init__(self, name: str, *parts: str, where: str | None = None) -> None:
        self.name, self.parts, self.where = name, parts, where


class Table:
    def __init__(self, name: str, *parts: Column | Index) -> None:
        self.name = name
        self.columns = [part for part in parts if isinstance(part, Column)]
        self.indexes = [part for part in parts if isinstance(part, Index)]
        self.names = [column.name for column in self.columns]
        self.key = [column for column in self.columns if column.is_key]
