"""The unit of work, joined to governance. Postgres and the test harness each give it their own `Storage`."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property

from ledgerwork.core.events.proofs import Proof
from ledgerwork.core.events.streams import SIGN_IN
from ledgerwork.core.governance import Signer, Work
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.state import RunState
from ledgerwork.engine.governance import cancellation, dispatch, gates, run_evidence, topics, work_sessions
from ledgerwork.engine.governance.ledger import Ledger
from ledgerwork.engine.governance.storage import Storage
from ledgerwork.engine.unit_of_work import UnitOfWork


class GovernedUnit(UnitOfWork):
    @abstractmethod
    def _governance_storage(self) -> Storage: ...

    @cached_property
    def ledger(self) -> Ledger:
        """Made on demand, since it refers back to us: only the garbage collector could then free our runs."""
        return Ledger(self, self._governance_storage(), _work_changed)

    def _gate(self, state: RunState) -> commands.Gate:
        return gates.look(self.ledger, state)

    def _prove(self, stream: str) -> Proof:
        if not stream.startswith(SIGN_IN):  # which depends on no person's key, and should not wait for governance
            self.ledger.share_authority()
        return self.ledger.prover.prove(stream)

    def _follow_work(self, before: RunState, decision: Decision) -> None:
        run_evidence.follow(self.ledger, before, decision)

    def judge_answer(self, run_id: str, answer: commands.Judged, signer: Signer | None) -> commands.Judged:
        return run_evidence.judge_answer(self.ledger, run_id, answer, signer)


def _work_changed(ledger: Ledger, changes: Sequence[tuple[Work | None, Work]], due: Collection[Work]) -> None:
    topics.announce(ledger, changes)
    dispatch.dispatch(ledger, due)
    # This comes late, since a cancelled run reports on itself, and that report is new evidence.
    cancellation.cancel_runs(ledger, [work for _, work in changes])
    work_sessions.end(ledger, changes)  # those of cancelled work have been cancelled by now
