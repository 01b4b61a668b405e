"""Where a node's failure goes: along the edge for its reason, up to the parent, or along its default edge."""

from ledgerwork.core import payloads
from ledgerwork.core.events import edges as ev
from ledgerwork.core.events.runs import AttemptEnded
from ledgerwork.core.graphs.nodes import BREAKER_TRIPPED, Edge
from ledgerwork.core.runs.control import remediations
from ledgerwork.core.runs.decision import Decision, own_error
from ledgerwork.core.runs.effects import footprints
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.containers import resident

# A worker's heartbeat looks for this reason on the attempts that it runs.
_SUPERSEDED = own_error("superseded", "A failure edge has sent the work back, so this visit no longer counts.")


def route(d: Decision, step: Step) -> Edge | None:
    """The edge that the failed step has taken. With none, it is at a dead end."""
    state = d.state
    edges = {edge.reason: edge for edge in state.node_of(step.id).edges}
    if step.scope or not (edges or state.family.parent):
        return None
    error = payloads.decode(step.error or b"{}")
    edge = edges.get(error.get("reason"))
    if edge is None and state.family.parent and "target" in error and error["target"] not in state.graph.held_names:
        d.about(step.id, ev.Escalated)
        return None
    edge = edge or edges.get(None)
    if edge is None:
        return None
    if not edge.forward and _trips(d, step, edge):
        if _parent_takes_breaker(d):
            d.about(step.id, ev.BreakerEscalated)
        return None
    d.about(step.id, ev.EdgeTaken, remediations.of(step), to=edge.to, reason=edge.reason, forward=edge.forward)
    if not edge.forward:
        _call_off(d)
    return edge


def _trips(d: Decision, step: Step, edge: Edge) -> bool:
    taken, most = d.state.routes.taken, d.state.graph.max_backward
    if taken.get((step.id.node, edge.reason), 0) >= edge.max_loops:
        d.about(step.id, ev.BreakerTripped, to=edge.to, breaker="maxLoops", limit=edge.max_loops)
    elif sum(taken.values()) >= most:
        d.about(step.id, ev.BreakerTripped, to=edge.to, breaker="maxBackward", limit=most)
    return d.state.routes.tripped is not None


def _parent_takes_breaker(d: Decision) -> bool:
    """A breaker is there to stop a loop, so a default edge does not start another. Only an edge that names it does."""
    parent, call = next(footprints.callers(d.state, d.relative), (d.state, None))
    if not (call and call.waiting):
        return False
    node = parent.graph.by_name[parent.graph.outermost(call.id.node)]
    return any(edge.reason == BREAKER_TRIPPED for edge in node.edges)


def error_for_parent(state: RunState) -> bytes | None:
    """What the call of a child that has failed fails with. After a breaker, it quotes the child's last failure."""
    if not (state.routes.tripped and state.routes.escalated):
        return state.result.error
    reason, note = remediations.complaint(state.result.error)
    last = f"The last failure of {state.result.failed_node!r} was {reason}" + (f": {note}" if note else ".")
    return own_error(BREAKER_TRIPPED, f"{state.routes.tripped} {last}")


def _call_off(d: Decision) -> None:
    state = d.state
    running = (step for step in resident(state.steps) if step.attempt and state.is_superseded(step))
    for step in sorted(running, key=lambda step: step.id):
        interrupt(d, step, _SUPERSEDED)


def interrupt(d: Decision, step: Step, why: bytes) -> None:
    """A step with an effect is told to stop, and waited for. Nothing depends on how any other one ends."""
    attempt = d.state.attempts[step.attempt]
    if attempt.kind == "run" and not attempt.error:
        d.about(step.id, ev.AttemptCalledOff, why, of=attempt.seq)
        d.interrupts = True
        if not step.policy.effect:
            d.about(step.id, AttemptEnded, why, of=attempt.seq, outcome="cancelled")


def resume(d: Decision) -> None:
    """Begin each revisit that has nothing left to wait for."""
    for target, revisit in sorted(d.state.routes.pending.items(), key=lambda pair: pair[0]):
        steps = (d.state.steps[step_id] for step_id in revisit.draining)
        if all(step.outcome for step in steps) and not in_doubt(d.state, revisit.region):
            d.record(ev.RevisitBegan(target))


def in_doubt(state: RunState, region: frozenset[str]) -> Step | None:
    """A step of these nodes that no new visit may pass over: its effect, or one of its child's, is unsettled."""
    steps = [state.steps[step_id] for step_id in (*state.with_flag("partial"), *state.with_flag("disputed"))]
    if unsettled := state.family.unsettled_children:
        steps += [step for step in state.steps.values() if step.control.child and step.control.child in unsettled]
    inside = (step for step in steps if step.id.role == "step" and state.graph.outermost(step.id.node) in region)
    return min(inside, key=lambda step: step.id, default=None)
