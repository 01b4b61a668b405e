"""The Reader's `Index`, on the tables. Every query goes by an index, so none grows with the log."""

import math
from collections.abc import Collection, Iterable

import msgspec

from ledgerwork.core.governance import Record, Work
from ledgerwork.core.governance.index import Slot
from ledgerwork.store import bulk
from ledgerwork.store.connections.session import Session

_record = msgspec.json.Decoder(Record).decode
_work = msgspec.json.Decoder(Work).decode

# OFFSET 0 keeps each lateral query a lookup, whatever the planner believes about the tables' sizes.
_FIND = bulk.bind("""
SELECT o.record FROM (
    SELECT DISTINCT k.digest FROM jsonb_array_elements_text($rows) wanted,
    LATERAL (SELECT digest FROM {s}.object_keys WHERE key = decode(wanted, 'base64') OFFSET 0) k
) found, LATERAL (SELECT record FROM {s}.objects WHERE digest = found.digest OFFSET 0) o
""")
_IN_STREAM = "FROM {s}.objects WHERE admitted AND stream = r->>0 AND sequence"
_SLOT = "(r->>1)::bigint"
_AROUND = bulk.bind(f"""
SELECT o.record FROM jsonb_array_elements($rows) r, LATERAL (
    SELECT record {_IN_STREAM}
    BETWEEN coalesce((SELECT sequence {_IN_STREAM} < {_SLOT} ORDER BY sequence DESC LIMIT 1), {_SLOT})
        AND coalesce((SELECT sequence {_IN_STREAM} > {_SLOT} ORDER BY sequence LIMIT 1), {_SLOT}) OFFSET 0
) o
""")
_AFTER = bulk.bind(
    f"SELECT o.record FROM jsonb_array_elements($rows) r, LATERAL (SELECT record {_IN_STREAM} > {_SLOT} OFFSET 0) o"
)
_WORKS = """SELECT w.record FROM jsonb_array_elements_text($rows) wanted,
    LATERAL (SELECT record FROM {{s}}.work WHERE {} = wanted OFFSET 0) w"""
_BY_ID, _OPEN_CHILDREN = bulk.bind(_WORKS.format("id")), bulk.bind(_WORKS.format("open AND parent_id"))


class TooManyLookups(Exception):
    """The index has used up its `most_lookups`."""


class TableIndex:
    """The session must hold the governance lock, or be in a snapshot."""

    def __init__(self, session: Session, most_lookups: float = math.inf) -> None:
        self._session, self._lookups_left = session, most_lookups

    def _texts(self, query: str, wanted: Collection[object]) -> list[str]:
        self._lookups_left -= 1
        if self._lookups_left < 0:
            raise TooManyLookups
        return [text for (text,) in self._session.execute(query, rows=bulk.encode(list(wanted)))] if wanted else []

    def find(self, keys: Collection[bytes]) -> Iterable[Record]:
        return [*map(_record, self._texts(_FIND, keys))]

    def around(self, slots: Collection[Slot]) -> Iterable[Record]:
        return [*map(_record, self._texts(_AROUND, slots))]

    def after(self, slots: Collection[Slot]) -> Iterable[Record]:
        return [*map(_record, self._texts(_AFTER, slots))]

    def works(self, ids: Collection[str]) -> Iterable[Work]:
        return [*map(_work, self._texts(_BY_ID, ids))]

    def open_children(self, parent_ids: Collection[str]) -> Iterable[Work]:
        return [*map(_work, self._texts(_OPEN_CHILDREN, parent_ids))]

    def any_tangled(self) -> bool:
        return bool(self._session.execute("SELECT id FROM {s}.work WHERE tangled ORDER BY id LIMIT 1"))

    def all_works(self) -> dict[str, Work]:
        works = (_work(text) for (text,) in self._session.execute("SELECT record FROM {s}.work"))
        return {work.id: work for work in works}

    def unfinished(self) -> list[Work]:
        return [_work(text) for (text,) in self._session.execute("SELECT record FROM {s}.work WHERE NOT finished")]

    def last_sequence(self, stream: str) -> int:
        """The highest sequence that any object claims in the stream, admitted or not."""
        query = "SELECT coalesce(max(sequence), 0) FROM {s}.objects WHERE stream = %(stream)s"
        return int(self._session.execute(query, stream=stream)[0][0])
