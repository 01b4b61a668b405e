"""What the engine and the client read of governance, and how Postgres answers. This does not import SQLAlchemy."""

from collections.abc import Collection, Iterator
from typing import Any, Protocol

from ledgerwork.core.errors import StreamError
from ledgerwork.core.governance import Record
from ledgerwork.core.governance.index import WorkIndex
from ledgerwork.projections import evidence
from ledgerwork.projections.read import raw
from ledgerwork.projections.read.rows import ObjectInfo
from ledgerwork.projections.write.governance_index import TableIndex
from ledgerwork.store.connections.session import Session


class GovernanceReads(Protocol):
    @property
    def index(self) -> WorkIndex: ...

    def objects(self, work_id: str) -> list[ObjectInfo]:
        """A work item's objects in order of arrival."""

    def documents(self, records: Collection[Record]) -> dict[str, dict[str, Any]]:
        """The whole objects behind these records, by digest."""

    def scan(self, survey: evidence.Survey, losses: list[StreamError]) -> Iterator[evidence.Stored]:
        """Every source that verifies, oldest first. New damage is added to `losses`."""

    def under(self, prefix: str) -> Iterator[evidence.Stored]:
        """The sources whose ids start with `prefix`, oldest first."""


class PostgresReads:
    """The session must hold the governance lock, or be in a snapshot."""

    def __init__(self, session: Session) -> None:
        self._session, self.index = session, TableIndex(session)

    def objects(self, work_id: str) -> list[ObjectInfo]:
        return raw.objects(self._session, work_id)

    def documents(self, records: Collection[Record]) -> dict[str, dict[str, Any]]:
        return evidence.documents(self._session, records)

    def scan(self, survey: evidence.Survey, losses: list[StreamError]) -> Iterator[evidence.Stored]:
        return evidence.scan(self._session, survey, losses)

    def under(self, prefix: str) -> Iterator[evidence.Stored]:
        return evidence.under(self._session, prefix)
