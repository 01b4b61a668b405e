"""A B+tree whose pages never change, and are named by their digests.

An update writes new pages along the paths that it touches, so every earlier version of the tree stays readable. A page
that is missing or damaged raises an error when it is needed, and so can never be mistaken for an absent key.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec

T = TypeVar("T")
# A leaf maps keys to values. A branch is a pair of tuples: the first place in each child, and the child's digest.
Page = Any
Child = tuple[bytes, bytes]
_Entry = tuple[bytes, bytes, Any, Any]  # a family, a place, a key and a value

ABSENT: Any = object()
# Entries in a page. Wider pages would save reads, but a key that is a digest has its whole page written again.
WIDTH = 32
_PAGES_A_READ = 64
_MOST_FAMILIES = 256
_MOST_NUMBERS = 6  # a key with more is probably a digest
_PADDING = repeat(10)  # numbers of up to this many digits are in numerical order
_DIGITS = re.compile(rb"(\d+)")


class Pages(Protocol):
    def read(self, digests: Sequence[bytes]) -> list[Page]: ...

    def is_cached(self, digest: bytes) -> bool: ...

    def write(self, page: Page, *, may_refuse: bool = False) -> bytes | None:
        """The page's digest. With `may_refuse`, None if the page is too large."""


def _place(key: object) -> tuple[bytes, bytes]:
    """A key's family, which is its text without the numbers, and its place in the order: by family, then by number."""
    if type(key) is int:
        return b"0", b"0\0%10d" % key
    text = msgspec.json.encode(key)
    parts = _DIGITS.split(text)
    if len(parts) > 2 * _MOST_NUMBERS + 1:
        return b"", b"\0" + text
    family = b"0".join(parts[::2])
    return family, b"\0".join([family, *map(bytes.rjust, parts[1::2], _PADDING)])


class Top(NamedTuple):
    """What a tree's owner stores of it."""

    digest: bytes = b""
    height: int = 0  # 0 if the tree is empty, and 1 if it is one leaf
    size: int = 0
    last: dict[bytes, bytes] = {}  # noqa: RUF012 (never changed) The last place in each family


_EMPTY = Top()


class Tree:
    __slots__ = ("_leaf", "pages", "top")

    def __init__(self, pages: Pages, top: Top = _EMPTY) -> None:
        self.pages, self.top = pages, top
        self._leaf: Page = {}  # the last that was looked in, which often has the next key too

    def get(self, key: object) -> Any:
        """The key's value, or `ABSENT`."""
        if (value := self._leaf.get(key, ABSENT)) is not ABSENT:
            return value
        pages, (family, place) = self.pages, _place(key)
        if not self._may_hold(family, place):
            return ABSENT
        (page,) = pages.read([self.top.digest])
        for _ in range(self.top.height - 1):
            digests, index = page[1], _child(page, place)
            # A caller that has been to the previous child is probably going through the keys in order.
            ahead = index and not pages.is_cached(digests[index]) and pages.is_cached(digests[index - 1])
            page = pages.read(digests[index : None if ahead else index + 1])[0]
        self._leaf = page
        return page.get(key, ABSENT)

    def _may_hold(self, family: bytes, place: bytes) -> bool:
        """Steps, rounds and attempts are numbered upwards, so most new keys are known to be new without a read."""
        last = self.top.last
        return place <= last[family] if family in last else len(last) >= _MOST_FAMILIES

    def load(self, keys: Iterable[object]) -> None:
        """Bring the pages of these keys into the cache, a level at a time."""
        self._load(sorted(place for family, place in map(_place, keys) if self._may_hold(family, place)))

    def _load(self, places: list[bytes]) -> None:
        """The places are in order."""
        wanted = [(self.top.digest, places)] if places else []
        for height in range(self.top.height, 0, -1):
            level = zip(self._read([digest for digest, _ in wanted]), wanted, strict=True)
            wanted = [
                (page[1][index], within[part])
                for page, (_, within) in level
                if height > 1
                for index, part in _by_child(page, within)
            ]

    def _read(self, digests: Sequence[bytes]) -> Iterator[Page]:
        for first in range(0, len(digests), _PAGES_A_READ):
            yield from self.pages.read(digests[first : first + _PAGES_A_READ])

    def items(self) -> Iterator[tuple[Any, Any]]:
        digests = [self.top.digest] if self.top.height else []
        for _ in range(self.top.height - 1):
            digests = [digest for branch in self._read(digests) for digest in branch[1]]
        for leaf in self._read(digests):
            yield from leaf.items()

    def updated(self, changes: Mapping[Any, Any], out: Pages) -> Top:
        """Write the tree with these entries set, or removed if their value is `ABSENT`."""
        entries = [(*_place(key), key, value) for key, value in changes.items()]
        entries = [entry for entry in entries if entry[3] is not ABSENT or self._may_hold(*entry[:2])]
        if not entries:
            return self.top
        entries.sort(key=itemgetter(1))
        self._load([*map(itemgetter(1), entries)])
        level, growth = self._rewrite(self.top.digest, self.top.height, entries, out)
        height, last = max(self.top.height, 1), dict(self.top.last)
        while len(level) > 1:
            level, height = _write_branches(level, out), height + 1
        for family, place in dict(map(itemgetter(0, 1), entries)).items():
            if family in last or len(last) < _MOST_FAMILIES:
                last[family] = max(place, last.get(family, place))
        return Top(level[0][1], height, self.top.size + growth, last) if level else _EMPTY

    def _rewrite(self, digest: bytes, height: int, entries: list[_Entry], out: Pages) -> tuple[list[Child], int]:
        """The pages that replace this one, and how many more entries they hold. The entries are in order."""
        page = self.pages.read([digest])[0] if height else {}
        if height <= 1:
            changed = {*map(itemgetter(2), entries)} if page else ()
            leaf = [(_place(key)[1], key, value) for key, value in page.items() if key not in changed]
            leaf += [entry[1:] for entry in entries if entry[3] is not ABSENT]
            leaf.sort(key=itemgetter(0))
            return [child for part in _split(leaf) for child in _write_leaf(part, out)], len(leaf) - len(page)
        children, growth = [[child] for child in zip(*page, strict=True)], 0
        for index, part in _by_child(page, [*map(itemgetter(1), entries)]):
            children[index], more = self._rewrite(page[1][index], height - 1, entries[part], out)
            growth += more
        return _write_branches([child for some in children for child in some], out), growth


def _child(branch: Page, place: bytes) -> int:
    return max(bisect_right(branch[0], place) - 1, 0)


def _by_child(branch: Page, places: list[bytes]) -> Iterator[tuple[int, slice]]:
    """Divide places, which are in order, among the children that they belong to."""
    start, firsts = 0, branch[0]
    while start < len(places):
        index = _child(branch, places[start])
        stop = bisect_left(places, firsts[index + 1], start) if index + 1 < len(firsts) else len(places)
        yield index, slice(start, stop)
        start = stop


def _split(entries: list[T], least: int = 1) -> Iterator[list[T]]:
    count = max(-(-len(entries) // WIDTH), least) if entries else 0
    return (entries[index * len(entries) // count : (index + 1) * len(entries) // count] for index in range(count))


def _write_leaf(entries: list[tuple[bytes, Any, Any]], out: Pages) -> list[Child]:
    if digest := out.write({key: value for _, key, value in entries}, may_refuse=len(entries) > 1):
        return [(entries[0][0], digest)]
    return [child for half in _split(entries, 2) for child in _write_leaf(half, out)]


def _write_branches(children: list[Child], out: Pages) -> list[Child]:
    return [(part[0][0], out.write(tuple(zip(*part, strict=True))) or b"") for part in _split(children)]
