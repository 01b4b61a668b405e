"""What clients and the command line read from the tables."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from typing import Any, TypeVar

from ledgerwork.core import payloads
from ledgerwork.core.events.catalog import StartRefused
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.filters import Chosen
from ledgerwork.projections.read.filters import conditions
from ledgerwork.store import bulk
from ledgerwork.store.connections.session import Hot, Session

STATUSES = ("queued", "running", "waiting", "blocked", "compensating", "succeeded", "failed", "cancelled")
STEP_STATUSES = (
    "queued",
    "running",
    "waiting",
    "blocked",
    "succeeded",
    "failed",
    "cancelled",
    "skipped",
    "not_reached",
)
STANDINGS = ("valid", "partial", "disputed", "quarantined", "rejected", "pending_human")
_JSON_COLUMNS = {"input", "output", "error", "receipt", "refs", "data", "payload"}


@dataclass(frozen=True)
class View:
    """A row, whose fields can be read as attributes or by name."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def keys(self) -> Iterator[str]:
        return iter(vars(self))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class RunInfo(View):
    """A row of `runs`, without the input and the output, which may be large."""

    id: str
    workflow: str
    version: str
    status: str
    standing: str
    reason: str | None
    failed_node: str | None
    wake_at: datetime | None
    parent_id: str | None
    work_id: str | None
    created_at: datetime
    updated_at: datetime
    finished_at: datetime | None
    subject: str | None
    erased_at: datetime | None
    fork_of: str | None
    superseded_by: str | None


@dataclass(frozen=True)
class RunValues(View):
    input: Any
    output: Any
    error: Any


@dataclass(frozen=True)
class StepInfo(View):
    node: str
    path: str
    visit: int
    status: str
    attempts: int
    degraded: bool
    output: Any
    error: Any


@dataclass(frozen=True)
class AttemptInfo(View):
    node: str
    path: str
    visit: int
    role: str
    number: int
    kind: str
    worker: str
    cause: str
    started_at: datetime
    lease_until: datetime
    ended_at: datetime | None
    outcome: str | None
    late_outcome: str | None
    error: Any
    session_id: str | None


@dataclass(frozen=True)
class EffectInfo(View):
    node: str
    path: str
    visit: int
    key: str
    state: str
    receipt: Any
    disputed: bool
    kept_for: str | None
    undo_receipt: Any


@dataclass(frozen=True)
class DeliveryInfo(View):
    id: str
    topic: str
    subscriber: str
    state: str
    attempts: int
    error: Any


@dataclass(frozen=True)
class InboxItem(View):
    kind: str
    run_id: str | None
    work_id: str | None
    node: str | None
    reason: str
    who: str
    since: datetime


@dataclass(frozen=True)
class EventInfo(View):
    stream: str
    seq: int
    at: datetime
    type: str
    version: int
    actor: str
    refs: Any
    data: Any
    payload: Any
    hash: str
    erased: bool  # it had a payload


V = TypeVar("V", bound=View)


def fetch(session: Session, view: type[V], rest: str, **parameters: object) -> list[V]:
    """The view's columns `FROM` the rest of a query. JSON is read as text, to keep long integers."""
    names = [field.name for field in fields(view)]
    columns = ", ".join(_column(name) for name in names)
    return [
        view(*(payloads.decode(v) if n in _JSON_COLUMNS and v else v for n, v in zip(names, row, strict=True)))
        for row in session.execute(f"SELECT {columns} FROM {rest}", **parameters)
    ]


def _column(name: str) -> str:
    if name == "hash":
        return "encode(t.hash, 'hex')"
    if name == "erased":
        return "t.erased_digest IS NOT NULL"
    return f"t.{name}::text" if name in _JSON_COLUMNS else f"t.{name}"


def run(session: Session, run_id: str) -> RunInfo | None:
    return next(iter(fetch(session, RunInfo, "{s}.all_runs t WHERE id = %(id)s", id=run_id)), None)


def runs_by_id(session: Session, run_ids: Collection[str]) -> list[RunInfo]:
    return fetch(session, RunInfo, f"{{s}}.runs t WHERE id = ANY({bulk.TEXTS})", texts=bulk.encode(list(run_ids)))


def forks(session: Session, run_id: str) -> list[str]:
    """The ids of the run's forks, oldest first. Index: run_states_forks."""
    query = "SELECT id FROM {s}.run_states WHERE fork_of = %(id)s ORDER BY created_at, id"
    return [fork for (fork,) in session.execute(query, id=run_id)]


def unlinked_forks(session: Session) -> list[tuple[str, str]]:
    """The ids of each run and fork of it that its history does not name. Index: run_states_forks."""
    query = f"""SELECT fork_of, id FROM {{s}}.run_states r WHERE fork_of IS NOT NULL AND NOT EXISTS (
        SELECT FROM {{s}}.events WHERE stream = '{RUN}' || r.fork_of AND type = 'run.forked' AND data->>'fork' = r.id
    ) ORDER BY 1, 2"""
    return [(origin, fork) for origin, fork in session.execute(query)]


def exists(session: Session, run_id: str) -> bool:
    """Asks the log as well, since the tables may be in the middle of a rebuild."""
    query = f"""SELECT 1 FROM {{s}}.run_states WHERE id = %(id)s
        UNION ALL SELECT 1 FROM {{s}}.events WHERE stream = '{RUN}' || %(id)s LIMIT 1"""
    return bool(session.execute(query, id=run_id))


def values(session: Session, run_id: str) -> list[RunValues]:
    return fetch(session, RunValues, "{s}.all_runs t WHERE id = %(id)s", id=run_id)


def runs(session: Session, /, limit: int | None, since: datetime | None = None, **equal: Chosen) -> list[RunInfo]:
    """Newest first. Index: run_states_newest, or run_states_unusual for a status other than succeeded."""
    filters, given = conditions(equal)
    filters += ["created_at >= %(since)s"] if since else []
    rest = f"{{s}}.runs t WHERE {' AND '.join(filters) or 'true'} ORDER BY created_at DESC, id DESC LIMIT %(limit)s"
    return fetch(session, RunInfo, rest, limit=limit, since=since, **given)


_IN_ORDER_OF_STARTING = """
t LEFT JOIN (
    SELECT node, path, visit, min(seq) AS first FROM {s}.attempts
    WHERE run_id = %(id)s AND role = 'step' GROUP BY 1, 2, 3
) a USING (node, path, visit) WHERE run_id = %(id)s ORDER BY a.first, node, path, visit
"""


def steps(session: Session, run_id: str) -> list[StepInfo]:
    return fetch(session, StepInfo, "{s}.steps" + _IN_ORDER_OF_STARTING, id=run_id)


def effects(session: Session, run_id: str) -> list[EffectInfo]:
    return fetch(session, EffectInfo, "{s}.effects" + _IN_ORDER_OF_STARTING, id=run_id)


def attempts(session: Session, run_id: str) -> list[AttemptInfo]:
    return fetch(session, AttemptInfo, "{s}.attempts t WHERE run_id = %(id)s ORDER BY seq", id=run_id)


def deliveries(session: Session, run_id: str) -> list[DeliveryInfo]:
    return fetch(session, DeliveryInfo, "{s}.deliveries t WHERE run_id = %(id)s ORDER BY number", id=run_id)


def failed_deliveries(session: Session, subscriber: str) -> list[str]:
    """The ids of those that wait in the inbox, in the order of their messages."""
    query = """SELECT d.id FROM {s}.run_inbox i JOIN {s}.deliveries d ON d.run_id = i.run_id AND d.number::text = i.path
        WHERE i.kind = 'delivery_failed' AND d.subscriber = %(subscriber)s ORDER BY d.emitted_at, d.run_id, d.number"""
    return [id for (id,) in session.execute(query, subscriber=subscriber)]


def inbox(session: Session) -> list[InboxItem]:
    return fetch(session, InboxItem, "{s}.inbox t ORDER BY since, run_id, work_id, node")


def history(session: Session, stream: str) -> list[EventInfo]:
    return fetch(session, EventInfo, "{s}.events t WHERE stream = %(stream)s ORDER BY seq", stream=stream)


def refused_starts(events: list[EventInfo]) -> list[EventInfo]:
    """Their stream also names subjects, and may have tombstones."""
    return [event for event in events if event.type == StartRefused.type]


def workflow_names(session: Session) -> list[str]:
    return [name for (name,) in session.execute("SELECT name FROM {s}.workflows WHERE is_current")]


_ENDINGS = Hot(f"""
SELECT id, CASE WHEN hash IS NULL THEN 'quarantined'
                WHEN erased_at IS NOT NULL AND status = 'succeeded' THEN 'erased' ELSE status END,
       reason, failed_node, error::text, (
    SELECT payload::text FROM {{s}}.events
    WHERE status = 'succeeded' AND stream = '{RUN}' || id AND type = 'run.succeeded' ORDER BY seq DESC LIMIT 1)
FROM {{s}}.run_states WHERE id = ANY({bulk.TEXTS}) AND (finished_at IS NOT NULL OR hash IS NULL)
""")


def endings(session: Session, run_ids: Collection[str]) -> Sequence[Sequence[Any]]:
    """(id, status, reason, failed node, error, output) of those runs that will go no further by themselves.

    The output is the log's, since the table's is not exact. A broken run's status is "quarantined", and
    that of one whose result is gone is "erased".
    """
    return session.execute(_ENDINGS, texts=bulk.encode(list(run_ids)))
