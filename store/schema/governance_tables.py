"""The projections of governance. All of them are written under the governance lock."""

from ledgerwork.store.schema.definitions import (
    BIGINT,
    BOOLEAN,
    BYTES,
    ID,
    INSTANT,
    INTEGER,
    TEXT,
    Column,
    Index,
    Table,
    key,
    required,
)

# One row, which says what the other tables are a reading of. If the log has more, they are stale.
reading = Table(
    "reading",
    key("profile_digest"),
    required("reader_version"),
    required("last_source", BIGINT),
    required("has_objects", BOOLEAN),
    required("authority"),  # who settles disputes, for the inbox
)

sources = Table(
    "sources",
    key("number", BIGINT),
    required("id", ID),
    required("digest", ID),
    required("size", INTEGER),
    required("at", INSTANT),
    Index("sources_by_id", "id", "digest"),
)

# `record`, here and in `work`, is what the Reader resumes from.
objects = Table(
    "objects",
    key("digest"),
    required("id", ID),
    required("work_id", ID),
    required("type"),
    required("creator"),
    required("role"),
    required("judgment"),
    required("standing"),
    required("authenticated", BOOLEAN),
    required("admitted", BOOLEAN),
    required("stream", ID),
    required("sequence", BIGINT),
    required("source_id", ID),
    required("record"),
    Index("objects_by_id", "id"),
    Index("objects_by_work", "work_id"),
    Index("objects_by_place", "stream", "sequence"),
)

object_keys = Table("object_keys", key("key", BYTES), key("digest"))

links = Table(
    "links",
    key("digest"),
    key("number", INTEGER),
    required("from_id", ID),
    required("relation"),
    required("to_id", ID),
    Index("links_from", "from_id"),
    Index("links_to", "to_id"),
)

# `digest` is the object's, or for a source that holds none, the finding's own.
findings = Table(
    "findings",
    key("digest"),
    key("number", INTEGER),
    required("code"),
    required("severity"),
    Column("work_id", ID),
    Column("object_id", ID),
    required("source_id", ID),
    required("detail"),
    required("relation"),
    required("target_id"),
    Index("findings_by_work", "work_id"),
)

work = Table(
    "work",
    key("id"),
    Column("parent_id", ID),
    required("state"),
    required("acceptance"),
    Column("responsible", TEXT),
    required("judgment"),
    required("standing"),
    Column("carrier_id", ID),
    required("round", INTEGER),
    required("finished", BOOLEAN),
    required("open", BOOLEAN),
    required("tangled", BOOLEAN),
    required("record"),
    Index("work_open_children", "parent_id", where="open"),
    Index("work_tangled", "id", where="tangled"),
    Index("work_in_doubt", "standing", where="standing <> 'valid'"),
)

ALL = (reading, sources, objects, object_keys, links, findings, work)
