"""The limits on a work graph's size. The checks take their numbers from here, and so does the planner prompt."""

from typing import Annotated

from msgspec import Meta, Struct

from ledgerwork.core.formats.workgraph.errors import Unreadable
from ledgerwork.core.graphs.model import DEFAULT_MAX_BACKWARD
from ledgerwork.core.graphs.rules import Rule
from ledgerwork.core.graphs.validator import too_many_nodes
from ledgerwork.core.size_limits import Limits

# A node with its edges and contracts takes a few dozen values and a few hundred bytes.
_VALUES_A_NODE, _BYTES_A_NODE = 100, 1000
_ROOM_NODES = 100  # so that a small limit still leaves room for descriptions


class Bounds(Struct, frozen=True, kw_only=True):
    """Each description completes the words "at most so many"."""

    nodes: Annotated[int, Meta(description="nodes, counting those of subgraphs")]
    bytes: Annotated[int, Meta(description="bytes")]
    values: Annotated[int, Meta(description="values in all")]
    nesting: Annotated[int, Meta(description="levels of objects and lists within each other")] = 64
    subgraphs: Annotated[int, Meta(description="levels of subgraphs within subgraphs")] = 16
    backward: Annotated[int, Meta(description="as the `maxBackward` of any graph")]

    @classmethod
    def of(cls, limits: Limits, parents_backward: int | None = None) -> "Bounds":
        """For a plan, give its parent's `maxBackward`, or the planner could lift its own limit on backward edges."""
        room = limits.nodes + _ROOM_NODES
        backward = 2**31 if parents_backward is None else max(parents_backward, DEFAULT_MAX_BACKWARD)
        return cls(nodes=limits.nodes, bytes=room * _BYTES_A_NODE, values=room * _VALUES_A_NODE, backward=backward)

    def too_large(self, what: str) -> Unreadable:
        detail = f"{what} past what a graph of {self.nodes:,} nodes takes (LEDGERWORK_MAX_NODES)."
        return Unreadable(detail, Rule.GRAPH_SIZE)

    def check_nodes(self, count: int) -> None:
        if count > self.nodes:
            raise Unreadable(too_many_nodes(count, self.nodes).detail, Rule.GRAPH_SIZE)

    def check_subgraphs(self, depth: int) -> None:
        if depth > self.subgraphs:
            raise Unreadable(f"Subgraphs are nested more than {self.subgraphs} deep.", Rule.GRAPH_SIZE)

    def check_backward(self, count: int) -> None:
        if count > self.backward:
            raise Unreadable(f"maxBackward may be at most {self.backward:,}.", Rule.GRAPH_SIZE)
