"""A `WorkIndex` in memory, for reading without a database and for tests."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from ledgerwork.core.governance.findings import Finding
from ledgerwork.core.governance.index import Changes, Slot, keys_of
from ledgerwork.core.governance.records import Record, Work
from ledgerwork.core.governance.result import Reading


class MemoryIndex:
    def __init__(self, reading: Reading | None = None) -> None:
        self.clear()
        if reading:
            self.apply(reading.as_changes())

    def clear(self) -> None:
        self.records: dict[str, Record] = {}
        self.work: dict[str, Work] = {}
        self.refusals: set[Finding] = set()
        self._keys: dict[bytes, set[str]] = defaultdict(set)
        self._slots: dict[Slot, set[str]] = defaultdict(set)
        self._sequences: dict[str, list[int]] = defaultdict(list)
        self._open: dict[str | None, set[str]] = defaultdict(set)
        self._tangled: set[str] = set()
        self._last_sequences: dict[str, int] = {}

    def apply(self, changes: Changes) -> None:
        self.refusals |= changes.refusals
        for record in changes.records:
            self._store(record)
        for before, work in changes.works:
            self.work[work.id] = work
            if before:
                self._open[before.parent_id].discard(work.id)
                self._tangled.discard(work.id)
            if work.open:
                self._open[work.parent_id].add(work.id)
            if work.tangled:
                self._tangled.add(work.id)

    def _store(self, record: Record) -> None:
        node = record.node
        self.records[node.digest] = record
        self._last_sequences[node.stream] = max(node.sequence, self._last_sequences.get(node.stream, 0))
        for key in keys_of(node):
            self._keys[key].add(node.digest)
        holders, sequences = self._slots[node.stream, node.sequence], self._sequences[node.stream]
        if record.admitted:
            if not holders:
                insort(sequences, node.sequence)
            holders.add(node.digest)
        elif node.digest in holders:
            holders.remove(node.digest)
            if not holders:
                sequences.remove(node.sequence)

    def _at(self, stream: str, sequences: Iterable[int]) -> Iterator[Record]:
        return (self.records[digest] for sequence in sequences for digest in self._slots[stream, sequence])

    def find(self, keys: Collection[bytes]) -> Iterable[Record]:
        return [self.records[digest] for key in keys for digest in self._keys.get(key, ())]

    def around(self, slots: Collection[Slot]) -> Iterable[Record]:
        for stream, sequence in slots:
            used = self._sequences[stream]
            start, end = bisect_left(used, sequence), bisect_right(used, sequence)
            yield from self._at(stream, used[max(start - 1, 0) : end + 1])

    def after(self, slots: Collection[Slot]) -> Iterable[Record]:
        for stream, sequence in slots:
            used = self._sequences[stream]
            yield from self._at(stream, used[bisect_right(used, sequence) :])

    def works(self, ids: Collection[str]) -> Iterable[Work]:
        return [self.work[id] for id in ids if id in self.work]

    def open_children(self, parent_ids: Collection[str]) -> Iterable[Work]:
        return [self.work[id] for parent_id in parent_ids for id in self._open.get(parent_id, ())]

    def any_tangled(self) -> bool:
        return bool(self._tangled)

    def all_works(self) -> dict[str, Work]:
        return dict(self.work)

    def unfinished(self) -> list[Work]:
        return [work for work in self.work.values() if not work.finished]

    def last_sequence(self, stream: str) -> int:
        return self._last_sequences.get(stream, 0)
