"""How a run's status has changed over time.

The events of one commit have the same time, and nobody can see the states between them. So a transition is where a run
stands after the last event of an instant. It is final once a later event follows. A retry makes it final too, so that
a failure counts even if the run is retried in the same instant.
"""

from msgspec.structs import replace

from ledgerwork.core.runs.state import RunState, Transition
from ledgerwork.core.runs.status import standing, status

# The changes of status that a plain run may make.
_PLAIN = {
    *((None, "queued"), (None, "running"), (None, "succeeded")),
    *(("queued", "running"), ("queued", "succeeded"), ("running", "succeeded")),
}


def latest(state: RunState) -> Transition:
    """The transition that has led to where the run stands now. It may not be final yet."""
    last, now, how, result = state.transition, status(state), standing(state), state.result
    is_sound = how == "valid" and not result.ending_at
    if last is None:
        plain, began_at = is_sound and (None, now) in _PLAIN, state.updated_at if now == "running" else None
        return Transition(1, state.updated_at, now, how, result, None, True, plain, began_at)
    moved = now != last.status or result.finished_at != last.result.finished_at
    if not moved and how == last.standing and (result is last.result or _is_same_dead_end(state, last)):
        return last
    plain = last.plain and is_sound and (last.status, now) in _PLAIN
    began_at = last.began_at or (state.updated_at if now == "running" else None)
    return Transition(last.number + 1, state.updated_at, now, how, result, last.status, moved, plain, began_at)


def _is_same_dead_end(state: RunState, last: Transition) -> bool:
    return (state.result.ending_at, state.result.failed_node) == (last.result.ending_at, last.result.failed_node)


def close(state: RunState) -> RunState:
    """Make the latest transition final."""
    if (transition := latest(state)) is state.transition:
        return state
    return replace(state, transition=transition, transitions=state.transitions.insert(transition.number, transition))
