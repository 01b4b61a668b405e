"""Marking the runs whose approvals point to a decision that is not in the log, and unmarking them when it is back."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from ledgerwork.core.errors import NotFound, StreamError
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.effects import gaps
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.status import label
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.transaction import Transaction
from ledgerwork.projections.verify.decisions import Undecided
from ledgerwork.projections.verify.runs import Finding


def review(engine: Engine, undecided: Undecided) -> Iterator[Finding]:
    """Nothing is written unless a run's marks are wrong, so that a standby can be audited."""
    for run_id, missing in sorted(undecided.items()):
        with suppress(StreamError, NotFound):  # the check of its stream reports it
            state = _load(engine, run_id)
            if {marker.id[:3] for marker in gaps.missing_decisions(state)} != {step_id[:3] for step_id in missing}:
                state = engine.transact(partial(_mark, run_id=run_id, missing=tuple(missing)))
            for marker in gaps.missing_decisions(state):
                detail = f"The decision on the approval {label(marker.id)!r} is not in the log, so the run is partial."
                yield Finding("acknowledged" if marker.retries.final else "partial", RUN + run_id, detail)


def _load(engine: Engine, run_id: str) -> RunState:
    state: RunState = engine.read(lambda session: engine.loader(session).state(RUN + run_id))
    return state


def _mark(tx: Transaction, run_id: str, missing: tuple[StepId, ...]) -> RunState:
    tx.open([run_id])
    return tx.apply(run_id, commands.ReviewDecisions(missing)).state
