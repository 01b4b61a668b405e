"""A persistent map that is a plain dict while it is small, which for most runs is always."""

from typing import TypeVar, cast

from rpds import HashTrieMap

K = TypeVar("K")
V = TypeVar("V")

# Up to here, copying a dict costs less than an insert into a trie, and every look-up a fifth.
_SMALL = 24


class _Small(dict[K, V]):
    __slots__ = ()

    def insert(self, key: K, value: V) -> "_Small[K, V] | HashTrieMap[K, V]":
        copy = _Small(self)
        copy[key] = value
        return copy if len(copy) <= _SMALL else HashTrieMap(copy)


def growing() -> "HashTrieMap[K, V]":
    """An empty map that is only ever read, or inserted into."""
    return cast("HashTrieMap[K, V]", _Small())
