"""Look-ups over admitted objects, and the one graph algorithm that the rules share."""

from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.profile import Lifecycle, Profile

V = TypeVar("V", bound=Hashable)


class Graph:
    """The admitted objects, or in an update, those near the ones being judged. All lists are in id order."""

    def __init__(self, nodes: Iterable[Node], profile: Profile) -> None:
        self.profile = profile
        self.nodes = {node.id: node for node in sorted(nodes, key=lambda node: node.id)}
        self.works: dict[str, list[Node]] = defaultdict(list)
        self.named_carriers: dict[str, set[str]] = defaultdict(set)
        self._referrers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes.values():
            self.works[node.work_id].append(node)
            self.named_carriers[node.work_id].add(node.carrier_id)
            for target in {reference.target for reference in node.references}:
                self._referrers[target].append(node)
        self.carriers = {
            work_id: self.nodes[min(present)]
            for work_id, named in self.named_carriers.items()
            if (present := [id for id in named if self.holds(work_id, id)])
        }

    def holds(self, work_id: str, id: str) -> bool:
        return id in self.nodes and self.nodes[id].work_id == work_id

    def lifecycle(self, work_id: str) -> Lifecycle:
        carrier = self.carriers.get(work_id)
        return self.profile.lifecycle(carrier.lifecycle if carrier else None)

    def targets(self, node: Node, relations: Container[str]) -> list[Node]:
        return [self.nodes[id] for id in node.targets(relations) if id in self.nodes]

    def referrers(self, id: str, relations: Container[str]) -> list[Node]:
        return [node for node in self._referrers.get(id, ()) if id in node.targets(relations)]

    def dependencies(self, node: Node) -> list[str]:
        """The objects whose doubt it inherits."""
        relations = {"depends_on"}
        if node.move:
            lifecycle = self.lifecycle(node.work_id)
            rule = lifecycle.rule(node.move)
            relations.update(lifecycle.acceptance.acceptance_relations, rule.required_relations if rule else ())
        return sorted({id for id in (*node.targets(relations), *node.evidence) if id in self.nodes})


def components(edges: Mapping[V, Collection[V]]) -> Iterator[list[V]]:
    """Strongly connected components, each after all that it points to. Edges to non-keys are ignored.

    This is Tarjan's algorithm without recursion, since a chain can exceed Python's limit.
    """
    done = len(edges)
    low: dict[V, int] = {}
    open_vertices: list[V] = []
    for root in edges:
        if root in low:
            continue
        low[root] = 0
        open_vertices.append(root)
        path = [(root, 0, iter(edges[root]))]
        while path:
            vertex, position, targets = path[-1]
            for target in targets:
                if target in low:
                    low[vertex] = min(low[vertex], low[target])
                elif target in edges:
                    low[target] = len(open_vertices)
                    path.append((target, len(open_vertices), iter(edges[target])))
                    open_vertices.append(target)
                    break
            else:
                path.pop()
                if low[vertex] == position:
                    members = open_vertices[position:]
                    del open_vertices[position:]
                    low.update(dict.fromkeys(members, done))
                    yield members
                else:
                    low[path[-1][0]] = min(low[path[-1][0]], low[vertex])


def cycles(edges: Mapping[V, Collection[V]]) -> Iterator[list[V]]:
    """The components that hold a cycle, self-loops included."""
    for members in components({vertex: targets for vertex, targets in edges.items() if targets}):
        if len(members) > 1 or members[0] in edges[members[0]]:
            yield members
