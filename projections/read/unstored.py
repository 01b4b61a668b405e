"""Reading the write path's rows without storing them, as a query would have given them back."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from ledgerwork.core import payloads
from ledgerwork.core.durations import to_datetime
from ledgerwork.projections.read.raw import fields_of
from ledgerwork.projections.read.rows import V
from ledgerwork.store import bulk

Named = dict[str, Any]

_READERS: dict[str, Any] = {
    "timestamptz": to_datetime,
    "interval": lambda microseconds: timedelta(microseconds=microseconds),
    "json": payloads.decode,
    "jsonb": payloads.decode,
}


def named(columns: Sequence[bulk.Column], row: object) -> Named:
    found = {column.name: getattr(row, column.name) for column in columns}
    for column in columns:
        if (value := found[column.name]) is not None and column.type in _READERS:
            found[column.name] = _READERS[column.type](value)
    return found


def view(row_class: type[V], row: Named) -> V:
    """A field that the row lacks is None."""
    return row_class(*map(row.get, fields_of(row_class)))
