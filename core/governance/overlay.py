"""The part of the index that an update has loaded, with the update's own changes laid over it."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from ledgerwork.core.governance.index import Index, Slot, key, keys_of
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.profile import Profile
from ledgerwork.core.governance.records import Record, Work
from ledgerwork.core.governance.roles import Roles


class Overlay:
    """Batches and caches the index's answers. `stored` has the records as loaded, and `records` as updated."""

    def __init__(self, index: Index, profile: Profile) -> None:
        self.index, self.profile = index, profile
        self.stored: dict[str, Record] = {}
        self.records: dict[str, Record] = {}
        self._keys: dict[bytes, set[str]] = defaultdict(set)
        self._streams: dict[str, set[str]] = defaultdict(set)
        self._asked: set[bytes] = set()
        self._surrounded: set[Slot] = set()
        self._loaded_after: dict[str, int] = {}
        self._works: dict[str, Work | None] = {}

    def put(self, record: Record) -> None:
        node = record.node
        if node.digest not in self.records:
            self._streams[node.stream].add(node.digest)
            for each in keys_of(node):
                self._keys[each].add(node.digest)
        self.records[node.digest] = record

    def _load(self, records: Iterable[Record]) -> None:
        for record in records:
            self.stored.setdefault(record.node.digest, record)
            if record.node.digest not in self.records:
                self.put(record)

    def find(self, keys: Iterable[bytes]) -> list[Record]:
        wanted = set(keys)
        if fresh := wanted - self._asked:
            self._asked |= fresh
            self._load(self.index.find(fresh))
        return [self.records[digest] for digest in {d for each in wanted for d in self._keys.get(each, ())}]

    def nodes(self, keys: Iterable[bytes]) -> list[Node]:
        return [record.node for record in self.find(keys)]

    def admitted(self, keys: Iterable[bytes]) -> list[Node]:
        return [record.node for record in self.find(keys) if record.admitted]

    def surround(self, nodes: Iterable[Node]) -> None:
        """Load their neighbours in their streams."""
        if fresh := {(node.stream, node.sequence) for node in nodes} - self._surrounded:
            self._surrounded |= fresh
            self._load(self.index.around(fresh))

    def works(self, ids: Collection[str]) -> dict[str, Work]:
        """The work items as stored, before this update."""
        if fresh := {id for id in ids if id not in self._works}:
            self._works |= dict.fromkeys(fresh)
            self._works |= {work.id: work for work in self.index.works(fresh)}
        return {id: work for id in ids if (work := self._works[id])}

    def roles(self, nodes: Iterable[Node]) -> Roles:
        """Enough of the grants and revocations to judge these objects, traced back to the profile."""
        granting = self.profile.extensions.granting_roles
        holders = {(node.creator, node.role) for node in nodes} if granting else set()
        seen, ids = set(holders), set[str]()
        while holders:
            found = self.nodes(key("holder", *holder) for holder in holders)
            ids.update(node.id for node in found)
            holders = {(node.creator, node.role) for node in found if node.role in granting} - seen
            seen |= holders
        return Roles(self.nodes(key("id", id) for id in ids), self.profile)

    def descendants(self, nodes: Iterable[Node]) -> dict[str, Node]:
        """These objects and all that come after them, by stream or by an ordering relation, by digest."""
        ordering = self.profile.extensions.ordering_relations
        found = frontier = {node.digest: node for node in nodes}
        walked: dict[str, int] = {}
        while frontier:
            starts: dict[str, int] = {}
            for node in frontier.values():
                if node.sequence < walked.get(node.stream, node.sequence + 1):
                    starts[node.stream] = walked[node.stream] = node.sequence
            later = self._later_in_streams(starts)
            ids = {node.id for node in frontier.values()}
            citing = self.admitted(key("cites", id) for id in ids)
            later += [node for node in citing if not ids.isdisjoint(node.targets(ordering))]
            frontier = {node.digest: node for node in later if node.digest not in found}
            found.update(frontier)
        return found

    def _later_in_streams(self, starts: dict[str, int]) -> list[Node]:
        if fresh := {name: start for name, start in starts.items() if start < self._loaded_after.get(name, start + 1)}:
            self._loaded_after |= fresh
            self._load(self.index.after(list(fresh.items())))
        loaded = (self.records[digest] for stream in starts for digest in self._streams[stream])
        return [each.node for each in loaded if each.admitted and each.node.sequence > starts[each.node.stream]]
