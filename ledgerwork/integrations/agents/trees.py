"""An object and its parts as they were at one moment, from which it can be compared, copied and put back.

A tree follows dicts, lists, dataclasses, models and objects of the user's own classes. The last may manage a resource,
so they are never copied. What a function has from outside, such as a global, belongs to other runs too, and is a leaf.
"""

import sys
import weakref
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import is_dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import msgspec
from pydantic import BaseModel

from ledgerwork.api import codecs
from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.runs.effects.idempotency import derive
from ledgerwork.workers.execution.errors import LIBRARIES

Path = list[str | int]

_SCALARS = frozenset({type(None), bool, int, float, str})
_DATA = (list, tuple, deque, dict, BaseModel, msgspec.Struct, SimpleNamespace)
# By the id of an object of the user's own class: the one copy of a function that has had it, or None after a second.
_HOLDERS: dict[int, object] = {}


class Node(NamedTuple):
    value: Any
    parts: "dict[Any, Node] | None" = None
    text: object = None  # of a value without parts; None if it is no data
    contents: object = None  # a copy of a set, or of a dict whose keys no path can name
    is_singleton: bool = False  # another worker may not know that, and must still call the tools in the same order

    @property
    def is_changed_in_place(self) -> bool:
        return self.parts is not None and not _is_data(self.value)


class Outside:
    """Tells which objects are not the run's own. `holder` stands for this copy of the function."""

    def __init__(self, ids: Collection[int], holder: object) -> None:
        self._ids, self._holder = ids, holder

    def __contains__(self, value: object) -> bool:
        return id(value) in self._ids or _is_global(value)

    def has_met_elsewhere(self, value: object) -> bool:
        """That finds a singleton which is no global, such as the result of a cached function."""
        if (key := id(value)) not in _HOLDERS:
            with suppress(TypeError):
                weakref.finalize(value, _HOLDERS.pop, key, None)
                _HOLDERS[key] = self._holder
        elif _HOLDERS[key] is not self._holder:
            _HOLDERS[key] = None
        return _HOLDERS.get(key, self._holder) is None


def grow(value: object, outside: Outside, above: list[int]) -> Node:
    if type(value) in _SCALARS:
        return Node(value, None, (value,))
    if id(value) in above or value in outside:
        return Node(value)
    if (parts := _parts(value)) is None:
        text = text_of(value)
        return Node(value, None, text, deepcopy(value) if text and isinstance(value, set | dict) else None)
    if not _is_data(value) and outside.has_met_elsewhere(value):
        return Node(value, is_singleton=True)
    above = [*above, id(value)]
    return Node(value, {key: grow(part, outside, above) for key, part in parts.items()})


def follow(root: Node, path: Path) -> list[Node | None]:
    nodes: list[Node | None] = [root]
    for key in path:
        nodes.append(last.parts.get(key) if (last := nodes[-1]) and last.parts else None)
    return nodes


def _is_global(value: object) -> bool:
    """A singleton is often kept in the module of its class."""
    module = _is_users_own(type(value).__module__) and sys.modules.get(type(value).__module__)
    return bool(module) and any(each is value for each in [*vars(module).values()])


@lru_cache(maxsize=1000)
def _is_users_own(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or "<built-in>"
    return module == "__main__" or not (file.startswith(LIBRARIES) or module.startswith("ledgerwork."))


def _is_data(value: object) -> bool:
    return isinstance(value, _DATA) or is_dataclass(type(value))


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, list | tuple | deque):
        return dict(enumerate([*value]))
    if isinstance(value, dict):
        return {**value} if all(type(key) in (str, int) for key in [*value]) else None
    if isinstance(value, BaseModel):
        return {**(value.__pydantic_private__ or {}), **dict(value)}
    if not (_is_data(value) or (_is_users_own(type(value).__module__) and text_of(value) is None)):
        return None
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    named = {name: getattr(value, name) for name in slots if not name.startswith("__") and hasattr(value, name)}
    return named | {**getattr(value, "__dict__", {})}


def may_change(node: Node) -> bool:
    value = node.value
    if node.parts is None:
        return node.contents is not None or node.is_singleton
    settings = getattr(value, "__dataclass_params__", None) or getattr(value, "__struct_config__", None)
    is_frozen = value.model_config.get("frozen") if isinstance(value, BaseModel) else settings and settings.frozen
    return not (is_frozen or isinstance(value, tuple)) or any(map(may_change, node.parts.values()))


def text_of(value: object) -> bytes | None:
    try:
        return payloads.canonical(codecs.ANY.encode(value, "", payloads.UNLIMITED))
    except PayloadError:
        return None


def plain(node: Node) -> object:
    return node.text if node.parts is None else [(key, plain(part)) for key, part in node.parts.items()]


def _data(node: Node | None) -> object:
    """None, a client and nothing at all are alike, since a client that a tool has opened is not there in a replay."""
    if node is None or node.value is None:
        return None
    if node.parts is None:
        return node.text
    return [(key, data) for key, part in node.parts.items() if (data := _data(part)) is not None]


def digest(node: Node | None) -> str:
    return derive(repr(_data(node)))


def copy_of(node: Node, made: dict[int, Any]) -> Any:
    """`made` has the copies by their originals' ids, so that what was one object stays one."""
    value = node.value
    if id(value) in made:
        return made[id(value)]
    if node.parts is None or node.is_changed_in_place:
        return value if node.contents is None else made.setdefault(id(value), deepcopy(node.contents))
    if not may_change(node):
        return value
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [copy_of(part, made) for part in node.parts.values()])
    new = made[id(value)] = copy(value)
    parts = {key: copy_of(part, made) for key, part in node.parts.items()}
    if isinstance(new, list | deque | dict):
        refill(new, parts if isinstance(new, dict) else parts.values())
    else:
        _reset(new, parts)
    return new


def not_copied(node: Node) -> Iterator[Node]:
    if node.is_changed_in_place:
        yield node
    else:
        for part in (node.parts or {}).values():
            yield from not_copied(part)


def restore(node: Node) -> None:
    value = node.value
    if node.parts is None:
        if node.contents is not None and text_of(value) != node.text:
            refill(value, node.contents)
        return
    if isinstance(value, list | deque):
        refill(value, [part.value for part in node.parts.values()])
    else:
        _reset(value, {key: part.value for key, part in node.parts.items()})
    for part in node.parts.values():
        restore(part)


def _reset(holder: Any, parts: dict[Any, Any]) -> None:
    now = _parts(holder) or {}
    for key in now.keys() - parts.keys():
        put(holder, key, [])
    for key, part in parts.items():
        if key not in now or now[key] is not part:
            put(holder, key, [part])


def refill(collection: Any, contents: Any) -> None:
    collection.clear()
    collection.update(contents) if isinstance(collection, dict | set) else collection.extend(contents)


def put(holder: Any, key: Any, new: list[object]) -> None:
    """With no new value, the part is removed."""
    if isinstance(holder, dict | list | deque):
        holder.__setitem__(key, *new) if new else holder.__delitem__(key)
    elif isinstance(holder, BaseModel):
        private, extra = holder.__pydantic_private__, holder.__pydantic_extra__
        is_private = key in type(holder).__private_attributes__
        is_extra = extra is not None and key not in type(holder).model_fields
        put(private if is_private else extra if is_extra else vars(holder), key, new)
        holder.model_fields_set.update([] if is_private else [key])
    elif isinstance(holder, msgspec.Struct):
        msgspec.structs.force_setattr(holder, key, *new)
    else:
        object.__setattr__(holder, key, *new) if new else object.__delattr__(holder, key)
