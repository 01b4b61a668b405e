"""Retrying many runs, a batch to a transaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ledgerwork.core.errors import NotFound, Refused, StreamError
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.decide import decide
from ledgerwork.core.runs.decision import Command
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.unit_of_work import UnitOfWork
from ledgerwork.projections.read.rows import View
from ledgerwork.projections.verify.scan import batched

# All of a batch's runs are locked and in memory at once.
_RUNS_A_BATCH = 100


@dataclass(frozen=True)
class Retried(View):
    """Whether a run was retried, or in a dry run would be. If not, `reason` says why."""

    id: str
    retried: bool
    reason: str | None = None


def retry_many(engine: Engine, run_ids: Sequence[str], *, dry_run: bool) -> list[Retried]:
    batches = batched(run_ids, _RUNS_A_BATCH)
    return [result for batch in batches for result in engine.transact(partial(_retry, run_ids=batch, dry_run=dry_run))]


def _retry(tx: UnitOfWork, run_ids: Sequence[str], dry_run: bool) -> list[Retried]:
    tx.open(run_ids)
    results = []
    for run_id in run_ids:
        try:
            if dry_run:
                state = tx.run(run_id)
                decide(state, Command(commands.Retry(), tx.clock(state), tx.actor, tx))
            else:
                tx.apply(run_id, commands.Retry())
        except (Refused, NotFound, StreamError) as refusal:
            results.append(Retried(run_id, False, str(refusal)))
        else:
            results.append(Retried(run_id, True))
    return results
