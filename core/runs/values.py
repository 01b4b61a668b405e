"""What a reference means where a step stands."""

from functools import partial
from typing import Any

from ledgerwork.core import payloads
from ledgerwork.core.durations import to_datetime
from ledgerwork.core.graphs.expressions import Lookup, Ref, descend
from ledgerwork.core.runs.state import RunState, Step


def seen_from(state: RunState, path: str = "") -> Lookup:
    """Each look-up gives a fresh copy, so nothing that a step does to its input can reach the state."""
    return partial(_look_up, state, path)


def step_of(state: RunState, node: str, path: str) -> Step:
    """The node's step in the item or round that `path` lies in."""
    depth = len(state.graph.owners[node])
    return state.steps[state.current(node, "/".join(path.split("/", depth)[:depth]) if depth else "")]


def succeeded_before(state: RunState, node: str) -> list[Step]:
    """The steps upstream of a node at the top of the graph, in the order in which they succeeded."""
    found, frontier = {node}, [node]
    while frontier:
        fresh = [parent for parent in state.graph.parents[frontier.pop()] if parent not in found]
        found.update(fresh)
        frontier += fresh
    steps = (state.steps[state.current(name)] for name in found - {node})
    return sorted((step for step in steps if step.outcome == "succeeded"), key=lambda step: (step.ended_seq, step.id))


def _look_up(state: RunState, path: str, ref: Ref) -> Any:
    if ref.part == "now":
        return to_datetime(state.updated_at).isoformat()
    if ref.of:
        own = {step.id.node: payloads.decode(step.output or payloads.NULL) for step in succeeded_before(state, ref.of)}
        return payloads.decode(state.routes.upstream or b"{}") | own
    if ref.node is None:
        encoded = state.input
    elif ref.part == "output":
        step = step_of(state, ref.node, path)
        if step.outcome == "skipped" or step.routed_to:
            return None
        encoded = step.output
    else:
        scope = state.scopes[ref.node, "/".join(path.split("/")[: len(state.graph.owners[ref.node]) + 1])]
        if ref.part == "index":
            return scope.index
        encoded = scope.item
    encoded, depth = payloads.narrow(encoded or payloads.NULL, ref.keys)
    return descend(payloads.decode(encoded), ref, depth)
