"""What a work item asks of the runs that are bound to it."""

from ledgerwork.core.events.governance import WorkCancelled
from ledgerwork.core.runs import interventions
from ledgerwork.core.runs.commands import Cancel, CancelWithWork
from ledgerwork.core.runs.decision import Decision


def cancel(d: Decision, request: CancelWithWork) -> None:
    """Effects stay, unless the run was going to undo them already."""
    state = d.state
    if not (state.finished or state.undoing or state.ending == "cancelled"):
        d.record(WorkCancelled(request.state))
        interventions.cancel(d, Cancel(state.compensate))
