"""The pages of snapshots: where they are read from, and the cache that keeps them."""

import threading
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from hashlib import sha256
from importlib import metadata
from typing import Any

from ledgerwork.core.errors import LedgerworkError
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.snapshots import codec
from ledgerwork.core.snapshots.layout import layout
from ledgerwork.core.snapshots.tree import Page
from ledgerwork.store import snapshots
from ledgerwork.store.connections.session import Contended, Session

# Runs a query on a connection of the pool.
Read = Callable[[Callable[[Session], Any]], Any]

_LARGEST_LEAF_BYTES = 64 * 1024  # unless it has only one entry
BYTES_AN_OBJECT = 200  # roughly what each takes in memory, besides its payloads
_DIGEST_BYTES = 16

# It is read on import, since an upgrade may replace the files under a running process.
_RELEASE = "unknown"
with suppress(metadata.PackageNotFoundError):
    _RELEASE = metadata.version("ledgerwork")


@cache
def current_format() -> str:
    """Snapshots in any other format were made by other code, and are never read."""
    return sha256(f"{_RELEASE} {codec.REVISION} {layout().description}".encode()).hexdigest()[:12]


def digest_of(body: bytes) -> bytes:
    return sha256(body).digest()[:_DIGEST_BYTES]


class SnapshotLost(Contended):
    """A page that a state needs is gone, damaged or out of reach. A new transaction gets a state that works."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        FAILED_READS.get([]).append(self)


# A page may be read within a call of `ctx`, where users' code could catch the error. So a worker also looks here.
FAILED_READS: ContextVar[list[SnapshotLost]] = ContextVar("failed_reads")


class PageCache:
    """Two generations. A page that is used moves to the young one, and the old one is dropped when that is full."""

    def __init__(self, budget_bytes: int) -> None:
        self._budget, self._used = budget_bytes // 2, 0
        self._young: dict[object, tuple[Any, int]] = {}
        self._old: dict[object, tuple[Any, int]] = {}

    def get(self, key: object) -> Any:
        if entry := self._young.get(key):
            return entry[0]
        if entry := self._old.pop(key, None):
            self.put(key, *entry)
        return entry and entry[0]

    def put(self, key: object, page: object, weight: int) -> None:
        if self._used > self._budget:
            self.age()
        self._young[key] = page, weight
        self._used += weight

    def age(self) -> None:
        self._old, self._young, self._used = self._young, {}, 0


class Source(threading.local):
    """Where pages are read. A thread that holds a session reads on that one, so it never needs a second connection."""

    session: Session | None = None

    def __init__(self, read: Read | None, lost: set[int]) -> None:
        self._read = read
        self.lost = lost  # the series that have been found wanting, which all threads share

    @contextmanager
    def using(self, session: Session) -> Iterator[None]:
        before, self.session = self.session, session
        try:
            yield
        finally:
            self.session = before

    def read(self, query: Callable[[Session], Any]) -> Any:
        if self.session:
            return query(self.session)
        assert self._read
        try:
            return self._read(query)
        except LedgerworkError as error:
            raise SnapshotLost(f"A part of a run's snapshot could not be read. {error}") from None


class RunPages:
    """The pages of one series of a run's snapshots. What is written gathers in `written`, for the caller to store."""

    def __init__(self, run_id: str, series: int, graph: Graph, source: Source, cache: PageCache) -> None:
        self._run_id, self.series, self._source = run_id, series, source
        # A cached step may refer back to us, and the garbage collector does not see through steps.
        self._cache: PageCache = weakref.proxy(cache)
        self.codec = codec.Codec(graph)
        self.written: dict[bytes, bytes] = {}

    def is_cached(self, digest: bytes) -> bool:
        return self._cache.get((self.series, digest)) is not None

    def read(self, digests: Sequence[bytes]) -> list[Page]:
        found = [self._cache.get((self.series, digest)) for digest in digests]
        if len(found) == 1 and type(found[0]) in (dict, tuple):
            return found
        missing = [digest for digest, page in zip(digests, found, strict=True) if page is None]
        query = missing and partial(snapshots.pages, run_id=self._run_id, format_=current_format(), digests=missing)
        bodies = self._source.read(query) if query else {}
        for index, page in enumerate(found):
            if page is None or type(page) is bytes:
                found[index] = self._decode(digests[index], page or bodies.get(digests[index], b""))
        return found

    def _decode(self, digest: bytes, body: bytes) -> Page:
        if digest_of(body) != digest:
            self._source.lost.add(self.series)
            raise SnapshotLost(f"A part of the snapshot of run {self._run_id!r} is gone, so its log is replayed.")
        page, objects = self.codec.decode(encoded := zlib.decompress(body), self)
        self._cache.put((self.series, digest), page, 2 * len(encoded) + BYTES_AN_OBJECT * objects)
        return page

    def write(self, page: Page, *, may_refuse: bool = False) -> bytes | None:
        encoded = self.codec.encode(page, self)
        if may_refuse and len(encoded) > _LARGEST_LEAF_BYTES:
            return None
        body = zlib.compress(encoded, 1)
        self.written[digest := digest_of(body)] = body
        self._cache.put((self.series, digest), body, len(body) + BYTES_AN_OBJECT)
        return digest
