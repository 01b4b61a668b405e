"""A typed row for each table that projections write in bulk.

store/bulk.py generates its statements from these classes: the fields give the columns, and their annotations give the
casts. They stand in for tables.py on the write path, because importing SQLAlchemy would add a third to the time that a
worker takes to start. A test checks each class against its table.

To add a column, write a migration, add the column to tables.py, add a field here, and give the field its value
where the row is built, in projections/write.
"""

from typing import Annotated, ClassVar

import msgspec

# A plain str, int, bool or bytes is stored as text, integer, boolean or bytea. These name the other SQL types.
SmallInt = Annotated[int, "smallint"]
BigInt = Annotated[int, "bigint"]
Instant = Annotated[int, "timestamptz"]  # microseconds since the Unix epoch
Json = Annotated[str, "json"]  # already encoded
Jsonb = Annotated[str, "jsonb"]  # already encoded


class Row(msgspec.Struct, array_like=True, gc=False):
    table: ClassVar[str]
    primary_key: ClassVar[tuple[str, ...]]


class _RowOfStep(Row):
    run_id: str
    node: str
    path: str
    visit: int


_STEP = _RowOfStep.__struct_fields__


class RunRow(Row, kw_only=True):
    table, primary_key = "run_states", ("id",)

    id: str
    seq: int
    hash: bytes | None
    status: str
    standing: str
    reason: str | None
    cancelling: bool
    output: Jsonb | None = None
    error: Jsonb | None = None
    failed_node: str | None = None
    wake_at: Instant | None = None
    updated_at: Instant
    finished_at: Instant | None = None
    workflow: str
    version: str
    input: Jsonb | None = None
    parent_id: str | None = None
    work_id: str | None = None
    created_at: Instant
    subject: str | None = None
    erased_at: Instant | None = None
    fork_of: str | None = None
    superseded_by: str | None = None


class RunHeadRow(Row):
    """The columns of a run that change with every event."""

    table, primary_key = RunRow.table, RunRow.primary_key

    id: str
    seq: int
    hash: bytes | None
    updated_at: Instant


class StepRow(_RowOfStep):
    table, primary_key = "step_states", _STEP

    status: str
    attempts: int
    degraded: bool
    output: Jsonb | None
    error: Jsonb | None


class AttemptRow(Row):
    table, primary_key = "attempt_states", ("run_id", "seq")

    run_id: str
    seq: int
    node: str
    path: str
    visit: int
    role: str
    number: int
    kind: str
    worker: str
    cause: str
    started_at: Instant
    lease_until: Instant
    ended_at: Instant | None
    outcome: str | None
    late_outcome: str | None
    error: Jsonb | None
    session_id: str | None


class EffectRow(_RowOfStep):
    table, primary_key = "effects", _STEP

    key: str
    state: str
    receipt: Jsonb | None
    disputed: bool
    shared_key: str | None
    kept_for: str | None
    undo_receipt: Jsonb | None


class DeliveryRow(Row):
    table, primary_key = "deliveries", ("run_id", "number")

    run_id: str
    number: int
    id: str
    topic: str
    subscriber: str
    state: str
    attempts: int
    error: Jsonb | None
    key: str
    emitted_at: Instant


class InboxRow(_RowOfStep):
    table, primary_key = "run_inbox", (*_STEP, "role")

    role: str
    kind: str
    reason: str
    who: str
    since: Instant


class ChannelRow(Row, kw_only=True):
    table, primary_key = "channel_rows", ("run_id", "fact", "number")

    run_id: str
    fact: str
    number: int = 0
    about: str | None
    channel: str
    node: str | None = None
    path: str | None = None
    visit: int | None = None
    state: str
    actor: str | None = None
    detail: str | None = None
    since: Instant
    at: Instant
    sent_at: Instant | None = None
    took_ms: int | None = None
    stages: int = 0
    repeats: int = 0
    conversation: str | None = None
    thread: str | None = None
    ts: str | None = None
    delivery_id: str | None = None


class QueueRow(_RowOfStep):
    table, primary_key = "queue", (*_STEP, "role")

    role: str
    queue: str
    handler: str
    priority: SmallInt
    paused: str | None
    kind: str
    attempt: int | None
    due_at: Instant | None


class PermitRow(_RowOfStep):
    table, primary_key = "turns", (*_STEP, "role")

    role: str
    line: str
    state: str
    ready_at: Instant | None
    priority: SmallInt
    since: Instant
    born: Instant
    seq: int
    most: int | None
    rate: int | None
    every_ms: BigInt
    serial: bool


class RatedStartRow(Row):
    table, primary_key = "rated_starts", ("run_id", "seq")

    run_id: str
    seq: int
    line: str
    started_at: Instant


class ReadingRow(Row):
    table, primary_key = "reading", ("profile_digest",)

    profile_digest: str
    reader_version: str
    last_source: BigInt
    has_objects: bool
    authority: str


class SourceRow(Row):
    table, primary_key = "sources", ("number",)

    number: BigInt
    id: str
    digest: str
    size: int
    at: Instant


class ObjectRow(Row):
    table, primary_key = "objects", ("digest",)

    digest: str
    id: str
    work_id: str
    type: str
    creator: str
    role: str
    judgment: str
    standing: str
    authenticated: bool
    admitted: bool
    stream: str
    sequence: BigInt
    source_id: str
    record: str


class ObjectKeyRow(Row):
    table, primary_key = "object_keys", ("key", "digest")

    key: bytes
    digest: str


class LinkRow(Row):
    table, primary_key = "links", ("digest", "number")

    digest: str
    number: int
    from_id: str
    relation: str
    to_id: str


class FindingRow(Row):
    table, primary_key = "findings", ("digest", "number")

    digest: str
    number: int
    code: str
    severity: str
    work_id: str | None
    object_id: str | None
    source_id: str
    detail: str
    relation: str
    target_id: str


class WorkRow(Row):
    table, primary_key = "work", ("id",)

    id: str
    parent_id: str | None
    state: str
    acceptance: str
    responsible: str | None
    judgment: str
    standing: str
    carrier_id: str | None
    round: int
    finished: bool
    open: bool
    tangled: bool
    record: str
