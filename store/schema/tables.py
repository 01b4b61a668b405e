"""The tables as they are today. A test proves that the migrations produce exactly these.

`events` is the truth. The rest are projections of it, apart from `workers`, which is presence. The views
(`runs`, `steps`, `inbox` and others) are defined by the migrations.
"""

from ledgerwork.store.schema.definitions import (
    BIGINT,
    BOOLEAN,
    BYTES,
    ID,
    INSTANT,
    INTEGER,
    JSON,
    JSONB,
    SMALLINT,
    TEXT,
    TEXTS,
    Column,
    Index,
    Table,
    key,
    required,
)


def _step_key() -> list[Column]:
    return [key("run_id"), key("node"), key("path"), key("visit", INTEGER)]


events = Table(
    "events",
    key("stream"),
    key("seq", INTEGER),
    required("at", INSTANT),
    required("type"),
    required("version", SMALLINT),
    required("actor"),
    required("refs", JSON),
    required("data", JSON),
    Column("payload", JSON),
    Column("salt", BYTES),
    Column("erased_digest", BYTES),
    required("hash", BYTES),
    Index("events_by_subject", "(payload::text)", "stream", where="type = 'subject.named' AND payload IS NOT NULL"),
)

# Behind the view `runs`. A run's row is also the lock on its stream, and holds the stream's head.
run_states = Table(
    "run_states",
    key("id"),
    required("seq", INTEGER),
    Column("hash", BYTES),  # null while the stream is quarantined
    required("status"),
    required("standing"),
    Column("reason", TEXT),
    required("cancelling", BOOLEAN),
    Column("output", JSONB),
    Column("error", JSONB),
    Column("failed_node", TEXT),
    Column("wake_at", INSTANT),
    required("updated_at", INSTANT),
    Column("finished_at", INSTANT),
    required("workflow"),
    required("version"),
    Column("input", JSONB),
    Column("parent_id", ID),
    Column("work_id", ID),
    required("created_at", INSTANT),
    Column("subject", TEXT),
    Column("erased_at", INSTANT),
    Column("fork_of", ID),
    Column("superseded_by", ID),
    Index("run_states_forks", "fork_of", where="fork_of IS NOT NULL"),
    Index("run_states_children", "parent_id", where="parent_id IS NOT NULL"),
    Index("run_states_of_work", "work_id", where="work_id IS NOT NULL"),
    Index("run_states_newest", "created_at", "id"),
    Index("run_states_of_workflow", "workflow", "created_at"),
    Index("run_states_in_doubt", "standing", "created_at", where="standing <> 'valid'"),
    Index("run_states_failed_at", "failed_node", "created_at", where="failed_node IS NOT NULL"),
    Index("run_states_unusual", "status", "created_at", where="status <> 'succeeded'"),
)

# Behind the views `steps` and `attempts`, for those that are not plain. See projections/write/rows.py.
steps = Table(
    "step_states",
    *_step_key(),
    required("status"),
    required("attempts", INTEGER),
    required("degraded", BOOLEAN),
    Column("output", JSONB),
    Column("error", JSONB),
)

attempts = Table(
    "attempt_states",
    key("run_id"),
    key("seq", INTEGER),
    required("node", ID),
    required("path", ID),
    required("visit", INTEGER),
    required("role"),
    required("number", INTEGER),
    required("kind"),
    required("worker"),
    required("cause"),
    required("started_at", INSTANT),
    required("lease_until", INSTANT),
    Column("ended_at", INSTANT),
    Column("outcome", TEXT),
    Column("late_outcome", TEXT),
    Column("error", JSONB),
    Column("session_id", TEXT),
)

effects = Table(
    "effects",
    *_step_key(),
    required("key"),
    required("state"),
    Column("receipt", JSONB),
    required("disputed", BOOLEAN),
    Column("shared_key", TEXT),
    Column("kept_for", TEXT),
    Column("undo_receipt", JSONB),
    Index("effects_by_key", "key"),
)

deliveries = Table(
    "deliveries",
    key("run_id"),
    key("number", INTEGER),
    required("id", ID),
    required("topic"),
    required("subscriber"),
    required("state"),
    required("attempts", INTEGER),
    Column("error", JSONB),
    required("key"),
    required("emitted_at", INSTANT),
    Index("deliveries_by_id", "id"),
    Index("deliveries_pending", "subscriber", "emitted_at", where="state = 'pending'"),
)

# Behind the view `inbox`. An item about the run as a whole has the node ''.
run_inbox = Table(
    "run_inbox",
    *_step_key(),
    key("role"),
    required("kind"),
    required("reason"),
    required("who"),
    required("since", INSTANT),
    Index("run_inbox_by_kind", "kind", "since"),
)

# Behind the view `channel_facts`. `run_id` is the stream that holds the fact, and `about` the run that it concerns.
channel_rows = Table(
    "channel_rows",
    key("run_id"),
    key("fact"),
    key("number", INTEGER),  # of its delivery, or 0
    Column("about", ID),
    required("channel"),
    Column("node", TEXT),
    Column("path", TEXT),
    Column("visit", INTEGER),
    required("state"),
    Column("actor", TEXT),
    Column("detail", TEXT),
    required("since", INSTANT),
    required("at", INSTANT),
    Column("sent_at", INSTANT),
    Column("took_ms", INTEGER),
    required("stages", INTEGER),
    required("repeats", INTEGER),
    Column("conversation", TEXT),
    Column("thread", TEXT),
    Column("ts", TEXT),
    Column("delivery_id", TEXT),
    Index("channel_rows_about", "about"),
    Index("channel_rows_recent", "since"),
    Index("channel_rows_thread", "conversation", "thread", where="fact = 'card'"),
    Index(
        "channel_rows_unsettled",
        "fact",
        "at",
        where="state IN ('pending', 'unknown', 'failed', 'closing', 'left_open')",
    ),
)

# One row for each step that is queued or running. For a running one, `attempt` is set and `due_at` is
# the end of its lease: so one index finds new work, timers and expired leases alike. It is null while the
# step waits for a limit. `paused` names the workflow of a row that has been set aside.
queue = Table(
    "queue",
    *_step_key(),
    key("role"),
    required("queue", ID),
    required("handler", ID),
    required("priority", SMALLINT),
    Column("paused", ID),
    required("kind"),
    Column("attempt", INTEGER),
    Column("due_at", INSTANT),
    Index("queue_due", "queue", "priority", "due_at", where="paused IS NULL AND due_at IS NOT NULL"),
    Index("queue_unusual", "paused", "due_at", where="paused IS NOT NULL OR priority <> 0"),
)

# A ticket for each step, or run, that has a slot under a limit or wants one. See store/permits.py.
turns = Table(
    "turns",
    *_step_key(),
    key("role"),
    required("line", ID),
    required("state"),
    Column("ready_at", INSTANT),
    required("priority", SMALLINT),
    required("since", INSTANT),
    required("born", INSTANT),  # the run's start, and a microsecond for each run that was started with it and before
    required("seq", INTEGER),
    Column("most", INTEGER),
    Column("rate", INTEGER),
    required("every_ms", BIGINT),
    required("serial", BOOLEAN),
    Index("turns_by_state", "line", "state", "ready_at", where="state <> 'waiting'"),
    Index("turns_in_order", "line", "priority DESC", "since", "born", "run_id", "seq", where="state = 'waiting'"),
)

rated_starts = Table(
    "rated_starts",
    key("run_id"),
    key("seq", INTEGER),
    required("line", ID),
    required("started_at", INSTANT),
    Index("rated_starts_recent", "line", "started_at"),
)

# Notes that a line may have room. A rebuild writes them anew.
line_checks = Table(
    "line_checks",
    key("id", BIGINT),
    required("line", ID),
    required("due_at", INSTANT),
    Index("line_checks_due", "due_at"),
    Index("line_checks_by_line", "line", "due_at"),
)

# Calls that have timed out under a limit, and are still running. Like `workers`, this is presence.
overruns = Table("overruns", key("line"), key("run_id"), key("attempt", INTEGER), required("worker", ID))

workers = Table(
    "workers",
    key("id"),
    required("name"),
    required("queues", TEXTS),
    required("handlers", TEXTS),
    required("started_at", INSTANT),
    required("alive_until", INSTANT),
)
