"""Records what a tool changes in the object that an agent's tools share, so that a replay can change it too.

Tools often keep notes in that object, such as the customer whom they have looked up. A replay does not call them, and
later tools would find the object as it was at the start. So a snapshot is taken before each tool, and what differs
afterwards is stored with the tool's result.

A snapshot follows dicts, lists, dataclasses, models and objects of the user's own classes. What the function has from
outside, such as a global, belongs to other runs too, and is left alone. In case such an object is not recognised, a
change is applied only to a value that is still as the tool found it.
"""

import sys
from collections import deque
from collections.abc import Collection, Iterator
from copy import deepcopy
from dataclasses import is_dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import msgspec
from pydantic import BaseModel

from ledgerwork.api import codecs
from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError, UsageError
from ledgerwork.core.runs.effects.idempotency import derive
from ledgerwork.workers.execution.errors import LIBRARIES

Path = list[str | int]
# Each is [kind, path, what was there, what is there now]. What was there is a digest, or for "extend" a length. A "set"
# has the new value, a "refill" a collection's contents, an "extend" the added items, and an "unstorable" a class's
# name. A "drop" has nothing.
Change = list[Any]

_SCALARS = frozenset({type(None), bool, int, float, str})
_OF_A_CLIENT = ("close", "aclose", "__enter__", "__aenter__")


class _Node(NamedTuple):
    value: Any
    parts: "dict[Any, _Node] | None" = None
    text: object = None  # of a value without parts; None if it is no data
    contents: object = None  # a copy of a set, or of a dict whose keys no path can name


class Snapshot:
    """`outside` has the ids of the objects that are not the run's own."""

    def __init__(self, shared: object, outside: Collection[int]) -> None:
        self._shared, self._outside = shared, outside
        self._root = self._now()

    @property
    def may_change(self) -> bool:
        return _may_change(self._root)

    def changes(self) -> list[Change]:
        return [*_changes([], self._root, self._now())]

    def restore(self) -> None:
        _restore(self._root)

    def apply(self, changes: list[Change]) -> None:
        root = self._now() if changes else self._root
        for kind, path, was, *new in changes:
            holder: _Node | None = None
            node: _Node | None = root
            for key in path:
                holder, node = node, node.parts.get(key) if node and node.parts else None
            if kind == "extend" and node and node.parts is not None and len(node.parts) == was:
                node.value.extend(*new)
            elif kind == "refill" and node and _digest(node) == was:
                _refill(node.value, *new)
            elif kind in ("set", "drop") and holder and holder.parts is not None and _digest(node) == was:
                _put(holder.value, path[-1], new)

    def _now(self) -> _Node:
        return self._node(self._shared, [])

    def _node(self, value: object, above: list[int]) -> _Node:
        if type(value) in _SCALARS:
            return _Node(value, None, (value,))
        if id(value) in self._outside or id(value) in above or _is_global(value):
            return _Node(value)
        if (parts := _parts(value)) is None:
            text = _text(value)
            return _Node(value, None, text, deepcopy(value) if text and isinstance(value, set | dict) else None)
        above = [*above, id(value)]
        return _Node(value, {key: self._node(part, above) for key, part in parts.items()})


def refuse_unstorable(tool: str, changes: list[Change]) -> None:
    for kind, path, _, *new in changes:
        if kind == "unstorable":
            raise UsageError(
                f"The tool {tool} has put a {new[0]} in {'.'.join(map(str, path)) or 'the top'} of the agent's deps or "
                "context. It cannot be stored, so a replay would lose it. Use JSON data, a dataclass or a model."
            )


def _is_global(value: object) -> bool:
    """A singleton is often kept in the module of its class."""
    module = _is_users_own(type(value).__module__) and sys.modules.get(type(value).__module__)
    return bool(module) and any(each is value for each in [*vars(module).values()])


@lru_cache(maxsize=1000)
def _is_users_own(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or "<built-in>"
    return module == "__main__" or not (file.startswith(LIBRARIES) or module.startswith("ledgerwork."))


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, list | tuple | deque):
        return dict(enumerate([*value]))
    if isinstance(value, dict):
        return {**value} if all(type(key) in (str, int) for key in [*value]) else None
    if isinstance(value, BaseModel):
        return {**(value.__pydantic_private__ or {}), **dict(value)}
    is_record = is_dataclass(type(value)) or isinstance(value, msgspec.Struct | SimpleNamespace)
    if not (is_record or (_is_users_own(type(value).__module__) and _text(value) is None)):
        return None
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    named = {name: getattr(value, name) for name in slots if not name.startswith("__") and hasattr(value, name)}
    return named | {**getattr(value, "__dict__", {})}


def _may_change(node: _Node) -> bool:
    value = node.value
    if node.parts is None:
        return node.contents is not None
    settings = getattr(value, "__dataclass_params__", None) or getattr(value, "__struct_config__", None)
    is_frozen = value.model_config.get("frozen") if isinstance(value, BaseModel) else settings and settings.frozen
    return not (is_frozen or isinstance(value, tuple)) or any(map(_may_change, node.parts.values()))


def _text(value: object) -> bytes | None:
    try:
        return payloads.canonical(codecs.ANY.encode(value, "", payloads.UNLIMITED))
    except PayloadError:
        return None


def _plain(node: _Node) -> object:
    return node.text if node.parts is None else [(key, _plain(part)) for key, part in node.parts.items()]


def _digest(node: _Node | None) -> str:
    return "absent" if node is None else derive(repr(_plain(node)))


def _changes(path: Path, before: _Node | None, after: _Node) -> Iterator[Change]:
    if before is None or before.parts is None or after.parts is None or before.value is not after.value:
        is_same_object = before is not None and before.value is after.value
        if before is None or _plain(before) != _plain(after) or not (is_same_object or after.text):
            yield from _stored("refill" if is_same_object else "set", path, _digest(before), after.value)
    elif isinstance(after.value, list | deque):
        yield from _list_changes(path, before, after)
    else:
        yield from (["drop", [*path, key], _digest(old)] for key, old in before.parts.items() if key not in after.parts)
        for key, part in after.parts.items():
            yield from _changes([*path, key], before.parts.get(key), part)


def _list_changes(path: Path, before: _Node, after: _Node) -> Iterator[Change]:
    assert before.parts is not None and after.parts is not None
    length = len(before.parts)
    if len(after.parts) < length or any(part.value is not after.parts[at].value for at, part in before.parts.items()):
        yield from _stored("refill", path, _digest(before), [*after.value])
        return
    for at, part in before.parts.items():
        yield from _changes([*path, at], part, after.parts[at])
    if added := [*after.value][length:]:
        yield from _stored("extend", path, length, added)


def _stored(kind: str, path: Path, was: object, value: Any) -> Iterator[Change]:
    """A client that a tool has opened and kept is left out, since the next tool can open another."""
    if _text(value) is not None:
        yield [kind, path, was, value]
    elif not any(hasattr(value, name) for name in _OF_A_CLIENT):
        culprit = next((each for each in value if _text(each) is None), value) if type(value) is list else value
        yield ["unstorable", path, was, type(culprit).__name__]


def _restore(node: _Node) -> None:
    value = node.value
    if node.parts is None:
        if node.contents is not None and _text(value) != node.text:
            _refill(value, node.contents)
        return
    now = _parts(value) or {}
    if isinstance(value, list | deque):
        if now.keys() != node.parts.keys() or any(now[at] is not part.value for at, part in node.parts.items()):
            _refill(value, [part.value for part in node.parts.values()])
    else:
        for key in now.keys() - node.parts.keys():
            _put(value, key, [])
        for key, part in node.parts.items():
            if key not in now or now[key] is not part.value:
                _put(value, key, [part.value])
    for part in node.parts.values():
        _restore(part)


def _refill(collection: Any, contents: Any) -> None:
    collection.clear()
    collection.update(contents) if isinstance(collection, dict | set) else collection.extend(contents)


def _put(holder: Any, key: Any, new: list[object]) -> None:
    """With no new value, the part is removed."""
    if isinstance(holder, dict | list | deque):
        holder.__setitem__(key, *new) if new else holder.__delitem__(key)
    elif isinstance(holder, BaseModel):
        setattr(holder, key, *new) if new else delattr(holder, key)
    else:
        object.__setattr__(holder, key, *new) if new else object.__delattr__(holder, key)
