"""Whether a failed child may be tried again as a new run.

A new child has new idempotency keys, so it would repeat whatever the last one, or any run below it, has left
standing or in doubt. No run can read another, so the question goes from run to run within the transaction, and the
last one that is asked answers the parent.
"""

from msgspec.structs import replace

from ledgerwork.core import payloads
from ledgerwork.core.graphs.nodes import TRY_AGAIN, shown
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.decision import Decision, own_error
from ledgerwork.core.runs.settling import give_up
from ledgerwork.core.runs.state import RunState, Step, join
from ledgerwork.core.runs.summaries import error_codes


def fail_call(d: Decision, step: Step, error: bytes) -> None:
    """End a call whose child has failed or was cancelled. If another try could follow, first look at what is left."""
    if d.state.graph.by_name[step.id.node].fallback == TRY_AGAIN and step.child:
        d.send(step.child, commands.FindLeftovers(d.state.id, step.id, error))
    else:
        give_up(d, step, error)


def is_overtaken(state: RunState, step: Step) -> bool:
    """Whether a later try has had a child. A retry of the run goes on with that one, which may hold effects."""
    if state.graph.by_name[step.id.node].fallback != TRY_AGAIN or not step.id.path:
        return False
    around, _, index = step.id.path.rpartition("/")
    later = state.steps.get(state.current(step.id.node, join(around, int(index) + 1)))
    return bool(later and later.child)


def find(d: Decision, request: commands.FindLeftovers) -> None:
    steps = sorted(d.state.steps.values(), key=lambda step: step.id)
    if left := next(filter(_would_be_repeated, steps), None):
        _answer(d, request, f"the effect of {shown(left.id.node)!r} in run {d.state.id!r} stands, or is in doubt")
    elif runs := [*request.rest, *dict.fromkeys(step.child for step in steps if step.child)]:
        d.send(runs[0], replace(request, rest=tuple(runs[1:])))
    else:
        _answer(d, request, None)


def unreachable(d: Decision, request: commands.FindLeftovers, run_id: str) -> None:
    _answer(d, request, f"run {run_id!r} is quarantined, so nobody knows what it has done")


def found(d: Decision, request: commands.LeftoversFound) -> None:
    step = d.state.steps[request.step_id]
    if not step.waiting:
        return
    if request.what is None:
        give_up(d, step, request.error)
        return
    said = f"The subgraph failed with {error_codes(request.error)}, and is not tried again: {request.what}."
    error = payloads.decode(own_error("effect_stands", said)) | {"run_id": step.child}
    give_up(d, step, payloads.dump(error), may_fall_back=False)


def _answer(d: Decision, request: commands.FindLeftovers, what: str | None) -> None:
    d.send(request.asker, commands.LeftoversFound(request.step_id, request.error, what))


def _would_be_repeated(step: Step) -> bool:
    """An effect under a business key is shared with the next child, and a repeatable step has opted in."""
    effect = step.effect
    if effect is None or step.id.role != "step" or effect.shared or step.policy.repeatable:
        return False
    return effect.disputed or effect.state not in ("not_done", "compensated")
