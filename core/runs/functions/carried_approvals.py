"""An approval that a function carries past `continue_as_new`.

Nothing says which effects it was meant for. So it allows those of the latest visit once, and those that follow the run
in its parent. No replay can ask for it again, so a person who could have given it must rule.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile

from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.nodes import Approval
from ledgerwork.core.runs.effects import footprints
from ledgerwork.core.runs.effects.footprints import Relatives
from ledgerwork.core.runs.state import RunState, Step


def is_used_up(state: RunState, calls: list[Step], relatives: Relatives, repeated: Collection[StepId] = ()) -> bool:
    """Whether an effect on such an approval has been undone, or is among the calls that a fork is to repeat."""
    if state.current(state.graph.name).visit == 1:
        return False
    in_order = sorted(calls, key=_place)
    unasked = [*takewhile(lambda call: not footprints.has_approval(state, [call], relatives), in_order)]
    is_done_again = any(
        _has_acted(part) and (part.is_spent or call.id in repeated)
        for call in unasked
        for _, part in footprints.with_children(state, footprints.of_call(state, call), relatives)
    )
    function = state.latest(state.graph.name) if len(unasked) == len(calls) else None
    is_used_above = function is not None and footprints.is_used_up(state, function, relatives)
    return (is_done_again or is_used_above) and bool(roles(state, relatives))


def roles(state: RunState, relatives: Relatives) -> list[str]:
    """The roles that the carried approvals asked for. Whoever rules in their place needs each of them."""
    found = {*_roles_of(state, (s for s in footprints.of_run(state) if s.ended_seq < state.calls.began_seq), relatives)}
    origin = relatives(state.family.fork_of) if state.family.fork_of else None  # it has a fork's earlier visits
    return sorted(found.union(roles(origin, relatives) if origin else ()))


def _roles_of(state: RunState, steps: Iterable[Step], relatives: Relatives) -> Iterator[str]:
    for run, step in footprints.with_children(state, steps, relatives):
        if step.outcome == "succeeded" and isinstance(node := run.node_of(step.id), Approval):
            yield node.role


def _has_acted(step: Step) -> bool:
    return footprints.stands(step) or bool(step.effect and step.effect.confirmed_seq)


def _place(step: Step) -> int:
    """An effect follows an approval only if it was called after the approval was given."""
    call = step.inner.call
    return call.seq if call and step.may_have_effects else step.ended_seq
