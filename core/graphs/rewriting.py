"""Copying a graph with some of its parts changed."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.policy import Policy

Change = Callable[[Any], Any]


def rewritten(graph: Graph, change: Change) -> Graph:
    """`change` gets each node and expression, after its parts. What it leaves alone stays the very same object."""
    whole = graph.nodes, graph.output
    changed = _rewritten(whole, change)
    return graph if changed is whole else replace(graph, nodes=changed[0], output=changed[1])


def _rewritten(part: Any, change: Change) -> Any:
    if isinstance(part, tuple):
        changed = tuple(_rewritten(each, change) for each in part)
        return part if all(one is other for one, other in zip(part, changed, strict=True)) else changed
    if isinstance(part, dict):
        values = _rewritten(whole := tuple(part.values()), change)
        return part if values is whole else dict(zip(part, values, strict=True))
    if not isinstance(part, Struct) or isinstance(part, Policy):
        return part
    fields = {name: getattr(part, name) for name in part.__struct_fields__}
    changes = {name: new for name, old in fields.items() if (new := _rewritten(old, change)) is not old}
    return change(replace(part, **changes) if changes else part)
