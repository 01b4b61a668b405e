"""Collections that spill to disk, so that the memory that verifying takes does not grow with the bundle."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from typing import Generic, TypeVar

import msgspec

from ledgerwork.core.errors import Refused

T = TypeVar("T")
ScratchError = sqlite3.OperationalError


@contextmanager
def opened() -> Iterator["Scratch"]:
    """A private SQLite database. Its file has no name, so nothing is left however the process ends."""
    try:
        with closing(sqlite3.connect("", isolation_level=None)) as connection:
            connection.executescript("PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE; BEGIN")
            yield Scratch(connection)
    except ScratchError as error:
        raise Refused(f"A temporary file cannot be written: {error}. Make room, or set TMPDIR.") from None


class Scratch:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self._numbers = connection, count()

    def table(self, shape: type[T]) -> "Table[T]":
        return Table(self._connection, f"t{next(self._numbers)}", shape)


class Table(Generic[T]):
    """Values in the order in which they were added. Any number of them may have the same key."""

    def __init__(self, connection: sqlite3.Connection, name: str, shape: type[T]) -> None:
        self._execute, self._name, self._length = connection.execute, name, 0
        self._decode = msgspec.json.Decoder(shape).decode
        self._execute(f"CREATE TABLE {name} (key BLOB, value BLOB)")
        self._execute(f"CREATE INDEX {name}_keys ON {name} (key) WHERE key IS NOT NULL")

    def add(self, value: T, key: str | None = None) -> None:
        row = (None if key is None else key.encode(), msgspec.json.encode(value))
        self._execute(f"INSERT INTO {self._name} VALUES (?, ?)", row)
        self._length += 1

    def under(self, key: str) -> Iterator[T]:
        return self._values("WHERE key = ?", key.encode())

    def first(self, key: str) -> T | None:
        return next(self.under(key), None)

    def least_from(self, key: str) -> T | None:
        """A value under the least key that is not less than this one."""
        query = f"SELECT value FROM {self._name} WHERE key >= ? ORDER BY key LIMIT 1"
        return next((self._decode(value) for (value,) in self._execute(query, [key.encode()])), None)

    def __iter__(self) -> Iterator[T]:
        return self._values("")

    def __len__(self) -> int:
        return self._length

    def _values(self, where: str, *parameters: bytes) -> Iterator[T]:
        rows = self._execute(f"SELECT value FROM {self._name} {where} ORDER BY rowid", parameters)
        return (self._decode(value) for (value,) in rows)
