"""Whether a failed child may be tried again as a new run.

A new child has new idempotency keys, so it would repeat whatever the last one, or any run below it, has left
standing or in doubt.
"""

from ledgerwork.core import payloads
from ledgerwork.core.graphs.nodes import TRY_AGAIN, shown
from ledgerwork.core.runs import footprints
from ledgerwork.core.runs.decision import Decision, own_error
from ledgerwork.core.runs.settling import give_up
from ledgerwork.core.runs.state import RunState, Step, join
from ledgerwork.core.runs.summaries import error_codes


def fail_call(d: Decision, step: Step, error: bytes) -> None:
    """End a call whose child has failed or was cancelled. If another try could follow, first look at what is left."""
    may_be_tried_again = d.state.graph.by_name[step.id.node].fallback == TRY_AGAIN
    if what := may_be_tried_again and _left_by(d, step):
        said = f"The subgraph failed with {error_codes(error)}, and is not tried again: {what}."
        refusal = payloads.decode(own_error("effect_stands", said)) | {"run_id": step.child}
        give_up(d, step, payloads.dump(refusal), may_fall_back=False)
    else:
        give_up(d, step, error)


def _left_by(d: Decision, call: Step) -> str | None:
    for run, step in footprints.with_children(d.state, [call], d.relative):
        if step.stands:
            return f"run {step.child!r} is quarantined, so nobody knows what it has done"
        if footprints.would_be_repeated(step) and not step.policy.repeatable:
            return f"the effect of {shown(step.id.node)!r} in run {run.id!r} stands, or is in doubt"
    return None


def is_overtaken(state: RunState, step: Step) -> bool:
    """Whether a later try has had a child. A retry of the run goes on with that one, which may hold effects."""
    if state.graph.by_name[step.id.node].fallback != TRY_AGAIN or not step.id.path:
        return False
    around, _, index = step.id.path.rpartition("/")
    later = state.steps.get(state.current(step.id.node, join(around, int(index) + 1)))
    return bool(later and later.child)
