"""Calls of the app's functions, moved into steps.

The state machine evaluates most expressions itself, and never runs the user's code. So an expression that
calls a function of the app becomes the input of a step that only returns it, which records the result.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ledgerwork.core.graphs.expressions import Expression, Invoke, Ref, walk
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import Compute, Expected, Loop, Map, Node, StepNode, Timer
from ledgerwork.core.graphs.policy import Policy

# The step that returns its input, `value`. No file can spell the name.
PASSING_STEP = "(value)"


def passing(name: str, value: Expression) -> StepNode:
    return StepNode(name=name, policy=Policy(step=PASSING_STEP), inputs={"value": value})


def hoist(graph: Graph) -> Graph:
    return replace(graph, nodes=tuple(new for node in graph.nodes for new in _hoist(node, graph)))


def _calls_app(expression: Expression) -> bool:
    return any(isinstance(part, Invoke) for part in walk(expression))


def _hoist(node: Node, graph: Graph) -> list[Node]:
    if isinstance(node, Compute) and _calls_app(node.value):
        return [replace(passing(node.name, node.value), after=node.after, guards=node.guards)]
    beside: list[Node] = []
    within: list[Node] = []

    def lift(expression: Expression, inner: bool) -> Expression:
        if not _calls_app(expression):
            return expression
        step = passing(f"{node.name} (value {len(beside) + len(within) + 1})", expression)
        if inner:
            within.append(replace(step, after=graph.members[node.name]))
        else:  # it waits for all that the node does, so that it is skipped exactly when the node is
            beside.append(replace(step, after=graph.sources[node.name], guards=node.guards))
        return Ref(node=step.name)

    # A worker evaluates a step's inputs anyway, but each attempt at an effect must get the same ones.
    kept = ("undo_inputs",) if isinstance(node, StepNode) and node.policy.effect else ("undo_inputs", "inputs")
    changes = {
        field: _rewrite(getattr(node, field), lift, field in ("until", "next"))
        for field in node.__struct_fields__
        if field not in kept
    }
    if isinstance(node, Map | Loop):
        nodes = [new for member in node.body.nodes for new in _hoist(member, graph)]
        changes["body"] = replace(node.body, nodes=(*nodes, *within))
    return [*beside, replace(node, **changes)]


def _rewrite(value: Any, lift: Callable[[Expression, bool], Expression], inner: bool) -> Any:
    if isinstance(value, Expression):
        return lift(value, inner)
    if isinstance(value, Timer | Expected):
        return replace(value, value=lift(value.value, inner))
    if isinstance(value, tuple):
        return tuple(_rewrite(item, lift, inner) for item in value)
    if isinstance(value, dict):
        return {key: _rewrite(item, lift, inner) for key, item in value.items()}
    return value
