"""The persistent containers of a run's state: a FIFO, and a map that is a plain dict while it is small.

In a state that comes from a snapshot, a large map reads its entries when they are needed. Iterating over it reads the
run's whole history, which `resident` and `load` help to avoid.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar, cast

from msgspec import Struct
from rpds import HashTrieMap, List

from ledgerwork.core.events.runs import StepId
from ledgerwork.core.snapshots.maps import PagedMap
from ledgerwork.core.snapshots.tree import ABSENT

K = TypeVar("K")
V = TypeVar("V")

# Up to this size, copying a dict costs less than an insert into a trie, and a look-up costs a fifth as much.
_SMALL = 24
# A FIFO with this many places for each member is sorted rather than walked. Its first member has been passed over.
_SPARSE = 8


class Fifo(Struct, frozen=True):
    """Any member may leave at constant cost."""

    members: HashTrieMap[int, StepId] = HashTrieMap()
    first: int = 0
    end: int = 0  # the next member's place

    def __len__(self) -> int:
        return len(self.members)

    def __bool__(self) -> bool:
        return self.first < self.end

    def __iter__(self) -> Iterator[StepId]:
        places: Iterable[int] = range(self.first, self.end)
        if self.end - self.first > _SMALL and self.end - self.first > _SPARSE * len(self.members):
            places = sorted(self.members)
        return (member for member in map(self.members.get, places) if member)

    def add(self, member: StepId) -> Fifo:
        return Fifo(self.members.insert(self.end, member), self.first, self.end + 1)

    def remove(self, place: int) -> Fifo:
        members, first = self.members.remove(place), self.first
        while first < self.end and first not in members:
            first += 1
        return Fifo(members, first, self.end)


class SmallMap(dict[K, V]):
    __slots__ = ()

    def insert(self, key: K, value: V) -> SmallMap[K, V] | HashTrieMap[K, V]:
        copy = SmallMap(self)
        copy[key] = value
        return copy if len(copy) <= _SMALL else HashTrieMap(copy)


def growing() -> HashTrieMap[K, V]:
    """An empty map that is only ever read, or inserted into."""
    return cast("HashTrieMap[K, V]", SmallMap())


def push(key: K, keys: tuple[K, ...]) -> tuple[K, ...]:
    """Put a key in front. Many keys become a linked list, so the result may only be counted and iterated over."""
    if len(keys) < _SMALL:
        return (key,) + keys  # noqa: RUF005  (unpacking would go through a list)
    linked: List[K] = keys if isinstance(keys, List) else List(keys)
    return cast("tuple[K, ...]", linked.push_front(key))


def resident(entries: HashTrieMap[K, V]) -> Iterable[V]:
    """The values that need no read. They include all that are live, as `is_live` in core/snapshots/codec.py defines it.

    Which others they include depends on how the state was loaded, so a decision must not depend on those.
    """
    if isinstance(entries, PagedMap):
        return (value for value in entries.overlay.values() if value is not ABSENT)
    return entries.values()


def if_resident(entries: HashTrieMap[K, V], key: K) -> V | None:
    """The value, if it needs no read. So None may also mean that it is not live."""
    value: V | None = getattr(entries, "overlay", entries).get(key)
    return None if value is ABSENT else value


def load(entries: HashTrieMap[K, V], keys: Iterable[K]) -> None:
    """Read these entries in a few statements, so that looking them up one by one needs none. Keys may be absent."""
    if type(paged := cast("object", entries)) is PagedMap:  # `isinstance` is slow for a Mapping
        paged.tree.load(key for key in keys if key not in paged.overlay)
