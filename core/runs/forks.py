"""Forking: a new run that inherits the results which do not follow from a given node."""

from ledgerwork.core.errors import Refused
from ledgerwork.core.events.control import StepInherited
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.erasing import refuse_if_erased
from ledgerwork.core.runs.interventions import check_node, refuse_if_unsettled
from ledgerwork.core.runs.state import RunState, Step, is_spent
from ledgerwork.core.runs.status import status


def fork(state: RunState, node: str) -> commands.Start:
    """The start of the fork. What the old run has undone is not inherited, so it is performed again."""
    refuse_if_erased(state)
    check_node(state, node)
    refuse_if_unsettled(state, "forked")
    if state.open:
        raise Refused(f"Run {state.id!r} is {status(state)}. A run is forked once it has ended: cancel it, or wait.")
    graph = state.graph
    inside: dict[str, list[Step]] = {}
    for part in state.steps.values():
        if part.id.role == "step" and part.id == state.current(part.id.node, part.id.path):
            inside.setdefault(graph.outermost(part.id.node), []).append(part)
    superseded = {name for name in inside if state.is_superseded(state.steps[state.current(name)])}
    again = graph.downstream({graph.outermost(node)}) | superseded
    inherited = []
    for name in graph.members[None]:
        step = state.steps.get(state.current(name))
        if step and step.outcome == "succeeded" and name not in again and not any(map(is_spent, inside[name])):
            stands = any(_may_have_effect(part) for part in inside[name])
            inherited.append(
                (StepInherited(node=name, degraded=step.degraded, arms=step.arms, stands=stands), step.output)
            )
    return commands.Start(
        state.input or b"null",
        work=state.work_id,
        priority=state.priority,
        fork_of=RUN + state.id,
        inherited=tuple(inherited),
        upstream=state.routes.upstream,
        slot=state.slot,
        subject=state.subject,
    )


def _may_have_effect(step: Step) -> bool:
    return step.stands or step.child is not None or (step.effect is not None and step.effect.state == "confirmed")
