"""A graph of the calls that a durable function has made, which is only for drawing."""

from collections import Counter
from itertools import groupby

from msgspec.structs import replace

from ledgerwork.core.graphs.diagrams import States
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import StepNode
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.state.step import is_recorded_value
from ledgerwork.core.runs.status import step_status
from ledgerwork.core.runs.steps.journal import call_of
from ledgerwork.interfaces.cli import output

# Mermaid refuses a drawing of more than 500 edges, and nobody could read one.
_MOST_CALLS = 100


def of(state: RunState) -> tuple[Graph, States]:
    """The calls of the function's current visit, each after the last. The entrants of a race stand side by side."""
    function = state.current(state.graph.name)
    calls = [call for call in state.inner_steps(function) if not is_recorded_value(call.id.node)]
    if len(calls) > _MOST_CALLS:
        output.note(f"Drawing the last {_MOST_CALLS} of {len(calls):,} calls.")
    calls, nodes, after = calls[-_MOST_CALLS:], list(state.graph.nodes), [function.node]
    for _, together in groupby(calls, lambda call: call_of(call).race or call.id):
        names = []
        for call in together:
            node = state.node_of(call.id)
            if isinstance(node, StepNode) and call.is_control:  # a plain callable, which has no policy of its own
                node = replace(node, policy=replace(node.policy, step=node.name))
            nodes.append(replace(node, after=tuple(after)))
            names.append(node.name)
        after = names
    steps = filter(None, (state.steps.get(function), *calls))
    states = {step.id.node: Counter([step_status(step)]) for step in steps}
    return Graph(name=state.graph.name, nodes=tuple(nodes), output=state.graph.output), states
