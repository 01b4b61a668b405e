"""A budget of attempts. It counts a run's own, and those of all the runs below it that it waits for."""

from ledgerwork.core.events.functions import ChildAttempted
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.effects import footprints
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.steps.failure_policy import over_budget


def _most(state: RunState) -> int | None:
    return state.graph.budget.attempts if state.graph.budget else None


def reaches_children(state: RunState) -> bool:
    """Whether the run's children must ask the runs above them before each attempt."""
    return state.origin.budgeted or _most(state) is not None


def _above(d: Decision) -> list[RunState]:
    callers = footprints.callers(d.state, d.relative) if d.state.origin.budgeted else ()
    return [run for run, _ in callers if _most(run) and not run.finished]


def allows_attempt(d: Decision) -> bool:
    """If not, the run whose budget is used up reaches a dead end, and so cancels the runs below it."""
    for run in (d.state, *_above(d)):
        if (most := _most(run)) and run.spent.attempts >= most:
            _use_up(d) if run is d.state else d.send(run.id, commands.ChildAttempt(d.state.id, refused=True))
            return False
    return True


def count_above(d: Decision) -> None:
    for run in _above(d):
        d.send(run.id, commands.ChildAttempt(d.state.id))


def child_attempt(d: Decision, request: commands.ChildAttempt) -> None:
    if not request.refused:
        d.record(ChildAttempted(request.child))
    if request.refused or is_exceeded(d.state):
        _use_up(d)
        if not d.state.spent.over_budget:  # it was ending already, and had left its children to finish
            for step in d.state.flagged_steps("waiting"):
                if step.control.child and step.id.role == "step":
                    d.send(step.control.child, commands.Cancel(d.state.compensation.wanted))


def count_plain_call(d: Decision) -> None:
    """A durable function's plain call is recorded only when it has ended, so it can exceed the budget."""
    count_above(d)
    if is_exceeded(d.state):
        _use_up(d)


def is_exceeded(state: RunState) -> bool:
    return state.spent.attempts > (_most(state) or state.spent.attempts)


def _use_up(d: Decision) -> None:
    over_budget(d, f"{_most(d.state):,} attempts")
