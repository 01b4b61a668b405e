"""When one decision can do the work of three for a durable function: end a step, record the next call, and start it.

That only saves time. Whatever is not combined is recorded and started as it is for any other step.
"""

from ledgerwork.core.runs.commands import Calls, InnerStep, Report
from ledgerwork.core.runs.state import RunState
from ledgerwork.workers.runtime.jobs import Finished


def ran_ahead_on(calls: Finished, report: Finished) -> bool:
    """Whether a function has made these calls on the strength of this report."""
    (function, request), (step, answer) = calls, report
    return step.feeds is function and type(request) is Calls and type(answer) is Report and not step.abandoned


def is_sure_to_succeed(state: RunState, report: Finished) -> bool:
    """A function runs ahead only on a success that needs nothing more, so it is enough that its attempt is open."""
    step = report[0]
    is_open = state.attempts.get(step.attempt.seq) is step.attempt
    return is_open and not (state.erased_at or state.gap or state.flagged)


def first_step(state: RunState, calls: Calls) -> InnerStep | None:
    """The call to start on the function's slot. A race may be decided before any of its steps has to start."""
    for call in calls.requests:
        if type(call) is InnerStep and call.policy:
            return None if call.race or call.policy.limit or state.gap else call
    return None
