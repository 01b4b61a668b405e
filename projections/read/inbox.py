"""What the console needs to know of the inbox, besides its items."""

from ledgerwork.core.events.runs import StepId
from ledgerwork.core.filters import Chosen
from ledgerwork.projections.read import pages
from ledgerwork.projections.read.filters import conditions
from ledgerwork.projections.read.glimpses import gist
from ledgerwork.projections.read.queries import InboxItem
from ledgerwork.store.connections.session import Session

COUNTED = 1000  # every page shows the number, so it must not cost more when thousands of runs have failed


def items(session: Session, after: pages.Key, limit: int, **equal: str | Chosen) -> list[InboxItem]:
    """In the order of `pages.inbox_key`."""
    texts = (f"coalesce({name}, '') COLLATE \"C\"" for name in ("run_id", "work_id", "node", "kind", "reason", "who"))
    return pages.rows(session, InboxItem, "inbox", ["since", *texts], after, limit, **equal)


def total(session: Session) -> int:
    return int(session.execute(f"SELECT count(*) FROM (SELECT FROM {{s}}.inbox LIMIT {COUNTED}) few")[0][0])


def by_kind(session: Session, run_ids: Chosen) -> dict[str, int]:
    filters, values = conditions({"run_id": run_ids})
    query = f"SELECT kind, count(*) FROM {{s}}.inbox WHERE {' AND '.join(filters) or 'true'} GROUP BY 1 ORDER BY 1"
    return {row[0]: row[1] for row in session.execute(query, **values)}


def step_of(session: Session, item: InboxItem) -> StepId | None:
    """The step that an item is about. Index: the primary key of run_inbox."""
    rows = session.execute(
        """SELECT node, path, visit, role FROM {s}.run_inbox WHERE (run_id, node) = (%(run_id)s, %(node)s)
        AND (kind, reason, since) = (%(kind)s, %(reason)s, %(since)s) ORDER BY length(path), path LIMIT 1""",
        **vars(item),
    )
    return StepId(*rows[0]) if rows else None


def is_open(session: Session, run_id: str, node: str, kind: str, since: str) -> bool:
    """Whether the very item that a person saw is still there. `since` is in ISO 8601."""
    query = "SELECT DISTINCT since FROM {s}.run_inbox WHERE (run_id, node, kind) = (%(id)s, %(node)s, %(kind)s)"
    return any(at.isoformat() == since for (at,) in session.execute(query, id=run_id, node=node, kind=kind))


def first_late_signal(session: Session, run_id: str, name: str) -> str | None:
    query = """SELECT path FROM {s}.run_inbox WHERE (run_id, node, kind) = (%(id)s, %(name)s, 'late_signal')
        ORDER BY length(path), path LIMIT 1"""
    return next((path for (path,) in session.execute(query, id=run_id, name=name)), None)


def effect_key(session: Session, run_id: str, step: StepId) -> str | None:
    """The idempotency key, by which the provider or the subscriber knows the effect."""
    if step.role == "delivery":
        place = "deliveries WHERE (run_id, number) = (%(id)s, %(path)s::int)"
    else:
        place = "effects WHERE (run_id, node, path, visit) = (%(id)s, %(node)s, %(path)s, %(visit)s)"
    return next((key for (key,) in session.execute("SELECT key FROM {s}." + place, id=run_id, **step._asdict())), None)


def last_error(session: Session, run_id: str, step: StepId) -> str | None:
    """How the step's own last attempt ended, in a line."""
    query = f"""SELECT coalesce({gist("error")}, replace(outcome, '_', ' ')) FROM {{s}}.attempts
        WHERE (run_id, node, path, visit, kind) = (%(id)s, %(node)s, %(path)s, %(visit)s, 'run')
        ORDER BY seq DESC LIMIT 1"""
    return next((error for (error,) in session.execute(query, id=run_id, **step._asdict())), None)


def quarantined_stream(session: Session, item: InboxItem) -> str | None:
    query = "SELECT stream FROM {s}.quarantines WHERE since = %(since)s AND starts_with(%(reason)s, reason)"
    return next((stream for (stream,) in session.execute(query, since=item.since, reason=item.reason)), None)
