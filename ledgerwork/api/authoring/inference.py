"""The types of a graph's expressions, as far as the annotations of its steps tell."""

from collections.abc import Callable

from typing_extensions import TypedDict

from ledgerwork.api.codecs.shapes import ANY, Shape
from ledgerwork.core import typed
from ledgerwork.core.graphs import nodes
from ledgerwork.core.graphs.expressions import DictOf, Expression, ListOf, Operation, Ref
from ledgerwork.core.graphs.model import Graph

_BOOLEAN = Shape(bool)


class Inference:
    """`output_of` returns a node's output type, or None for an approval, whose type is then that of its `params`.

    Without `combines`, a dict or list that the workflow builds, or a branch whose arms differ, has the type `ANY`.
    """

    def __init__(self, graph: Graph, output_of: Callable[[nodes.Node], Shape | None], *, combines: bool) -> None:
        self._graph, self._output_of, self._combines = graph, output_of, combines
        self._known: dict[tuple[str, str], Shape] = {}

    def of(self, expression: Expression) -> Shape:
        match expression:
            case Ref():
                shape = self.source_of(expression)
                for key in expression.keys:
                    shape = shape.member(key) or ANY
                return shape
            case DictOf() if self._combines:
                fields = {key: self.of(item).annotation for key, item in expression.items.items()}
                return Shape(TypedDict("dict", fields))  # type: ignore[operator]
            case ListOf() if self._combines:
                return ANY.listed
        return _BOOLEAN if isinstance(expression, Operation) else ANY

    def source_of(self, ref: Ref) -> Shape:
        """The type of the referenced value, before the reference's keys are applied."""
        if ref.node is None or ref.part not in ("output", "item", "carry"):
            return ANY
        if (key := (ref.node, ref.part)) not in self._known:
            self._known[key] = ANY  # ends the recursion if a loop's output is its own carry
            self._known[key] = self._infer(self._graph.by_name[ref.node], ref.part)
        return self._known[key]

    def _infer(self, node: nodes.Node, part: str) -> Shape:
        match node:
            case nodes.Map() if part == "item":
                return self.of(node.over).member(typed.EACH) or ANY
            case nodes.Map():
                return self.of(node.body.output).listed if node.on_failure == "fail" else ANY
            case nodes.Loop():
                return ANY if node.next else self.of(node.body.output)
            case nodes.Pick():
                arms = [self.of(arm) for arm in node.arms]
                if arms and all(arm.annotation == arms[0].annotation for arm in arms):
                    return arms[0]
                return Shape.union(arms) if arms and self._combines else ANY
        found = self._output_of(node)
        return found or (self.of(node.params) if isinstance(node, nodes.Approval) else ANY)
