"""What stands in for a large `HashTrieMap` or `HashTrieSet` in a state that comes from a snapshot.

Each is a persistent overlay in memory, over a tree whose pages are read when they are needed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, NamedTuple

from rpds import HashTrieMap, HashTrieSet, List

from ledgerwork.core.snapshots.tree import ABSENT, Tree

_UNCHANGED = object()


class _Count(NamedTuple):
    """A map's size when it was last counted, its overlay at that time, and the keys that have changed since.

    Most maps are never counted, and have none.
    """

    size: int
    overlay: HashTrieMap[Any, Any]
    changed: List[Any]


class PagedMap(Mapping[Any, Any]):
    """The overlay has the live entries and those that have changed since the snapshot. A removed one is `ABSENT`."""

    __slots__ = ("_count", "overlay", "tree")

    def __init__(self, tree: Tree, overlay: HashTrieMap[Any, Any], count: _Count | None = None) -> None:
        self.tree, self.overlay, self._count = tree, overlay, count

    def get(self, key: Any, default: Any = None) -> Any:
        value = self.overlay.get(key, _UNCHANGED)
        if value is _UNCHANGED:
            value = self.tree.get(key)
        return default if value is ABSENT else value

    def __getitem__(self, key: Any) -> Any:
        value = self.overlay.get(key, _UNCHANGED)  # as in `get`, since a second call would slow every event
        if value is _UNCHANGED:
            value = self.tree.get(key)
        if value is ABSENT:
            raise KeyError(key)
        return value

    def __contains__(self, key: object) -> bool:
        return self.get(key, ABSENT) is not ABSENT

    def __len__(self) -> int:
        """It is counted on demand, so that an insert need not read whether its key is new."""
        size, before, changed = self._count or _Count(self.tree.top.size, HashTrieMap(), List(list(self.overlay)))
        if changed:
            keys, then = {*changed}, PagedMap(self.tree, before)
            self.tree.load(key for key in keys if key not in before)
            size += sum((key in self) - (key in then) for key in keys)
            self._count = _Count(size, self.overlay, List())
        return size

    def __bool__(self) -> bool:
        return self.tree.top.size > len(self.overlay) or len(self) > 0

    def __iter__(self) -> Iterator[Any]:
        return (key for key, _ in self.items())

    def items(self) -> Iterator[tuple[Any, Any]]:  # type: ignore[override]
        yield from (entry for entry in self.overlay.items() if entry[1] is not ABSENT)
        yield from (entry for entry in self.tree.items() if entry[0] not in self.overlay)

    def values(self) -> Iterator[Any]:  # type: ignore[override]
        return (value for _, value in self.items())

    def __eq__(self, other: object) -> bool:
        """The audit relies on this, so it tries each way of reading: iterating, counting and looking up."""
        if not isinstance(other, Mapping | HashTrieMap):
            return NotImplemented
        mine = dict(self.items())
        return mine == dict(other.items()) and len(self) == len(mine) and all(key in self for key in mine)

    def insert(self, key: Any, value: Any) -> PagedMap:
        if count := self._count:
            count = _Count(count.size, count.overlay, count.changed.push_front(key))
        return PagedMap(self.tree, self.overlay.insert(key, value), count)

    def update(self, *others: Any) -> PagedMap:
        result = self
        for key, value in (entry for other in others for entry in dict(other).items()):
            result = result.insert(key, value)
        return result

    def discard(self, key: Any) -> PagedMap:
        return self.insert(key, ABSENT)

    def remove(self, key: Any) -> PagedMap:
        if key not in self:
            raise KeyError(key)
        return self.discard(key)


class PagedSet(Set[Any]):
    __slots__ = ("members",)

    def __init__(self, members: PagedMap) -> None:
        self.members = members

    @classmethod
    def _from_iterable(cls, members: Iterable[Any]) -> HashTrieSet[Any]:
        return HashTrieSet(members)

    def __contains__(self, member: object) -> bool:
        return member in self.members

    def __len__(self) -> int:
        return len(self.members)

    def __bool__(self) -> bool:
        return bool(self.members)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.members)

    def __eq__(self, other: object) -> bool:
        return self.members == dict.fromkeys(other) if isinstance(other, Set | HashTrieSet) else NotImplemented

    def insert(self, member: Any) -> PagedSet:
        return PagedSet(self.members.insert(member, None))

    def update(self, *others: Iterable[Any]) -> PagedSet:
        return PagedSet(self.members.update(*map(dict.fromkeys, others)))

    def discard(self, member: Any) -> PagedSet:
        return PagedSet(self.members.discard(member))

    def remove(self, member: Any) -> PagedSet:
        return PagedSet(self.members.remove(member))

    union, intersection, difference = update, Set.__and__, Set.__sub__
