"""A workflow as data. Every way of writing one compiles to a `Graph`, and a run is pinned to its digest."""

from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from typing import Any, Literal

import msgspec

from ledgerwork.core.graphs.expressions import Const, Expression, Ref, references
from ledgerwork.core.graphs.policy import Model, Policy

OnDeadEnd = Literal["compensate", "block"]


class Node(Model, frozen=True, kw_only=True, tag="step"):
    name: str
    policy: Policy
    inputs: dict[str, Expression] = {}  # noqa: RUF012  (msgspec copies it)
    after: tuple[str, ...] = ()
    fallback: Expression | None = None
    key: Expression | None = None

    def references(self) -> Iterator[Ref]:
        for expression in (*self.inputs.values(), self.fallback, self.key):
            yield from references(expression)


class Graph(Model, frozen=True, kw_only=True, dict=True):
    name: str
    nodes: tuple[Node, ...]
    output: Expression = Const(json="null")
    on_dead_end: OnDeadEnd = "compensate"
    input_schema: dict[str, Any] | None = None

    @classmethod
    def decode(cls, encoded: bytes) -> "Graph":
        return msgspec.json.decode(encoded, type=cls)

    @cached_property
    def encoded(self) -> bytes:
        return msgspec.json.encode(self)

    @cached_property
    def digest(self) -> str:
        return digest_of(self.encoded)

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def parents(self) -> dict[str, tuple[str, ...]]:
        """For each node, those that must succeed before it starts."""
        return {
            node.name: tuple(dict.fromkeys([*(r.node for r in node.references() if r.node), *node.after]))
            for node in self.nodes
        }

    @cached_property
    def children(self) -> dict[str, list[str]]:
        children: dict[str, list[str]] = {name: [] for name in self.by_name}
        for name, parents in self.parents.items():
            for parent in parents:
                children.setdefault(parent, []).append(name)
        return children

    @cached_property
    def entries(self) -> tuple[str, ...]:
        return tuple(name for name, parents in self.parents.items() if not parents)

    @cached_property
    def has_keys(self) -> bool:
        return any(node.key is not None for node in self.nodes)

    def downstream(self, names: set[str]) -> set[str]:
        """The named nodes, and all that follow them."""
        found, frontier = set(names), list(names)
        while frontier:
            fresh = [child for child in self.children[frontier.pop()] if child not in found]
            found.update(fresh)
            frontier += fresh
        return found


def digest_of(encoded: bytes) -> str:
    """128 bits: ample against accidents, and half the size in every run's first event and row."""
    return sha256(encoded).hexdigest()[:32]
