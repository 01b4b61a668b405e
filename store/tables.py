"""The tables as they are today. A test proves that the migrations produce exactly these.

`events` is the truth. The rest are projections of it, apart from `workers`, which is presence. The views
(`runs`, `steps`, `inbox` and others) are defined by the migrations.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSON, JSONB

metadata = MetaData()

# Ids compare as bytes: it is faster, and the order is the same in Postgres and in Python.
ID = Text(collation="C")
INSTANT = DateTime(timezone=True)


def _key(name: str, type_: Any = ID) -> Column[Any]:
    return Column(name, type_, primary_key=True, autoincrement=False)


def _required(name: str, type_: Any = Text) -> Column[Any]:
    return Column(name, type_, nullable=False)


def _step_key() -> list[Column[Any]]:
    return [_key("run_id"), _key("node"), _key("path"), _key("visit", Integer)]


events = Table(
    "events",
    metadata,
    _key("stream"),
    _key("seq", Integer),
    _required("at", INSTANT),
    _required("type"),
    _required("version", SmallInteger),
    _required("actor"),
    _required("refs", JSON),
    _required("data", JSON),
    Column("payload", JSON),
    Column("salt", LargeBinary),
    Column("erased_digest", LargeBinary),
    _required("hash", LargeBinary),
    Index(
        "events_by_subject",
        text("(payload::text)"),
        "stream",
        postgresql_where=text("type = 'subject.named' AND payload IS NOT NULL"),
    ),
)

# Behind the view `runs`. A run's row is also the lock on its stream, and holds the stream's head.
run_states = Table(
    "run_states",
    metadata,
    _key("id"),
    _required("seq", Integer),
    Column("hash", LargeBinary),  # null while the stream is quarantined
    _required("status"),
    _required("standing"),
    Column("reason", Text),
    _required("cancelling", Boolean),
    Column("output", JSONB),
    Column("error", JSONB),
    Column("failed_node", Text),
    Column("wake_at", INSTANT),
    _required("updated_at", INSTANT),
    Column("finished_at", INSTANT),
    _required("workflow"),
    _required("version"),
    Column("input", JSONB),
    Column("parent_id", ID),
    Column("work_id", ID),
    _required("created_at", INSTANT),
    Column("subject", Text),
    Column("erased_at", INSTANT),
    Index("run_states_children", "parent_id", postgresql_where=text("parent_id IS NOT NULL")),
    Index("run_states_of_work", "work_id", postgresql_where=text("work_id IS NOT NULL")),
    Index("run_states_newest", "created_at", "id"),
    Index("run_states_of_workflow", "workflow", "created_at"),
    Index("run_states_in_doubt", "standing", "created_at", postgresql_where=text("standing <> 'valid'")),
    Index("run_states_failed_at", "failed_node", "created_at", postgresql_where=text("failed_node IS NOT NULL")),
    Index("run_states_unusual", "status", "created_at", postgresql_where=text("status <> 'succeeded'")),
)

# Behind the views `steps` and `attempts`, for those that are not plain. See projections/plain.py.
steps = Table(
    "step_states",
    metadata,
    *_step_key(),
    _required("status"),
    _required("attempts", Integer),
    _required("degraded", Boolean),
    Column("output", JSONB),
    Column("error", JSONB),
)

attempts = Table(
    "attempt_states",
    metadata,
    _key("run_id"),
    _key("seq", Integer),
    _required("node", ID),
    _required("path", ID),
    _required("visit", Integer),
    _required("role"),
    _required("number", Integer),
    _required("kind"),
    _required("worker"),
    _required("cause"),
    _required("started_at", INSTANT),
    _required("lease_until", INSTANT),
    Column("ended_at", INSTANT),
    Column("outcome", Text),
    Column("late_outcome", Text),
    Column("error", JSONB),
    Column("session_id", Text),
)

effects = Table(
    "effects",
    metadata,
    *_step_key(),
    _required("key"),
    _required("state"),
    Column("receipt", JSONB),
    _required("disputed", Boolean),
    Column("shared_key", Text),
    Column("kept_for", Text),
    Index("effects_by_key", "key"),
)

deliveries = Table(
    "deliveries",
    metadata,
    _key("run_id"),
    _key("number", Integer),
    _required("id", ID),
    _required("topic"),
    _required("subscriber"),
    _required("state"),
    _required("attempts", Integer),
    Column("error", JSONB),
    _required("key"),
    _required("emitted_at", INSTANT),
    Index("deliveries_by_id", "id"),
    Index("deliveries_pending", "subscriber", "emitted_at", postgresql_where=text("state = 'pending'")),
)

# Behind the view `inbox`. An item about the run as a whole has the node ''.
run_inbox = Table(
    "run_inbox",
    metadata,
    *_step_key(),
    _key("role"),
    _required("kind"),
    _required("reason"),
    _required("who"),
    _required("since", INSTANT),
    Index("run_inbox_by_kind", "kind", "since"),
)

# Behind the view `channel_facts`. `run_id` is the stream that holds the fact, and `about` the run that it concerns.
channel_rows = Table(
    "channel_rows",
    metadata,
    _key("run_id"),
    _key("fact"),
    _key("number", Integer),  # of its delivery, or 0
    Column("about", ID),
    _required("channel"),
    Column("node", Text),
    Column("path", Text),
    Column("visit", Integer),
    _required("state"),
    Column("actor", Text),
    Column("detail", Text),
    _required("since", INSTANT),
    _required("at", INSTANT),
    Column("sent_at", INSTANT),
    Column("took_ms", Integer),
    _required("stages", Integer),
    _required("repeats", Integer),
    Column("conversation", Text),
    Column("thread", Text),
    Column("ts", Text),
    Column("delivery_id", Text),
    Index("channel_rows_about", "about"),
    Index("channel_rows_recent", "since"),
    Index("channel_rows_thread", "conversation", "thread", postgresql_where=text("fact = 'card'")),
    Index(
        "channel_rows_unsettled",
        "fact",
        "at",
        postgresql_where=text("state IN ('pending', 'unknown', 'failed', 'closing', 'left_open')"),
    ),
)

# One row for each step that is queued or running. For a running one, `attempt` is set and `due_at` is
# the end of its lease: so one index finds new work, timers and expired leases alike. It is null while the
# step waits for a limit. `paused` names the workflow of a row that has been set aside.
queue = Table(
    "queue",
    metadata,
    *_step_key(),
    _key("role"),
    _required("queue", ID),
    _required("handler", ID),
    _required("priority", SmallInteger),
    Column("paused", ID),
    _required("kind"),
    Column("attempt", Integer),
    Column("due_at", INSTANT),
    Index("queue_due", "queue", "priority", "due_at", postgresql_where=text("paused IS NULL AND due_at IS NOT NULL")),
    Index("queue_unusual", "paused", "due_at", postgresql_where=text("paused IS NOT NULL OR priority <> 0")),
)

# A ticket for each step, or run, that has a slot under a limit or wants one. See store/turns.py.
turns = Table(
    "turns",
    metadata,
    *_step_key(),
    _key("role"),
    _required("line", ID),
    _required("state"),
    Column("ready_at", INSTANT),
    _required("priority", SmallInteger),
    _required("since", INSTANT),
    _required("born", INSTANT),  # the run's start, and a microsecond for each run that was started with it and before
    _required("seq", Integer),
    Column("most", Integer),
    Column("rate", Integer),
    _required("every_ms", BigInteger),
    _required("serial", Boolean),
    Index("turns_by_state", "line", "state", "ready_at", postgresql_where=text("state <> 'waiting'")),
)
Index(
    "turns_in_order",
    *(turns.c.line, turns.c.priority.desc(), turns.c.since, turns.c.born, turns.c.run_id, turns.c.seq),
    postgresql_where=text("state = 'waiting'"),
)

rated_starts = Table(
    "rated_starts",
    metadata,
    _key("run_id"),
    _key("seq", Integer),
    _required("line", ID),
    _required("started_at", INSTANT),
    Index("rated_starts_recent", "line", "started_at"),
)

# Notes that a line may have room. A rebuild writes them anew.
line_checks = Table(
    "line_checks",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    _required("line", ID),
    _required("due_at", INSTANT),
    Index("line_checks_due", "due_at"),
    Index("line_checks_by_line", "line", "due_at"),
)

# Calls that have timed out under a limit, and are still running. Like `workers`, this is presence.
overruns = Table("overruns", metadata, _key("line"), _key("run_id"), _key("attempt", Integer), _required("worker", ID))

workers = Table(
    "workers",
    metadata,
    _key("id"),
    _required("name"),
    _required("queues", ARRAY(Text)),
    _required("handlers", ARRAY(Text)),
    _required("started_at", INSTANT),
    _required("alive_until", INSTANT),
)
