"""What the events about a run's work item mean."""

from msgspec.structs import replace

from ledgerwork.core.events.governance import WorkCancelled
from ledgerwork.core.events.model import Event
from ledgerwork.core.runs.evolve.changes import on
from ledgerwork.core.runs.state import RunState


@on(WorkCancelled)
def _work_cancelled(state: RunState, fact: WorkCancelled, event: Event) -> RunState:
    assert state.work_id and not state.finished, "only a live run that is bound to work is cancelled with it"
    return replace(state, work_cancelled=fact.state)
