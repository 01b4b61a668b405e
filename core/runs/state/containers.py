"""Two persistent containers of a run's state: a FIFO, and a map that is a plain dict while it is small."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar, cast

from msgspec import Struct
from rpds import HashTrieMap

from ledgerwork.core.events.runs import StepId

K = TypeVar("K")
V = TypeVar("V")

# Up to this size, copying a dict costs less than an insert into a trie, and a look-up costs a fifth as much.
_SMALL = 24


class Fifo(Struct, frozen=True):
    """Any member may leave at constant cost."""

    members: HashTrieMap[int, StepId] = HashTrieMap()
    first: int = 0
    end: int = 0  # the next member's place

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[StepId]:
        return (self.members[place] for place in range(self.first, self.end) if place in self.members)

    def add(self, member: StepId) -> Fifo:
        return Fifo(self.members.insert(self.end, member), self.first, self.end + 1)

    def remove(self, place: int) -> Fifo:
        members, first = self.members.remove(place), self.first
        while first < self.end and first not in members:
            first += 1
        return Fifo(members, first, self.end)


class _Small(dict[K, V]):
    __slots__ = ()

    def insert(self, key: K, value: V) -> _Small[K, V] | HashTrieMap[K, V]:
        copy = _Small(self)
        copy[key] = value
        return copy if len(copy) <= _SMALL else HashTrieMap(copy)


def growing() -> HashTrieMap[K, V]:
    """An empty map that is only ever read, or inserted into."""
    return cast("HashTrieMap[K, V]", _Small())
