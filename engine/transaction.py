"""One transaction of the write path: the unit of work on Postgres, joined to governance, recovery and tracing.

Those parts build on `PostgresUnit`, and it knows none of them. This module alone knows both sides.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.runs import commands
from ledgerwork.engine import recovery, tracing
from ledgerwork.engine.governance.storage import PostgresStorage, Storage
from ledgerwork.engine.governance.unit import GovernedUnit
from ledgerwork.engine.postgres_unit import PostgresUnit

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer


class Transaction(GovernedUnit, PostgresUnit):
    def _governance_storage(self) -> Storage:
        return PostgresStorage(self)

    @cached_property
    def _starts(self) -> "list[Span]":
        return []

    @cached_property
    def _tracer(self) -> "Tracer | None":
        return tracing.find_tracer()

    def create(self, run_id: str, graph: Graph, start: commands.Start) -> None:
        if self._tracer is None:
            super().create(run_id, graph, start)
        else:
            span, trace, trace_state = tracing.begin_start(self._tracer, run_id, graph.name)
            super().create(run_id, graph, replace(start, trace=trace, trace_state=trace_state))
            self._starts.append(span)

    def end_spans(self) -> None:
        for span in self._starts:
            span.end()

    def recover(self, run_id: str) -> bool:
        return recovery.recover(self, run_id)

    def doubt(self) -> str | None:
        """Why the log may have lost attempts, or None. It runs no query until the server's fingerprint has changed."""
        found = None if self._cache.trusted == self._fingerprint else recovery.doubt(self, self._cache.last_commit)
        self._cache.trusted = None if found else self._fingerprint
        return found
