"""The file that ties a bundle to the checkpoints: every one of them, and as much of their tree as concerns the bundle.

The leaves of the bundle's streams are open. Any other leaf that must be shown is sealed, and the rest are left inside
subtrees. So the file's size follows the bundle and the number of checkpoints, and not the size of the log.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ledgerwork.core.bundles import Manifest
from ledgerwork.core.checkpoints import proof
from ledgerwork.core.checkpoints.leaves import Leaf, SortKey
from ledgerwork.core.checkpoints.proof import BadProof, Entry
from ledgerwork.core.checkpoints.scope import FILE, FIRST_KEY, Scope
from ledgerwork.projections.verify.scan import batched
from ledgerwork.store.bundles.writer import Writer
from ledgerwork.store.checkpoints import tree
from ledgerwork.store.connections.session import Session

_STREAMS_A_QUERY = 2000


def add_proof(session: Session, writer: Writer, manifest: Manifest, streams: Sequence[str]) -> None:
    """If the stored tree is damaged, the file ends there, and `verify --against` reports that."""

    def lines() -> Iterator[bytes]:
        with suppress(BadProof):
            if last := tree.last(session):
                yield from map(proof.encode, _Pruner(session, last, manifest, streams).entries())

    writer.add_file(FILE, lines())


class _Pruner:
    def __init__(self, session: Session, last: tree.Last, manifest: Manifest, streams: Sequence[str]) -> None:
        self._session, self._secret, self._last = session, last.secret, last.checkpoint
        self._streams, self._scope = set(streams), Scope(manifest.selection, self._next_carried)
        batches = batched(streams, _STREAMS_A_QUERY)
        self._keys = sorted({key for batch in batches for key in tree.keys_of(session, batch)})
        self._page_start, self._page = 0, list[Leaf]()

    def entries(self) -> Iterator[Entry]:
        start = number = 0
        while checkpoints := tree.checkpoints(self._session, number, self._last.number):
            for checkpoint in checkpoints:
                yield from self._between(start, checkpoint.size)
                yield checkpoint
                start = checkpoint.size
            number += len(checkpoints)

    def _between(self, position: int, end: int) -> Iterator[Entry]:
        """One checkpoint's leaves. Each range that must be shown comes with the leaf before it and the one after."""
        key = FIRST_KEY
        while position < end and (wanted := self._scope.next_key(key)):
            if wanted > key and self._leaf(position).key < wanted:
                before = self._last_before(wanted, position, end)
                yield from tree.subtrees_of(self._session, self._secret, position, before)
                position = before
            leaf = self._leaf(position)
            yield leaf if leaf.stream in self._streams or self._scope.demands(leaf) else leaf.sealed()
            key, position = leaf.key, position + 1
        yield from tree.subtrees_of(self._session, self._secret, position, end)

    def _last_before(self, wanted: SortKey, position: int, end: int) -> int:
        """The last leaf with a lesser key, as the one at `position` has. It is often near, so the strides grow."""
        stride = 1
        while position + stride < end and self._leaf(position + stride).key < wanted:
            position, stride = position + stride, stride * 4
        high = min(end, position + stride)
        return bisect_left(range(high), wanted, position + 1, high, key=lambda place: self._leaf(place).key) - 1

    def _leaf(self, position: int) -> Leaf:
        """It reads ahead for as long as the leaves are asked for in order."""
        if not 0 <= (offset := position - self._page_start) < len(self._page):
            count = 2 * len(self._page) if offset == len(self._page) else 0
            end = max(position + 1, min(position + max(count, 8), self._last.size))
            self._page_start, self._page = position, tree.leaves(self._session, self._secret, position, end)
        return self._page[position - self._page_start]

    def _next_carried(self, key: SortKey) -> SortKey | None:
        place = bisect_left(self._keys, key)
        return self._keys[place] if place < len(self._keys) else None
