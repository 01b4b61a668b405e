"""Starting a fork of a run."""

from ledgerwork.core.runs import forks
from ledgerwork.core.runs.interventions import refuse_if_unsettled
from ledgerwork.engine.staging import Staging


def fork(tx: Staging, run_id: str, node: str, new_id: str) -> None:
    tx.open([run_id])
    old = tx.run(run_id)
    start, family = forks.fork(old, node), [old]
    while family:  # nor may a fork pass over an unknown effect of a child, however far down
        children = sorted({step.child for step in family.pop().steps.values() if step.child})
        tx.open(children)
        for child in map(tx.run, children):
            refuse_if_unsettled(child, "forked")
            family.append(child)
    tx.create(new_id, old.graph, start)
