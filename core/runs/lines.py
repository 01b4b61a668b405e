"""A persistent waiting line, which any member may leave at constant cost."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct
from rpds import HashTrieMap

from ledgerwork.core.events.runs import StepId


class Line(Struct, frozen=True):
    members: HashTrieMap[int, StepId] = HashTrieMap()
    first: int = 0
    end: int = 0  # the place that the next to join gets

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[StepId]:
        return (self.members[place] for place in range(self.first, self.end) if place in self.members)

    def add(self, member: StepId) -> Line:
        return Line(self.members.insert(self.end, member), self.first, self.end + 1)

    def remove(self, place: int) -> Line:
        members, first = self.members.remove(place), self.first
        while first < self.end and first not in members:
            first += 1
        return Line(members, first, self.end)
