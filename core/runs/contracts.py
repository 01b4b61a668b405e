"""A node's `needs`, which are checked just before it starts. What a node `produces` is never checked for itself."""

from ledgerwork.core import payloads
from ledgerwork.core.graphs.nodes import Call
from ledgerwork.core.runs.decision import own_error
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.values import succeeded_before


def unmet(state: RunState, step: Step) -> bytes | None:
    """The error with which the step fails in place of starting, if something that it needs is missing."""
    by_name = state.graph.by_name
    needs = by_name[step.id.node].needs if step.id.role == "step" and not step.outer else ()
    if not needs:
        return None
    before = [(by_name[other.id.node], other.output) for other in succeeded_before(state, step.id.node)]
    missing = [
        need
        for need in needs
        if not any(
            _holds(payloads.decode(output or payloads.NULL), need, nested=isinstance(node, Call))
            for node, output in before
            if need in node.produces
        )
    ]
    what = ", ".join(map(repr, missing))
    message = f"missing_required_input: {step.id.node!r} needs {what}, which no output upstream holds."
    return own_error("missing_required_input", message) if missing else None


def _holds(output: object, need: str, *, nested: bool) -> bool:
    """An object holds what it has a field for, and any other value but null is the thing itself.

    A subgraph's output is those of its nodes, so it is searched all the way down.
    """
    if not isinstance(output, dict):
        return output is not None
    inner = (value for value in output.values() if nested and isinstance(value, dict))
    return output.get(need) is not None or any(_holds(value, need, nested=True) for value in inner)
