"""One transaction of the write path: the unit of work on Postgres, joined to governance, recovery and tracing.

Those parts build on `PostgresUnit`, and it knows none of them. This module alone knows both sides.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ledgerwork.core.governance import Signer, Work
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.state import RunState
from ledgerwork.engine import recovery, tracing
from ledgerwork.engine.governance import cancellation, dispatch, gates, run_evidence, topics
from ledgerwork.engine.governance.ledger import Ledger
from ledgerwork.engine.postgres_unit import PostgresUnit

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer


class Transaction(PostgresUnit):
    @cached_property
    def ledger(self) -> Ledger:
        """Made on demand, since it refers back to us: only the garbage collector could then free our runs."""
        return Ledger(self, _work_changed)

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

    def _gate(self, state: RunState) -> commands.Gate:
        return gates.look(self.ledger, state)

    def _follow_work(self, before: RunState, decision: Decision) -> None:
        run_evidence.follow(self.ledger, before, decision)

    def recover(self, run_id: str) -> bool:
        return recovery.recover(self, run_id)

    def doubt(self) -> str | None:
        """Why the log may have lost attempts, or None. It runs no query until the server's fingerprint has changed."""
        found = None if self._cache.trusted == self._fingerprint else recovery.doubt(self, self._cache.last_commit)
        self._cache.trusted = None if found else self._fingerprint
        return found

    def judge_answer(self, run_id: str, answer: commands.Judged, signer: Signer | None) -> commands.Judged:
        return run_evidence.judge_answer(self.ledger, run_id, answer, signer)


def _work_changed(ledger: Ledger, changes: Sequence[tuple[Work | None, Work]], due: Collection[Work]) -> None:
    topics.announce(ledger, changes)
    dispatch.dispatch(ledger, due)
    # This comes last, since a cancelled run reports on itself, and that report is new evidence.
    cancellation.cancel_runs(ledger, [work for _, work in changes])
