"""The audits on record. Each has a stream of one event, named by its instant, so the log's key orders them."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from ledgerwork.core.durations import to_datetime
from ledgerwork.core.errors import StreamError
from ledgerwork.core.events.catalog import AuditFinished
from ledgerwork.core.events.chain import Head, verify
from ledgerwork.core.events.streams import AUDIT
from ledgerwork.projections.read import raw
from ledgerwork.store import log
from ledgerwork.store.connections.session import Session


@dataclass(frozen=True)
class AuditRecord:
    at: datetime
    by: str
    result: AuditFinished | None  # None if the record itself does not verify


def stream_at(instant: int) -> str:
    return AUDIT + to_datetime(instant).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def latest(session: Session, count: int) -> list[AuditRecord]:
    """Newest first."""
    streams = raw.streams(session, AUDIT, "", count, descending=True)
    found = []
    for _, (record,) in sorted(log.read(session, dict.fromkeys(streams, 0), last=1).items(), reverse=True):
        result = None
        with suppress(StreamError):
            (event,) = verify([record], Head())
            result = event.data if isinstance(event.data, AuditFinished) else None
        found.append(AuditRecord(to_datetime(record.at), record.actor, result))
    return found
