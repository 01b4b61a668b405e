"""Which branch arms each node is downstream of ("follows"). This decides whether a join runs or is skipped.

A choice has arms. So does a node with forward failure edges: one for its success, and one for each edge.
A set of arms is an integer with one bit for each, so one walk covers the whole graph.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ledgerwork.core.graphs.ancestry import Links
from ledgerwork.core.graphs.nodes import Node


class Arm(NamedTuple):
    """Some `cases` of a choice, or the forward edge `to` a node. With neither, it is the success of `node`."""

    node: str
    cases: tuple[int, ...] = ()
    to: str | None = None


class Arms:
    def __init__(self, nodes: Sequence[Node], sources: Links, rescues: Links) -> None:
        """`nodes` is in topological order. `sources` and `rescues` are those of `Graph`."""
        self._bits: dict[Arm, int] = {}
        self._of: dict[str, int] = {}  # the arms of each branching node
        self._followed: dict[str, int] = {}
        self._handed_on: dict[str, int] = {}  # the arms followed, and the node's success if that is one
        bypassed = {name for names in rescues.values() for name in names}
        for node in nodes:
            name, found = node.name, 0
            for source in sources[name]:
                found |= self._handed_on[source]
            for guard in node.guards:
                found |= self._followed[guard.choice] | self._bit(Arm(guard.choice, guard.arms))
            for failing in rescues.get(name, ()):
                found |= self._followed[failing] | self._bit(Arm(failing, to=name))
            self._followed[name] = found
            self._handed_on[name] = found | self._bit(Arm(name)) if name in bypassed else found
        self._arms = list(self._bits)

    def joins(self, succeeded: str, skipped: str, is_taken: Callable[[Arm], bool]) -> bool:
        """Whether `succeeded` follows a taken arm that replaced one of `skipped`, or one of an unrelated branch.

        This is false for a node that comes before the branch, or that has joined the arms of another branch.
        """
        own, other = self._handed_on[succeeded], self._handed_on[skipped]
        for arm in filter(is_taken, self._each(own & ~other)):
            rivals = self._of[arm.node]
            if other & rivals or ((arm.cases or arm.to) and (own & rivals).bit_count() == 1):
                return True
        return False

    def only_through(self, name: str, parting: str) -> list[Arm]:
        """The arms of `parting` that the node follows. If there are any and none is taken, it is skipped."""
        return list(self._each(self._followed[name] & self._of.get(parting, 0)))

    def _bit(self, arm: Arm) -> int:
        bit = self._bits.setdefault(arm, 1 << len(self._bits))
        self._of[arm.node] = self._of.get(arm.node, 0) | bit
        return bit

    def _each(self, arms: int) -> Iterator[Arm]:
        while arms:
            place = arms.bit_length() - 1
            arms ^= 1 << place
            yield self._arms[place]
