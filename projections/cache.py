"""What a process remembers between transactions: the states of streams, and the pages of snapshots."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterable

from msgspec import Struct

from ledgerwork.core.events.chain import Head, Record
from ledgerwork.core.replay import NOTHING, Replayed
from ledgerwork.projections.pages import BYTES_AN_OBJECT, PageCache, Read, Source

_BYTES_AN_EVENT = 600  # roughly what an event adds to a state, besides its payload
# Most states that go unused are of runs that another process has finished. One is kept for this long, and then for as
# much longer as it would be costly to load again: a second for every ten events, or their weight in payloads.
_SHORTEST_STAY_SECONDS = 30
_BYTES_A_SECOND = 10 * _BYTES_AN_EVENT
_PAGES_STAY_SECONDS = 600  # an unused page is kept for between once and twice this long


class _Entry(Struct, frozen=True, gc=False):
    replayed: Replayed
    weight: int
    used_at: float


_ABSENT = _Entry(NOTHING, 0, 0.0)


class Cache:
    """Verified states by stream, evicted least recently used first. Users check an entry against the log.

    Pages have a budget of their own, of half the size. `read` fetches them for a thread that holds no session.
    """

    def __init__(self, budget_bytes: int, read: Read | None = None) -> None:
        self._budget = budget_bytes
        self._used = 0
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._swept_at = self._aged_at = time.monotonic()
        self._lock = threading.Lock()
        self.last_commit: Record | None = None  # an event of this process's last commit
        self.trusted: str | None = None  # the server's fingerprint when the log was last found to be complete
        self.pages, self.source = PageCache(budget_bytes // 2), Source(read, set())
        self.retried: set[Head] = set()  # where replay has failed, and has been tried again without a snapshot
        self.resting_until = 0.0  # a worker begins no long replay before this instant

    def get(self, stream: str) -> Replayed:
        found = self._entries.get(stream, _ABSENT).replayed
        return NOTHING if found.snapshot and found.snapshot.series in self.source.lost else found

    def put(self, stream: str, replayed: Replayed) -> None:
        self.put_all([(stream, replayed)])

    def put_all(self, streams: Iterable[tuple[str, Replayed]]) -> None:
        with self._lock:
            entries, now = self._entries, time.monotonic()
            for stream, replayed in streams:
                self._used -= entries.pop(stream, _ABSENT).weight
                if replayed.head.seq:
                    entries[stream] = entry = _Entry(replayed, _weight(replayed), now)
                    self._used += entry.weight
            while self._used > self._budget and len(entries) > 1:
                self._remove(next(iter(self._entries)))
            if now > self._swept_at + _SHORTEST_STAY_SECONDS:
                self._sweep(now)

    def drop(self, stream: str) -> None:
        self.put(stream, NOTHING)

    def _remove(self, stream: str) -> None:
        self._used -= self._entries.pop(stream).weight

    def _sweep(self, now: float) -> None:
        self._swept_at = now
        if now > self._aged_at + _PAGES_STAY_SECONDS:
            self._aged_at = now
            self.pages.age()
        for stream, entry in list(self._entries.items()):
            if now - entry.used_at > _SHORTEST_STAY_SECONDS + entry.weight / _BYTES_A_SECOND:
                self._remove(stream)


def _weight(replayed: Replayed) -> int:
    weight = replayed.payload_bytes + replayed.head.seq * _BYTES_AN_EVENT
    if saved := replayed.snapshot:
        weight += saved.size + saved.objects * BYTES_AN_OBJECT - saved.payload_bytes - saved.seq * _BYTES_AN_EVENT
    return weight
