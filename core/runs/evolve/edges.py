"""What the events of failure edges mean.

A backward edge begins a new epoch for one region of the graph: its target and everything downstream. The region's
existing steps belong to an earlier epoch, so they start nothing and release no join. The rest of the graph stays in
its epoch.
"""

from msgspec.structs import replace
from rpds import HashTrieMap

from ledgerwork.core.events import edges as ev
from ledgerwork.core.events.model import Event, require
from ledgerwork.core.graphs.nodes import shown
from ledgerwork.core.runs.evolve import changes, readiness
from ledgerwork.core.runs.evolve.changes import amend, on, put
from ledgerwork.core.runs.state import Revisit, RunState
from ledgerwork.core.runs.state.containers import resident


@on(ev.EdgeTaken)
def _taken(state: RunState, fact: ev.EdgeTaken, event: Event) -> RunState:
    step = state.steps[fact.step_id]
    require(step.outcome == "failed" and not state.halts(step), "an edge carries a failure that still counts")
    if fact.forward:
        step = replace(step, routed_to=fact.to)
        return readiness.go_on(put(state, step), step)
    state, revisit = _supersede(state, fact.to, event.payload)
    routes, edge = state.routes, (fact.node, fact.reason)
    # The walk will reach a pending target inside this region, so that target needs no start of its own.
    pending = HashTrieMap({to: other for to, other in routes.pending.items() if to not in revisit.region})
    taken = routes.taken.insert(edge, routes.taken.get(edge, 0) + 1)
    return amend(state, "routes", pending=pending.insert(fact.to, revisit), taken=taken)


@on(ev.RevisitRequested)
def _requested(state: RunState, fact: ev.RevisitRequested, event: Event) -> RunState:
    require(state.ending and not state.open, "only a run that has stopped is sent back by hand")
    return _supersede(state, fact.to, event.payload)[0]


def _supersede(state: RunState, target: str, remediation: bytes | None) -> tuple[RunState, Revisit]:
    graph, remediations = state.graph, state.routes.remediations
    region = frozenset(graph.downstream({target}))
    state, draining = changes.remember_epoch(state), []
    for step_id in sorted(map(state.current, region)):
        step = state.steps.get(step_id)
        if step and step.outcome == "succeeded" and not state.is_superseded(step):
            remediations = remediations.discard(step_id.node)  # the step has acted on its remediation
        if step and not step.outcome:
            state = readiness.stop(state, step)
            draining.append(step_id)
    if state.has_inner_steps:  # an inner step may outlive all the steps around it
        inner = (step.id for step in resident(state.steps) if step.outer and not step.outcome)
        draining += sorted(step_id for step_id in inner if graph.outermost(step_id.node) in region)
    if remediation:
        remediations = remediations.update(dict.fromkeys(graph.addressees(target), remediation))
    state = replace(state, epoch=state.epoch + 1)
    redo = state.routes.redo.update(dict.fromkeys(region, state.epoch))
    state = amend(state, "routes", redo=redo, remediations=remediations)

    awaited = {place: count for place, count in state.walk.awaited.items() if graph.outermost(place[0]) not in region}
    for name in region - {target}:
        if len(parents := graph.parents[name]) > 1:
            awaited[name, ""] = sum(not _has_passed(state, parent) for parent in parents)
    return amend(state, "walk", awaited=HashTrieMap(awaited)), Revisit(region, tuple(draining))


def _has_passed(state: RunState, node: str) -> bool:
    """Whether the node has released the nodes after it, in an epoch that still counts."""
    step = state.latest(node)
    if step is None or step.epoch < state.routes.began or state.is_superseded(step):
        return False
    return step.outcome in ("succeeded", "skipped") or step.routed_to is not None


@on(ev.RevisitBegan)
def _began(state: RunState, fact: ev.RevisitBegan, event: Event) -> RunState:
    return readiness.reach(amend(state, "routes", pending=state.routes.pending.remove(fact.to)), fact.to)


@on(ev.AttemptCalledOff)
def _called_off(state: RunState, fact: ev.AttemptCalledOff, event: Event) -> RunState:
    attempt = state.attempts[state.steps[fact.step_id].attempt]
    return changes.put_attempt(state, replace(attempt, error=event.payload))


@on(ev.BreakerTripped)
def _tripped(state: RunState, fact: ev.BreakerTripped, event: Event) -> RunState:
    what = f"its edge to {shown(fact.to)!r} has" if fact.breaker == "maxLoops" else "backward edges have"
    times = "once" if fact.limit == 1 else f"{fact.limit:,} times"
    return amend(state, "routes", tripped=f"The breaker {fact.breaker} has tripped: {what} been taken {times}.")


@on(ev.Escalated, ev.BreakerEscalated)
def _escalated(state: RunState, fact: ev.Escalated, event: Event) -> RunState:
    require(state.family.parent, "only a child escalates")
    require(isinstance(fact, ev.BreakerEscalated) == bool(state.routes.tripped), "a breaker is escalated as such")
    return amend(state, "routes", escalated=True)


@on(ev.UpstreamGiven)
def _upstream(state: RunState, fact: ev.UpstreamGiven, event: Event) -> RunState:
    return amend(state, "routes", upstream=event.payload)


@on(ev.RemediationGiven)
def _remediation(state: RunState, fact: ev.RemediationGiven, event: Event) -> RunState:
    told = dict.fromkeys(fact.nodes, event.payload or b"")
    return amend(state, "routes", remediations=state.routes.remediations.update(told))
