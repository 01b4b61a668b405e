"""The projections of governance. All of them are written under the governance lock."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Table, Text, text

from ledgerwork.store.tables import ID, INSTANT, metadata


def _key(name: str, type_: Any = ID) -> Column[Any]:
    return Column(name, type_, primary_key=True, autoincrement=False)


def _required(name: str, type_: Any = Text) -> Column[Any]:
    return Column(name, type_, nullable=False)


# One row, which says what the other tables are a reading of. If the log has more, they are stale.
reading = Table(
    "reading",
    metadata,
    _key("profile_digest"),
    _required("reader_version"),
    _required("last_source", BigInteger),
    _required("has_objects", Boolean),
    _required("authority"),  # who settles disputes, for the inbox
)

sources = Table(
    "sources",
    metadata,
    _key("number", BigInteger),
    _required("id", ID),
    _required("digest", ID),
    _required("size", Integer),
    _required("at", INSTANT),
    Index("sources_by_id", "id", "digest"),
)

# `record`, here and in `work`, is what the Reader resumes from.
objects = Table(
    "objects",
    metadata,
    _key("digest"),
    _required("id", ID),
    _required("work_id", ID),
    _required("type"),
    _required("creator"),
    _required("role"),
    _required("judgment"),
    _required("standing"),
    _required("authenticated", Boolean),
    _required("admitted", Boolean),
    _required("stream", ID),
    _required("sequence", BigInteger),
    _required("source_id", ID),
    _required("record"),
    Index("objects_by_id", "id"),
    Index("objects_by_work", "work_id"),
    Index("objects_by_place", "stream", "sequence"),
)

object_keys = Table("object_keys", metadata, _key("key", LargeBinary), _key("digest"))

links = Table(
    "links",
    metadata,
    _key("digest"),
    _key("number", Integer),
    _required("from_id", ID),
    _required("relation"),
    _required("to_id", ID),
    Index("links_from", "from_id"),
    Index("links_to", "to_id"),
)

# `digest` is the object's, or for a source that holds none, the finding's own.
findings = Table(
    "findings",
    metadata,
    _key("digest"),
    _key("number", Integer),
    _required("code"),
    _required("severity"),
    Column("work_id", ID),
    Column("object_id", ID),
    _required("source_id", ID),
    _required("detail"),
    _required("relation"),
    _required("target_id"),
    Index("findings_by_work", "work_id"),
)

work = Table(
    "work",
    metadata,
    _key("id"),
    Column("parent_id", ID),
    _required("state"),
    _required("acceptance"),
    Column("responsible", Text),
    _required("judgment"),
    _required("standing"),
    Column("carrier_id", ID),
    _required("round", Integer),
    _required("finished", Boolean),
    _required("open", Boolean),
    _required("tangled", Boolean),
    _required("record"),
    Index("work_open_children", "parent_id", postgresql_where=text("open")),
    Index("work_tangled", "id", postgresql_where=text("tangled")),
    Index("work_in_doubt", "standing", postgresql_where=text("standing <> 'valid'")),
)

ALL = (reading, sources, objects, object_keys, links, findings, work)
