"""The rows behind `run_transitions` and `runs_as_of`.

Most runs are queued, run and succeed. Such a "plain" run has no rows here: the views take those three times from its
row in `run_states`. A run that stops being plain gets a row for each of its transitions, the earlier ones included.
"""

from ledgerwork.core.runs import history
from ledgerwork.core.runs.state import RunState, Transition
from ledgerwork.core.runs.state.containers import load
from ledgerwork.projections.write.values import jsonb
from ledgerwork.store.schema.rows import RunRow, TransitionRow


def changes(
    before: RunState | None, state: RunState, latest: Transition
) -> tuple[list[TransitionRow], list[TransitionRow]]:
    """The stored rows that may have changed since `before`, and the rows that take their place."""
    old = history.latest(before) if before else None
    if before is None or old is None or old.plain:
        return [], [] if latest.plain else since(state, latest, 1)
    if latest.plain:  # within one instant, the run has left the plain course and come back to it
        return since(before, old, 1), []
    return since(before, old, old.number), since(state, latest, old.number)


def since(state: RunState, latest: Transition, first: int) -> list[TransitionRow]:
    """The rows from that number on."""
    if first > latest.number:
        return []
    load(state.transitions, earlier := range(first, latest.number))
    return [_row(state.id, each) for each in (*map(state.transitions.__getitem__, earlier), latest)]


def _row(run_id: str, transition: Transition) -> TransitionRow:
    return TransitionRow(
        run_id,
        transition.at,
        transition.number,
        status=transition.status,
        standing=transition.standing,
        previous_status=transition.previous_status,
        moved=transition.moved,
        failed_node=transition.result.failed_node,
        error=jsonb(transition.result.error),
        finished_at=transition.result.finished_at,
    )


def into_quarantine(run: RunRow, state: RunState | None, at: int) -> TransitionRow:
    """The last row of a broken run. `state` is as far as its history can be believed."""
    last = history.latest(state) if state else None
    return TransitionRow(
        run.id,
        max(at, run.updated_at),
        last.number + 1 if last else 1,
        status=run.status,
        standing=run.standing,
        previous_status=last.status if last else None,
        moved=not last or last.status != run.status,
        failed_node=run.failed_node,
        error=run.error,
        finished_at=run.finished_at,
    )
