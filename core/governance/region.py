"""Finds the objects whose verdict can change when some objects enter or leave the graph.

Wherever a rule reads another object, this module follows that link backwards, so a new rule needs a counterpart here.
No verdict outside the region can change, and no cycle of rules crosses its border.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable

from ledgerwork.core.governance.index import key
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.order import outline
from ledgerwork.core.governance.overlay import Overlay


class Region:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay, self._profile = overlay, overlay.profile
        self.nodes: dict[str, Node] = {}
        self.walks: set[str] = set()  # the work items whose transitions are walked again

    def grow(self, moved: Collection[Node], also: Iterable[Node], walks: Iterable[str]) -> None:
        """`moved` entered or left the graph. `also` and `walks` are known to need judging."""
        overlay = self._overlay
        seeds = [*also, *overlay.admitted(key(kind, node.id) for node in moved for kind in ("id", "cites"))]
        seeds += self._next_in_stream(moved)
        seeds += self._changed_work(moved)
        seeds += self._walk(walks)
        seeds += self._readers(moved)
        while frontier := {node.id: node for node in seeds if node.id not in self.nodes}:
            self.nodes |= frontier
            seeds = self._readers(frontier.values())

    def _walk(self, work_ids: Iterable[str]) -> list[Node]:
        fresh = set(work_ids) - self.walks
        self.walks |= fresh
        return [node for node in self._overlay.admitted(key("work", id) for id in fresh) if node.move]

    def _next_in_stream(self, moved: Collection[Node]) -> list[Node]:
        """The objects at the same and the next sequence number, which may gain or lose a clash or a gap."""
        self._overlay.surround(moved)
        streams: dict[str, dict[int, list[Node]]] = defaultdict(lambda: defaultdict(list))
        for record in self._overlay.records.values():
            if record.admitted:
                streams[record.node.stream][record.node.sequence].append(record.node)
        used = {stream: sorted(slots) for stream, slots in streams.items()}
        slots: set[tuple[str, int]] = set()
        for node in moved:
            sequences = used.get(node.stream, [])
            start = bisect_right(sequences, node.sequence)
            slots.update((node.stream, sequence) for sequence in (node.sequence, *sequences[start : start + 1]))
        return [node for stream, sequence in slots for node in streams[stream][sequence]]

    def _changed_work(self, moved: Collection[Node]) -> list[Node]:
        """All of a work item whose carriers changed, and the transitions of one whose order did."""
        before: dict[str, list[Node]] = defaultdict(list)
        after: dict[str, list[Node]] = defaultdict(list)
        ids, work_ids = {node.id for node in moved}, {node.work_id for node in moved}
        for record in self._overlay.find(key("work", id) for id in work_ids):
            stored = self._overlay.stored.get(record.node.digest)
            if stored and stored.admitted:
                before[record.node.work_id].append(record.node)
            if record.admitted:
                after[record.node.work_id].append(record.node)
        seeds, walks = [], []
        for id in work_ids:
            carriers = {node.carrier_id for node in after[id]}
            if carriers != {node.carrier_id for node in before[id]} or not carriers.isdisjoint(ids):
                seeds += after[id]
                walks.append(id)
            elif outline(before[id], self._profile) != outline(after[id], self._profile):
                walks.append(id)
        return seeds + self._walk(walks)

    def _readers(self, nodes: Collection[Node]) -> list[Node]:
        """The objects whose verdicts read these objects."""
        profile, ids = self._profile, {node.id for node in nodes}
        approving = profile.risk.approval_relations
        inherited = {"depends_on", *profile.extensions.acyclic_relations, *approving}
        for_transitions = inherited | profile.transition_relations
        readers = [
            node
            for node in self._overlay.admitted(key("cites", id) for id in ids)
            if not ids.isdisjoint((*node.evidence, *node.targets(for_transitions if node.move else inherited)))
        ]
        decisions = [node for node in nodes if node.type in profile.risk.approval_object_types]
        resolved = {id for node in decisions for id in node.targets({"resolves"})}
        decided = resolved.union(id for node in decisions for id in node.targets(approving))
        readers += [
            node
            for node in self._overlay.admitted(key("id", id) for id in decided)
            if node.risky or (node.id in resolved and (node.move or node.type == "REVIEW"))
        ]
        reviewed = {id for node in nodes if node.type == "REVIEW" for id in node.targets({"reviews"})}
        reviews = self._overlay.admitted(key("link", "reviews", id) for id in reviewed)
        readers += [node for node in reviews if node.type == "REVIEW"]
        # A carrier that names a different carrier is always in conflict, so it needs no new walk.
        work_ids = {node.work_id for node in nodes if node.move or node.id == node.carrier_id}
        return readers + self._walk(work_ids)
