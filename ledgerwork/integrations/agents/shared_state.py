"""Records what a tool changes in the object that an agent's tools share, so that a replay can change it too.

Tools often keep notes in that object, such as the customer whom they have looked up. A replay does not call them, and
later tools would find the object as it was at the start. So the object is compared before and after each tool, and the
changes are stored with the tool's result.

Only data is followed: dicts, lists, dataclasses and models, and the attributes of the object itself. What the function
has from outside, such as a global, belongs to other runs too, and is left alone. In case such an object is not
recognised, a change is applied only to a value that is still as the tool found it.
"""

from collections.abc import Collection, Iterator
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import msgspec
from pydantic import BaseModel

from ledgerwork.api import codecs
from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.runs.effects.idempotency import derive

Path = list[str | int]
# ["set", path, digest of the old value, new value], ["drop", path, digest of the old value] or
# ["extend", path, old length, new items]
Change = list[Any]

_SCALARS = frozenset({type(None), bool, int, float, str})
_ABSENT = "absent"


class _Node(NamedTuple):
    value: Any
    parts: "dict[Any, _Node] | None" = None
    text: object = None  # of a value without parts; None if it is no data


class SharedState:
    """Tools that overlap share one baseline, so each change is recorded once, with the first to end after it."""

    def __init__(self, shared: object, outside: Collection[int]) -> None:
        self._shared, self._outside = shared, outside
        self._is_followed = type(shared) not in _SCALARS and id(shared) not in outside
        self._baseline, self._running = _Node(None), 0

    def begin(self) -> None:
        if self._is_followed and not self._running:
            self._baseline = self._node(self._shared, [])
        self._running += 1

    def end(self) -> list[Change]:
        self._running -= 1
        if not self._is_followed:
            return []
        before, self._baseline = self._baseline, self._node(self._shared, [])
        return [*_changes([], before, self._baseline)]

    def apply(self, changes: list[Change]) -> None:
        for kind, path, was, *new in changes if self._is_followed else ():
            node: _Node | None = self._node(self._shared, [])
            holder = None
            for key in path:
                holder, node = node, node.parts.get(key) if node and node.parts else None
            if kind == "extend" and node and isinstance(node.value, list):
                if not new[0] or node.value[was : was + len(new[0])] != new[0]:
                    node.value.extend(new[0])
            elif kind != "extend" and _digest(node) == was:
                if not path and isinstance(self._shared, list | set):
                    self._shared.clear()
                    self._shared.update(*new) if isinstance(self._shared, set) else self._shared.extend(*new)
                elif holder and holder.parts is not None:
                    _put(holder.value, path[-1], new)

    def _node(self, value: object, above: list[int]) -> _Node:
        if type(value) in _SCALARS:
            return _Node(value, None, (value,))
        if id(value) in self._outside or id(value) in above:
            return _Node(value)
        if (parts := _parts(value, is_root=not above)) is None:
            return _Node(value, None, _text(value))
        above = [*above, id(value)]
        return _Node(value, {key: self._node(part, above) for key, part in parts.items()})


def _parts(value: Any, *, is_root: bool) -> dict[Any, Any] | None:
    if isinstance(value, list):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return {**value} if all(type(key) in (str, int) for key in value) else None
    if isinstance(value, BaseModel):
        return {**(value.__pydantic_private__ or {}), **dict(value)}
    if isinstance(value, type) or not (is_root or is_dataclass(value) or isinstance(value, msgspec.Struct)):
        return None
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    named = {name: getattr(value, name) for name in slots if not name.startswith("__") and hasattr(value, name)}
    return named | getattr(value, "__dict__", {}) or None


def _text(value: object) -> bytes | None:
    try:
        return payloads.canonical(codecs.ANY.encode(value, "", payloads.UNLIMITED))
    except PayloadError:
        return None


def _plain(node: _Node) -> object:
    return node.text if node.parts is None else [(key, _plain(part)) for key, part in node.parts.items()]


def _digest(node: _Node | None) -> str:
    return _ABSENT if node is None else derive(repr(_plain(node)))


def _changes(path: Path, before: _Node | None, after: _Node) -> Iterator[Change]:
    if before is None or before.parts is None or after.parts is None or before.value is not after.value:
        is_same = before is not None and _plain(before) == _plain(after)
        if not is_same and _text(after.value) is not None:
            yield ["set", path, _digest(before), after.value]
    elif isinstance(after.value, list):
        yield from _list_changes(path, before, after)
    else:
        yield from (["drop", [*path, key], _digest(old)] for key, old in before.parts.items() if key not in after.parts)
        for key, part in after.parts.items():
            yield from _changes([*path, key], before.parts.get(key), part)


def _list_changes(path: Path, before: _Node, after: _Node) -> Iterator[Change]:
    assert before.parts is not None and after.parts is not None
    if len(after.parts) < (length := len(before.parts)) or any(
        part.value is not after.parts[index].value for index, part in before.parts.items()
    ):
        yield from [["set", path, _digest(before), after.value]] if _text(after.value) is not None else ()
        return
    for index, part in before.parts.items():
        yield from _changes([*path, index], part, after.parts[index])
    if (added := after.value[length:]) and _text(added) is not None:
        yield ["extend", path, length, added]


def _put(holder: Any, key: Any, new: list[object]) -> None:
    """With no new value, the part is removed."""
    if isinstance(holder, dict | list):
        holder.__setitem__(key, *new) if new else holder.__delitem__(key)
    elif isinstance(holder, BaseModel):
        setattr(holder, key, *new) if new else delattr(holder, key)
    else:
        object.__setattr__(holder, key, *new) if new else object.__delattr__(holder, key)
