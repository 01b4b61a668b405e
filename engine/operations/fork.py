"""Starting a fork of a run, and superseding that run if it has not succeeded, in one transaction."""

from ledgerwork.core.errors import IdConflict, InvalidValue, NotFound, Refused
from ledgerwork.core.names import check_addressable
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.reuse import forks
from ledgerwork.engine.operations.start import refuse_if_reserved
from ledgerwork.engine.unit_of_work import UnitOfWork


def mark_if_restored(tx: UnitOfWork, run_id: str) -> None:
    """Open the run's gap if one is due. Use a separate transaction, since the fork is refused while it is open."""
    tx.open([run_id])
    if gap := tx.gap_due(run_id):
        tx.apply(run_id, gap)


def fork(tx: UnitOfWork, run_id: str, node: str, new_id: str, *, repeat: bool = False) -> None:
    """Does nothing if `new_id` is this fork already."""
    if not isinstance(repeat, bool):
        raise InvalidValue(f"repeat is True or False, not {repeat!r}.")
    tx.open([run_id, new_id])
    old = tx.run(run_id)
    if old.family.forks.get(new_id) == node:
        return
    try:
        tx.run(new_id)
    except NotFound:
        check_addressable(new_id, "A run's id")
        refuse_if_reserved(new_id, is_chosen=True, has_work=bool(old.work_id))
    else:
        raise IdConflict(f"The id {new_id!r} belongs to a run that is no fork of {run_id!r} from {node!r}.")
    forks.refuse_if_unfit(old, node, tx.relative, tx.wording)
    if not old.finished:
        tx.apply(run_id, commands.Cancel())
        old = tx.run(run_id)
        forks.refuse_if_unfit(old, node, tx.relative, tx.wording)  # a step that awaited a retry may be in doubt now
    if old.open or not old.finished:
        raise Refused(
            f"Run {run_id!r} cannot be forked until its success hooks have run and its receipts are validated."
        )
    start = forks.start_of(old, node, tx.relative, tx.wording, repeat=repeat)
    tx.apply(run_id, commands.Forked(new_id, node, repeat))  # first, since a child may answer the fork at once
    tx.create(new_id, old.graph, start)
