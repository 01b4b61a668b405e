"""Turning a run's state, or a page of it, into bytes and back.

A scalar is stored as it is. Any other value is a list that begins with a tag, which is the number of its class or
one of the negative numbers below. A struct leaves out the fields that have their defaults. A value that occurs twice
in one root or page is stored once, and the graph and its policies are only referred to.

The members of a container form a column. If they are of one class, they are split into a column for each field, so
that the interpreter's work is for each column, and built-in functions go through the members.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from itertools import count, repeat
from operator import is_
from typing import Any

import msgspec
from msgspec.structs import astuple
from rpds import HashTrieMap, HashTrieSet, List

from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import StepNode
from ledgerwork.core.graphs.policy import CONTROL, Policy
from ledgerwork.core.runs.state import COUNTED, Scope, Step
from ledgerwork.core.runs.state.containers import SmallMap
from ledgerwork.core.runs.state.step import Attempt
from ledgerwork.core.snapshots.layout import layout
from ledgerwork.core.snapshots.maps import PagedMap, PagedSet
from ledgerwork.core.snapshots.tree import Pages, Top, Tree

# Raise this with any change to how this package stores things.
REVISION = 2
# A map with more entries than this gets a tree. The members of a set cost far less, so it may have more.
MOST_INLINE = 128
_MEMBERS_AN_ENTRY = 16
_LONG_BYTES = 256  # shorter values are not worth a reference
_LONGEST_WORD = 24  # longer than any default of an event, and shorter than a digest
_SHORTEST_COLUMN = 4  # fewer values are quicker to pack one by one
_LONGEST_KEY = 4  # a longer tuple is stored once and referred to, and is not split into columns

_SEEN, _IN_GRAPH, _BYTES, _BIG_INT, _PAGED_MAP, _PAGED_SET = range(-1, -7, -1)
# The ways in which a column is stored.
_EACH = 0  # each value by itself
_SAME = 1  # one value for all
_PLAIN = 2  # scalars, as they are
_BY_CLASS = 3  # a column for each class, and which of those each value is in
_DISTINCT = 4  # a column of the distinct values, and the position of each value in that
_STRUCTS, _TUPLES = 5, 6  # a column for each field
_SEQUENCES: dict[int, Any] = {-10: tuple, -11: list, -12: frozenset, -13: List, -14: HashTrieSet}
_MAPS: dict[int, Any] = {-20: dict, -21: SmallMap, -22: HashTrieMap}
_TAGS = {kind: tag for tag, kind in (_SEQUENCES | _MAPS).items()}
_SCALARS = {str, bool, float, type(None)}


def is_live(value: object) -> bool:
    """Whether an entry of a large map stays in the root, and so in memory."""
    if type(value) is Step:
        return bool(value.work or value.attempt or (value.outcome is None and value.id.role in COUNTED))
    if type(value) is Attempt:
        return value.outcome is None
    return type(value) is Scope and bool(value.open)


def _are_plain(values: Sequence[Any], kind: type) -> bool:
    """Whether values of this one class are all stored as they are."""
    if kind is int:
        return bool(max(max(values), -min(values)).bit_length() < 64)
    return kind in _SCALARS or (kind is bytes and max(map(len, values)) < _LONG_BYTES)


def _are_keys(values: Sequence[Any], kind: type) -> bool:
    """Whether values of this one class are short tuples of one length."""
    is_tuple = kind is tuple or (issubclass(kind, tuple) and kind in layout().numbers)
    return is_tuple and 0 < len(values[0]) <= _LONGEST_KEY and len({*map(len, values)}) == 1


def _positions(values: Iterable[object], among: Iterable[object]) -> list[int]:
    return [*map(dict(zip(among, count())).__getitem__, values)]


class Codec:
    def __init__(self, graph: Graph) -> None:
        policies = [CONTROL, *(node.policy for node, _ in graph.placed if isinstance(node, StepNode))]
        self._of_graph: list[Any] = [graph, *policies]
        self._in_graph: dict[object, int] = {id(graph): 0} | {policy: n for n, policy in enumerate(policies, 1)}

    def encode(self, value: object, pages: Pages) -> bytes:
        """The entries of large maps that are not live are written to `pages`."""
        return msgspec.msgpack.encode(_Packer(self._in_graph, pages).pack(value))

    def decode(self, encoded: bytes, pages: Pages) -> tuple[Any, int]:
        """The value, whose large maps read from `pages`, and how many objects it has besides scalars and keys."""
        unpacker = _Unpacker(self._of_graph, pages)
        return unpacker.unpack(msgspec.msgpack.decode(encoded)), len(unpacker.seen)


class _Packer:
    def __init__(self, in_graph: dict[object, int], pages: Pages) -> None:
        self._numbers, self._defaults = layout().numbers, layout().defaults
        self._in_graph, self._pages = in_graph, pages
        self._seen: dict[object, int] = {}
        self._held: list[object] = []  # by number. Holding a value also keeps its id from being used again.

    def pack(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS or (kind is bytes and len(value) < _LONG_BYTES):
            return value
        if kind is int:
            return value if value.bit_length() < 64 else [_BIG_INT, hex(value)]
        name = value if kind is Policy else id(value)
        if name in self._seen:
            return [_SEEN, self._seen[name]]
        if name in self._in_graph:
            return [_IN_GRAPH, self._in_graph[name]]
        packed = self.pack_new(value, kind)
        self._seen[name] = len(self._held)
        self._held.append(value)
        return packed

    def pack_new(self, value: Any, kind: type) -> list[Any]:
        if kind in self._defaults:
            packed = [self._numbers[kind]]
            for index, (field, default) in enumerate(zip(astuple(value), self._defaults[kind], strict=True)):
                if field is not default:
                    packed += index, self.pack(field)
            return packed
        if kind in self._numbers:
            return [self._numbers[kind], *map(self.pack, [value.value] if isinstance(value, Enum) else value)]
        if kind is bytes:
            return [_BYTES, value]
        if kind is PagedMap or (kind is HashTrieMap and len(value) > MOST_INLINE):
            return [_PAGED_MAP, *self.pack_paged(value)]
        if kind is PagedSet or (kind is HashTrieSet and len(value) > MOST_INLINE * _MEMBERS_AN_ENTRY):
            return [_PAGED_SET, *self.pack_paged(value.members if kind is PagedSet else dict.fromkeys(value))]
        if kind not in _TAGS:
            raise TypeError(f"A snapshot cannot hold a {kind.__name__}, which no annotation of the state names.")
        return [_TAGS[kind], *(self.pack_entries(value) if _TAGS[kind] in _MAPS else [self.pack_column([*value])])]

    def pack_entries(self, entries: Mapping[Any, Any]) -> list[Any]:
        return [self.pack_column([*entries]), self.pack_column([*entries.values()])]

    def pack_column(self, values: Sequence[Any]) -> list[Any]:
        if len(values) < _SHORTEST_COLUMN:
            return [_EACH, *map(self.pack, values)]
        if values[0] is values[-1] and all(map(is_, values, repeat(values[0]))):
            return [_SAME, len(values), self.pack(values[0])]
        if len(kinds := dict.fromkeys(map(type, values))) > 1:
            columns = (self.pack_column([value for value in values if type(value) is kind]) for kind in kinds)
            return [_BY_CLASS, _positions(map(type, values), kinds), *columns]
        if _are_plain(values, kind := type(values[0])):
            return [_PLAIN, values]
        if kind is HashTrieSet and not any(values):
            return [_SAME, len(values), self.pack(values[0])]
        if len(distinct := dict(zip(map(id, values), values, strict=True))) < len(values):
            return [_DISTINCT, _positions(map(id, values), distinct), self.pack_column([*distinct.values()])]
        if _are_keys(values, kind):
            return [_TUPLES, self._numbers.get(kind), *map(self.pack_column, zip(*values, strict=True))]
        is_positional = kind in self._defaults and kind.__match_args__ == kind.__struct_fields__
        if is_positional and kind is not Policy and self._seen.keys().isdisjoint(distinct):
            return self.pack_structs(values, kind)
        return [_EACH, *map(self.pack, values)]

    def pack_structs(self, values: Sequence[Any], kind: type) -> list[Any]:
        packed: list[Any] = [_STRUCTS, self._numbers[kind], len(values)]
        for column, default in zip(zip(*map(astuple, values), strict=True), self._defaults[kind], strict=True):
            is_default = column[0] is default and all(map(is_, column, repeat(default)))
            packed.append(None if is_default else self.pack_column(column))
        self._seen.update(zip(map(id, values), count(len(self._held))))
        self._held.extend(values)
        return packed

    def pack_paged(self, entries: Any) -> list[Any]:
        tree, changes = (entries.tree, entries.overlay) if type(entries) is PagedMap else (Tree(self._pages), entries)
        live, settled = dict[Any, Any](), dict[Any, Any]()
        for key, value in changes.items():
            (live if is_live(value) else settled)[key] = value
        return [tree.updated(settled, self._pages), *self.pack_entries(live)]


class _Unpacker:
    def __init__(self, of_graph: list[Any], pages: Pages) -> None:
        self._classes, self._defaults = layout().classes, layout().defaults
        self._of_graph, self._pages = of_graph, pages
        self.seen: list[Any] = []

    def unpack(self, packed: Any) -> Any:
        if (kind := type(packed)) is not list:
            # An event leaves a field out only if it is the default itself, and the views rely on that for `role`.
            is_word = kind is str and len(packed) <= _LONGEST_WORD and packed.isidentifier()
            return sys.intern(packed) if is_word else packed
        tag = packed[0]
        if tag == _SEEN:
            return self.seen[packed[1]]
        if tag == _IN_GRAPH:
            return self._of_graph[packed[1]]
        if tag == _BIG_INT:
            return int(packed[1], 16)
        self.seen.append(value := self.unpack_new(tag, packed[1:]))
        return value

    def unpack_new(self, tag: int, parts: list[Any]) -> Any:
        if tag >= 0:
            if (kind := self._classes[tag]) not in self._defaults:
                return kind(*map(self.unpack, parts))
            names = kind.__struct_fields__
            return kind(**{names[parts[at]]: self.unpack(parts[at + 1]) for at in range(0, len(parts), 2)})
        if tag == _BYTES:
            return parts[0]
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](self.unpack_column(parts[0]))
        if tag in _MAPS:
            return _MAPS[tag](self.unpack_entries(parts))
        paged = PagedMap(Tree(self._pages, Top(*parts[0])), HashTrieMap(self.unpack_entries(parts[1:])))
        return paged if tag == _PAGED_MAP else PagedSet(paged)

    def unpack_entries(self, parts: list[Any]) -> dict[Any, Any]:
        return dict(zip(*map(self.unpack_column, parts), strict=True))

    def unpack_column(self, packed: list[Any]) -> list[Any]:
        how, *parts = packed
        if how == _EACH:
            return [*map(self.unpack, parts)]
        if how == _SAME:
            return [self.unpack(parts[1])] * int(parts[0])
        if how == _PLAIN:
            return [*map(self.unpack, parts[0])] if type(parts[0][0]) is str else list(parts[0])
        if how == _BY_CLASS:
            classed = [iter(self.unpack_column(column)) for column in parts[1:]]
            return [next(classed[position]) for position in parts[0]]
        if how == _DISTINCT:
            return [*map(self.unpack_column(parts[1]).__getitem__, parts[0])]
        if how == _TUPLES:
            rows = zip(*map(self.unpack_column, parts[1:]), strict=True)
            return [*(rows if parts[0] is None else map(tuple.__new__, repeat(self._classes[parts[0]]), rows))]
        kind, fields = self._classes[parts[0]], zip(parts[2:], self._defaults[self._classes[parts[0]]], strict=True)
        columns = [self.unpack_column(column) if column else repeat(default, parts[1]) for column, default in fields]
        self.seen.extend(values := [*map(kind, *columns)])
        return values
