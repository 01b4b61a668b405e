"""Turning a run's state, or a page of it, into bytes and back.

A scalar is stored as it is. Any other value is a list that begins with a tag, which is the number of its class or
one of the negative numbers below. A struct leaves out the fields that have their defaults. A value that occurs twice
in one root or page is stored once, and the graph and its policies are only referred to.

The members of a container form a column. If they are of one class, they are split into a column for each field, so
that the interpreter's work is for each column, and built-in functions go through the members.
"""

import sys
from collections.abc import Mapping, Sequence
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
# How a column is stored: each value packed, one value for all, scalars as they are, or a column for each field.
_EACH, _SAME, _PLAIN, _STRUCTS, _TUPLES = range(5)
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


class Codec:
    def __init__(self, graph: Graph) -> None:
        policies = [CONTROL, *(node.policy for node, _ in graph.placed if isinstance(node, StepNode))]
        self._of_graph: list[Any] = [graph, *policies]
        self._in_graph: dict[object, int] = {id(graph): 0} | {policy: n for n, policy in enumerate(policies, 1)}

    def encode(self, value: object, pages: Pages) -> bytes:
        """The entries of large maps that are not live are written to `pages`."""
        numbers, defaults, in_graph = layout().numbers, layout().defaults, self._in_graph
        seen: dict[object, int] = {}
        held: list[object] = []  # by number. Holding a value also keeps its id from being used again.

        def pack(value: Any) -> Any:
            kind = type(value)
            if kind in _SCALARS or (kind is bytes and len(value) < _LONG_BYTES):
                return value
            if kind is int:
                return value if value.bit_length() < 64 else [_BIG_INT, hex(value)]
            name = value if kind is Policy else id(value)
            if name in seen:
                return [_SEEN, seen[name]]
            if name in in_graph:
                return [_IN_GRAPH, in_graph[name]]
            packed = pack_new(value, kind)
            seen[name] = len(held)
            held.append(value)
            return packed

        def pack_new(value: Any, kind: type) -> list[Any]:
            if kind in defaults:
                packed = [numbers[kind]]
                for index, (field, default) in enumerate(zip(astuple(value), defaults[kind], strict=True)):
                    if field is not default:
                        packed += index, pack(field)
                return packed
            if kind in numbers:
                return [numbers[kind], *map(pack, [value.value] if isinstance(value, Enum) else value)]
            if kind is bytes:
                return [_BYTES, value]
            if kind is PagedMap or (kind is HashTrieMap and len(value) > MOST_INLINE):
                return [_PAGED_MAP, *pack_paged(value)]
            if kind is PagedSet or (kind is HashTrieSet and len(value) > MOST_INLINE * _MEMBERS_AN_ENTRY):
                return [_PAGED_SET, *pack_paged(value.members if kind is PagedSet else dict.fromkeys(value))]
            if kind not in _TAGS:
                raise TypeError(f"A snapshot cannot hold a {kind.__name__}, which no annotation of the state names.")
            return [_TAGS[kind], *(pack_entries(value) if _TAGS[kind] in _MAPS else [pack_column([*value])])]

        def pack_entries(entries: Mapping[Any, Any]) -> list[Any]:
            return [pack_column([*entries]), pack_column([*entries.values()])]

        def pack_column(values: Sequence[Any]) -> list[Any]:
            if len(values) < _SHORTEST_COLUMN:
                return [_EACH, *map(pack, values)]
            if values[0] is values[-1] and all(map(is_, values, repeat(values[0]))):
                return [_SAME, len(values), pack(values[0])]
            kind, *others = {*map(type, values)}
            if others:
                return [_EACH, *map(pack, values)]
            if _are_plain(values, kind):
                return [_PLAIN, values]
            if kind is HashTrieSet and not any(values):
                return [_SAME, len(values), pack(values[0])]
            if issubclass(kind, tuple) and 0 < len(values[0]) <= _LONGEST_KEY and len({*map(len, values)}) == 1:
                number = None if kind is tuple else numbers[kind]
                return [_TUPLES, number, *map(pack_column, zip(*values, strict=True))]
            if kind in defaults and kind is not Policy and kind.__match_args__ == kind.__struct_fields__:
                ids = dict.fromkeys(map(id, values))
                if len(ids) == len(values) and seen.keys().isdisjoint(ids):
                    return pack_structs(values, kind)
            return [_EACH, *map(pack, values)]

        def pack_structs(values: Sequence[Any], kind: type) -> list[Any]:
            packed: list[Any] = [_STRUCTS, numbers[kind], len(values)]
            for column, default in zip(zip(*map(astuple, values), strict=True), defaults[kind], strict=True):
                is_default = column[0] is default and all(map(is_, column, repeat(default)))
                packed.append(None if is_default else pack_column(column))
            seen.update(zip(map(id, values), count(len(held))))
            held.extend(values)
            return packed

        def pack_paged(entries: Any) -> list[Any]:
            tree, changes = (entries.tree, entries.overlay) if type(entries) is PagedMap else (Tree(pages), entries)
            live, settled = dict[Any, Any](), dict[Any, Any]()
            for key, value in changes.items():
                (live if is_live(value) else settled)[key] = value
            return [tree.updated(settled, pages), *pack_entries(live)]

        try:
            return msgspec.msgpack.encode(pack(value))
        finally:
            held.clear()  # the functions above form a cycle, which would keep the values until a collection

    def decode(self, encoded: bytes, pages: Pages) -> tuple[Any, int]:
        """The value, whose large maps read from `pages`, and how many objects it has besides scalars and keys."""
        classes, defaults, seen = layout().classes, layout().defaults, list[Any]()

        def unpack(packed: Any) -> Any:
            if (kind := type(packed)) is not list:
                # An event leaves a field out only if it is the default itself, and the views rely on that for `role`.
                is_word = kind is str and len(packed) <= _LONGEST_WORD and packed.isidentifier()
                return sys.intern(packed) if is_word else packed
            tag = packed[0]
            if tag == _SEEN:
                return seen[packed[1]]
            if tag == _IN_GRAPH:
                return self._of_graph[packed[1]]
            if tag == _BIG_INT:
                return int(packed[1], 16)
            seen.append(value := unpack_new(tag, packed[1:]))
            return value

        def unpack_new(tag: int, parts: list[Any]) -> Any:
            if tag >= 0:
                if (kind := classes[tag]) not in defaults:
                    return kind(*map(unpack, parts))
                names = kind.__struct_fields__
                return kind(**{names[parts[at]]: unpack(parts[at + 1]) for at in range(0, len(parts), 2)})
            if tag == _BYTES:
                return parts[0]
            if tag in _SEQUENCES:
                return _SEQUENCES[tag](unpack_column(parts[0]))
            if tag in _MAPS:
                return _MAPS[tag](unpack_entries(parts))
            paged = PagedMap(Tree(pages, Top(*parts[0])), HashTrieMap(unpack_entries(parts[1:])))
            return paged if tag == _PAGED_MAP else PagedSet(paged)

        def unpack_entries(parts: list[Any]) -> dict[Any, Any]:
            return dict(zip(*map(unpack_column, parts), strict=True))

        def unpack_column(packed: list[Any]) -> list[Any]:
            how, *parts = packed
            if how == _EACH:
                return [*map(unpack, parts)]
            if how == _SAME:
                return [unpack(parts[1])] * int(parts[0])
            if how == _PLAIN:
                return [*map(unpack, parts[0])] if type(parts[0][0]) is str else list(parts[0])
            if how == _TUPLES:
                rows = zip(*map(unpack_column, parts[1:]), strict=True)
                return [*(rows if parts[0] is None else map(tuple.__new__, repeat(classes[parts[0]]), rows))]
            kind, fields = classes[parts[0]], zip(parts[2:], defaults[classes[parts[0]]], strict=True)
            columns = [unpack_column(column) if column else repeat(default, parts[1]) for column, default in fields]
            seen.extend(values := [*map(kind, *columns)])
            return values

        try:
            return unpack(msgspec.msgpack.decode(encoded)), len(seen)
        finally:
            seen.clear()
