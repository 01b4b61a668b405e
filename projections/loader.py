"""Loading streams from the log, reading only what is new since they were last seen."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import Any

from ledgerwork.core.events import streams
from ledgerwork.core.events.chain import Record
from ledgerwork.core.events.erasure import Erased
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.replay import NOTHING, Replayed, missing_graph, replay
from ledgerwork.store import log
from ledgerwork.store.connections.session import Rows, Session

_BYTES_AN_EVENT = 600  # roughly what an event adds to a state, besides its payload
# Most states that go unused are of runs that another process has finished. One is kept for this long, and then for as
# much longer as it would be costly to load again: a second for every ten events, or their weight in payloads.
_SHORTEST_STAY_SECONDS = 30
_BYTES_A_SECOND = 10 * _BYTES_AN_EVENT


class Cache:
    """Verified states by stream, evicted least recently used first. Users check an entry against the log."""

    def __init__(self, budget_bytes: int) -> None:
        self._budget = budget_bytes
        self._used = 0
        self._entries: OrderedDict[str, Replayed] = OrderedDict()
        self._used_at: dict[str, float] = {}
        self._swept_at = time.monotonic()
        self._lock = threading.Lock()
        self.last_commit: Record | None = None  # an event of this process's last commit
        self.trusted: str | None = None  # the server's fingerprint when the log was last found to be complete

    def get(self, stream: str) -> Replayed:
        return self._entries.get(stream, NOTHING)

    def put(self, stream: str, replayed: Replayed) -> None:
        with self._lock:
            self._remove(stream)
            if not replayed.head.seq:
                return
            self._entries[stream], self._used_at[stream] = replayed, (now := time.monotonic())
            self._used += _weight(replayed)
            while self._used > self._budget and len(self._entries) > 1:
                self._remove(next(iter(self._entries)))
            if now > self._swept_at + _SHORTEST_STAY_SECONDS:
                self._sweep(now)

    def drop(self, stream: str) -> None:
        self.put(stream, NOTHING)

    def _remove(self, stream: str) -> None:
        if self._used_at.pop(stream, None) is not None:
            self._used -= _weight(self._entries.pop(stream))

    def _sweep(self, now: float) -> None:
        self._swept_at = now
        for stream, replayed in list(self._entries.items()):
            if now - self._used_at[stream] > _SHORTEST_STAY_SECONDS + _weight(replayed) / _BYTES_A_SECOND:
                self._remove(stream)


def _weight(replayed: Replayed) -> int:
    return replayed.payload_bytes + replayed.head.seq * _BYTES_AN_EVENT


class Loader:
    def __init__(self, session: Session, cache: Cache) -> None:
        self.session, self.cache = session, cache
        self._graphs: dict[str, Graph] = {}

    def load(self, names: Collection[str]) -> dict[str, Replayed]:
        """The streams as the log has them now. A cached state is used only if its last event is still there."""
        return self.fetch(names)()

    def fetch(self, names: Collection[str]) -> Callable[[], dict[str, Replayed]]:
        """Read the streams now. The returned function replays them, and gives what `load` would have."""
        return self._begin_load(names, self.session.execute)

    def load_later(self, names: Collection[str]) -> Callable[[], dict[str, Replayed]]:
        """Read them with the session's next statement. After that, the function gives what `load` would have."""
        return self._begin_load(names, self.session.defer)

    def _begin_load(self, names: Collection[str], send: Callable[..., Rows]) -> Callable[[], dict[str, Replayed]]:
        known = {name: self.cache.get(name) for name in names}
        rows = log.select(send, {name: start.head.seq for name, start in known.items()})
        return lambda: self._catch_up(known, log.by_stream(rows))

    def _catch_up(self, known: dict[str, Replayed], found: dict[str, list[Record]]) -> dict[str, Replayed]:
        loaded = {}
        for name, start in known.items():
            records = found.get(name, [])
            # A state that was cached before an erasure still has the values, so it is not built upon.
            erased = any(new.type == Erased.type for new in records[1:])
            if start.head.seq and records and records[0].head == start.head and not erased:
                loaded[name] = replay(name, records[1:], self.graph, start)
            else:
                records = log.read(self.session, {name: 0}).get(name, []) if start.head.seq else records
                loaded[name] = replay(name, records, self.graph)
            if not name.startswith(streams.RUN):  # a run is cached by the transaction that commits or foresees it
                self.cache.put(name, NOTHING if loaded[name].error else loaded[name])
        return loaded

    def state(self, stream: str) -> Any:
        """A stream's state, or None if it has no events. Raises if it cannot be believed to its end."""
        return believed(self.load([stream])[stream])

    def graph(self, digest: str) -> Graph:
        """A graph is named by its content, so a cached one needs no check."""
        if digest in self._graphs:
            return self._graphs[digest]
        stream = streams.GRAPH + digest
        cached = self.cache.get(stream)
        if cached.state:
            self.cache.put(stream, cached)
        graph: Graph | None = cached.state or self.state(stream)
        if graph is None:
            raise missing_graph(digest)
        self._graphs[digest] = graph
        return graph


def believed(replayed: Replayed) -> Any:
    if replayed.error:
        raise replayed.error
    return replayed.state
