"""Cancelling the runs of cancelled work.

It happens in the transaction that stores the evidence, whichever way that came in. A run that this cannot see, such
as one that is started later, is cancelled by its gate before it starts a step.
"""

from collections.abc import Iterable
from contextlib import suppress

from ledgerwork.core.errors import NotFound, StreamError
from ledgerwork.core.governance import Work
from ledgerwork.core.governance.gates import cancelled
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state import RunState
from ledgerwork.engine.governance.ledger import Ledger
from ledgerwork.engine.unit_of_work import UnitOfWork


def cancel_runs(ledger: Ledger, works: Iterable[Work]) -> None:
    tx, states = ledger.tx, {work.id: work.state for work in cancelled(works, ledger.index, ledger.profile)}
    runs = ledger.storage.unfinished_runs(states) if states else {}
    if not runs:
        return
    # The evidence is written by now, so even a worker waits here, for as long as its lock timeout allows.
    ledger.storage.lock_runs(runs)
    tx.open(runs)
    for run_id, work_id in runs.items():
        with suppress(StreamError, NotFound):  # nothing acts on such a run, and it must not stop the evidence
            tx.apply(run_id, commands.CancelWithWork(states[work_id]))


def cancel_family(tx: UnitOfWork, state: RunState, work: Work) -> None:
    """Cancel a run from its topmost live ancestor, which would otherwise take a cancelled child for a failure."""
    family = [state]
    with suppress(StreamError, NotFound):
        while parent := family[0].answers_to:
            tx.open([parent])
            family.insert(0, tx.run(parent))

    def cancel() -> None:
        for member in family:
            tx.apply(member.id, commands.CancelWithWork(work.state))

    tx.afterwards(cancel)
