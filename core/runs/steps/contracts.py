"""A node's `needs`, which are checked just before it starts. What a node `produces` is never checked for itself."""

from ledgerwork.core import payloads
from ledgerwork.core.graphs.nodes import Call
from ledgerwork.core.runs.decision import own_error
from ledgerwork.core.runs.state import RunState, Step


def unmet(state: RunState, step: Step) -> bytes | None:
    """The error with which the step fails in place of starting, if something that it needs is missing."""
    needs = state.node_of(step.id).needs if step.id.role == "step" and not step.outer else ()
    if not needs:
        return None
    missing = [need for need in needs if not _is_given(state, need, step.id.node)]
    what = ", ".join(map(repr, missing))
    message = f"missing_required_input: {step.id.node!r} needs {what}, which no output upstream holds."
    return own_error("missing_required_input", message) if missing else None


def _is_given(state: RunState, need: str, to: str) -> bool:
    graph = state.graph
    for name in (name for name in graph.producers.get(need, ()) if graph.ancestry.is_upstream(name, to)):
        step, nested = state.steps[state.current(name)], isinstance(graph.by_name[name], Call)
        if step.outcome == "succeeded" and _holds(payloads.decode(step.output or payloads.NULL), need, nested=nested):
            return True
    return False


def _holds(output: object, need: str, *, nested: bool) -> bool:
    """An object holds what it has a field for, and any other value but null is the thing itself.

    A subgraph's output is those of its nodes, so it is searched all the way down.
    """
    if not isinstance(output, dict):
        return output is not None
    inner = (value for value in output.values() if nested and isinstance(value, dict))
    return output.get(need) is not None or any(_holds(value, need, nested=True) for value in inner)
