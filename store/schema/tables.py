"""The tables, as SQLAlchemy metadata. A test checks that the migrations produce exactly these.

`events` is the log, and the only source of truth. `workers` and `overruns` say what is alive at the moment. Every other
table is a projection of the log. The views are in views.py.

A worker must never import this module, since SQLAlchemy would add a third to its start. It writes through rows.py.
"""

from typing import Any

from sqlalchemy import Column, Identity, Index, MetaData, Table, text, types
from sqlalchemy.dialects import postgresql

metadata = MetaData()

# Ids compare as bytes: it is faster, and the order is the same in Postgres and in Python.
ID = types.Text(collation="C")
TEXT, TEXTS, BYTES, BOOLEAN = types.Text(), postgresql.ARRAY(types.Text()), types.LargeBinary(), types.Boolean()
SMALLINT, INTEGER, BIGINT = types.SmallInteger(), types.Integer(), types.BigInteger()
INSTANT, JSON, JSONB = types.DateTime(timezone=True), postgresql.JSON(), postgresql.JSONB()


def _table(name: str, *parts: Column[Any] | Index) -> Table:
    return Table(name, metadata, *parts)


def _key(name: str, type_: types.TypeEngine[Any] = ID) -> Column[Any]:
    return Column(name, type_, primary_key=True, autoincrement=False)


def _step_key() -> list[Column[Any]]:
    return [_key("run_id"), _key("node"), _key("path"), _key("visit", INTEGER)]


def _required(name: str, type_: types.TypeEngine[Any] = TEXT) -> Column[Any]:
    return Column(name, type_, nullable=False)


def _index(name: str, *parts: str, where: str | None = None) -> Index:
    columns = (part if part.isidentifier() else text(part) for part in parts)
    return Index(name, *columns, postgresql_where=text(where) if where else None)


events = _table(
    "events",
    _key("stream"),
    _key("seq", INTEGER),
    _required("at", INSTANT),
    _required("type"),
    _required("version", SMALLINT),
    _required("actor"),
    _required("refs", JSON),
    _required("data", JSON),
    Column("payload", JSON),
    Column("salt", BYTES),
    Column("erased_digest", BYTES),
    _required("hash", BYTES),
    _index("events_by_subject", "(payload::text)", "stream", where="type = 'subject.named' AND payload IS NOT NULL"),
)

# Behind the view `runs`. A run's row is also the lock on its stream, and holds the stream's head.
run_states = _table(
    "run_states",
    _key("id"),
    _required("seq", INTEGER),
    Column("hash", BYTES),  # null while the stream is quarantined
    _required("status"),
    _required("standing"),
    Column("reason", TEXT),
    _required("cancelling", BOOLEAN),
    Column("output", JSONB),
    Column("error", JSONB),
    Column("failed_node", TEXT),
    Column("wake_at", INSTANT),
    _required("updated_at", INSTANT),
    Column("finished_at", INSTANT),
    _required("workflow"),
    _required("version"),
    Column("input", JSONB),
    Column("parent_id", ID),
    Column("work_id", ID),
    _required("created_at", INSTANT),
    Column("subject", TEXT),
    Column("erased_at", INSTANT),
    Column("fork_of", ID),
    Column("superseded_by", ID),
    _index("run_states_forks", "fork_of", where="fork_of IS NOT NULL"),
    _index("run_states_children", "parent_id", where="parent_id IS NOT NULL"),
    _index("run_states_of_work", "work_id", where="work_id IS NOT NULL"),
    _index("run_states_newest", "created_at", "id"),
    _index("run_states_of_workflow", "workflow", "created_at"),
    _index("run_states_in_doubt", "standing", "created_at", where="standing <> 'valid'"),
    _index("run_states_failed_at", "failed_node", "created_at", where="failed_node IS NOT NULL"),
    _index("run_states_unusual", "status", "created_at", where="status <> 'succeeded'"),
)

# Behind the views `steps` and `attempts`, for those that the views cannot derive. See projections/write/rows.py.
step_states = _table(
    "step_states",
    *_step_key(),
    _required("status"),
    _required("attempts", INTEGER),
    _required("degraded", BOOLEAN),
    Column("output", JSONB),
    Column("error", JSONB),
)

attempt_states = _table(
    "attempt_states",
    _key("run_id"),
    _key("seq", INTEGER),
    _required("node", ID),
    _required("path", ID),
    _required("visit", INTEGER),
    _required("role"),
    _required("number", INTEGER),
    _required("kind"),
    _required("worker"),
    _required("cause"),
    _required("started_at", INSTANT),
    _required("lease_until", INSTANT),
    Column("ended_at", INSTANT),
    Column("outcome", TEXT),
    Column("late_outcome", TEXT),
    Column("error", JSONB),
    Column("session_id", TEXT),
)

effects = _table(
    "effects",
    *_step_key(),
    _required("key"),
    _required("state"),
    Column("receipt", JSONB),
    _required("disputed", BOOLEAN),
    Column("shared_key", TEXT),
    Column("kept_for", TEXT),
    Column("undo_receipt", JSONB),
    _index("effects_by_key", "key"),
)

deliveries = _table(
    "deliveries",
    _key("run_id"),
    _key("number", INTEGER),
    _required("id", ID),
    _required("topic"),
    _required("subscriber"),
    _required("state"),
    _required("attempts", INTEGER),
    Column("error", JSONB),
    _required("key"),
    _required("emitted_at", INSTANT),
    _index("deliveries_by_id", "id"),
    _index("deliveries_pending", "subscriber", "emitted_at", where="state = 'pending'"),
)

# Behind the view `inbox`. An item about the run as a whole has the node ''.
run_inbox = _table(
    "run_inbox",
    *_step_key(),
    _key("role"),
    _required("kind"),
    _required("reason"),
    _required("who"),
    _required("since", INSTANT),
    _index("run_inbox_by_kind", "kind", "since"),
)

# Behind the view `channel_facts`. `run_id` is the stream that holds the fact, and `about` the run that it concerns.
channel_rows = _table(
    "channel_rows",
    _key("run_id"),
    _key("fact"),
    _key("number", INTEGER),  # of its delivery, or 0
    Column("about", ID),
    _required("channel"),
    Column("node", TEXT),
    Column("path", TEXT),
    Column("visit", INTEGER),
    _required("state"),
    Column("actor", TEXT),
    Column("detail", TEXT),
    _required("since", INSTANT),
    _required("at", INSTANT),
    Column("sent_at", INSTANT),
    Column("took_ms", INTEGER),
    _required("stages", INTEGER),
    _required("repeats", INTEGER),
    Column("conversation", TEXT),
    Column("thread", TEXT),
    Column("ts", TEXT),
    Column("delivery_id", TEXT),
    _index("channel_rows_about", "about"),
    _index("channel_rows_recent", "since"),
    _index("channel_rows_thread", "conversation", "thread", where="fact = 'card'"),
    _index(
        "channel_rows_unsettled",
        "fact",
        "at",
        where="state IN ('pending', 'unknown', 'failed', 'closing', 'left_open')",
    ),
)

# One row for each step that is queued or running. For a running one, `attempt` is set and `due_at` is
# the end of its lease: so one index finds new work, timers and expired leases alike. It is null while the
# step waits for a permit. `paused` names the workflow of a row that has been set aside because of a pause.
queue = _table(
    "queue",
    *_step_key(),
    _key("role"),
    _required("queue", ID),
    _required("handler", ID),
    _required("priority", SMALLINT),
    Column("paused", ID),
    _required("kind"),
    Column("attempt", INTEGER),
    Column("due_at", INSTANT),
    _index("queue_due", "queue", "priority", "due_at", where="paused IS NULL AND due_at IS NOT NULL"),
    _index("queue_unusual", "paused", "due_at", where="paused IS NOT NULL OR priority <> 0"),
)

# A permit request for each step or run that holds a permit or wants one. `line` is its concurrency key.
# See store/permits.py.
turns = _table(
    "turns",
    *_step_key(),
    _key("role"),
    _required("line", ID),
    _required("state"),
    Column("ready_at", INSTANT),
    _required("priority", SMALLINT),
    _required("since", INSTANT),
    _required("born", INSTANT),  # the run's start, plus its position among the runs started with it, in microseconds
    _required("seq", INTEGER),
    Column("most", INTEGER),
    Column("rate", INTEGER),
    _required("every_ms", BIGINT),
    _required("serial", BOOLEAN),
    _index("turns_by_state", "line", "state", "ready_at", where="state <> 'waiting'"),
    _index("turns_in_order", "line", "priority DESC", "since", "born", "run_id", "seq", where="state = 'waiting'"),
)

rated_starts = _table(
    "rated_starts",
    _key("run_id"),
    _key("seq", INTEGER),
    _required("line", ID),
    _required("started_at", INSTANT),
    _index("rated_starts_recent", "line", "started_at"),
)

# Requests to check a concurrency key for free permits. A rebuild writes them anew.
line_checks = _table(
    "line_checks",
    Column("id", BIGINT, Identity(), primary_key=True),
    _required("line", ID),
    _required("due_at", INSTANT),
    _index("line_checks_due", "due_at"),
    _index("line_checks_by_line", "line", "due_at"),
)

# Calls that have timed out while holding a permit, and are still running.
overruns = _table("overruns", _key("line"), _key("run_id"), _key("attempt", INTEGER), _required("worker", ID))

workers = _table(
    "workers",
    _key("id"),
    _required("name"),
    _required("queues", TEXTS),
    _required("handlers", TEXTS),
    _required("started_at", INSTANT),
    _required("alive_until", INSTANT),
)

# The remaining tables are the projections of governance. They are written only under the governance lock.

# One row, which says which profile and sources the other tables reflect. If the log has more, they are stale.
reading = _table(
    "reading",
    _key("profile_digest"),
    _required("reader_version"),
    _required("last_source", BIGINT),
    _required("has_objects", BOOLEAN),
    _required("authority"),  # who settles disputes, for the inbox
)

sources = _table(
    "sources",
    _key("number", BIGINT),
    _required("id", ID),
    _required("digest", ID),
    _required("size", INTEGER),
    _required("at", INSTANT),
    _index("sources_by_id", "id", "digest"),
)

# `record`, here and in `work`, is what the Reader resumes from.
objects = _table(
    "objects",
    _key("digest"),
    _required("id", ID),
    _required("work_id", ID),
    _required("type"),
    _required("creator"),
    _required("role"),
    _required("judgment"),
    _required("standing"),
    _required("authenticated", BOOLEAN),
    _required("admitted", BOOLEAN),
    _required("stream", ID),
    _required("sequence", BIGINT),
    _required("source_id", ID),
    _required("record"),
    _index("objects_by_id", "id"),
    _index("objects_by_work", "work_id"),
    _index("objects_by_place", "stream", "sequence"),
)

object_keys = _table("object_keys", _key("key", BYTES), _key("digest"))

links = _table(
    "links",
    _key("digest"),
    _key("number", INTEGER),
    _required("from_id", ID),
    _required("relation"),
    _required("to_id", ID),
    _index("links_from", "from_id"),
    _index("links_to", "to_id"),
)

# `digest` is the object's, or for a source that holds none, the finding's own.
findings = _table(
    "findings",
    _key("digest"),
    _key("number", INTEGER),
    _required("code"),
    _required("severity"),
    Column("work_id", ID),
    Column("object_id", ID),
    _required("source_id", ID),
    _required("detail"),
    _required("relation"),
    _required("target_id"),
    _index("findings_by_work", "work_id"),
)

work = _table(
    "work",
    _key("id"),
    Column("parent_id", ID),
    _required("state"),
    _required("acceptance"),
    Column("responsible", TEXT),
    _required("judgment"),
    _required("standing"),
    Column("carrier_id", ID),
    _required("round", INTEGER),
    _required("finished", BOOLEAN),
    _required("open", BOOLEAN),
    _required("tangled", BOOLEAN),
    _required("record"),
    _index("work_open_children", "parent_id", where="open"),
    _index("work_tangled", "id", where="tangled"),
    _index("work_in_doubt", "standing", where="standing <> 'valid'"),
)
