"""An object and its parts as they were at one moment, from which it can be compared, copied and put back.

A tree follows collections, dataclasses, models and objects of the user's own classes. What a function has from outside,
such as a global, belongs to other runs too, and is a leaf.
"""

import sys
import weakref
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import copy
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

Path = list[Any]

_SCALARS = frozenset({type(None), bool, int, float, str})
_RECORDS = (BaseModel, msgspec.Struct, SimpleNamespace, UserDict, UserList, ChainMap)
# By the id of an object of the user's own class: the one copy of a function that has had it, or None after a second.
_HOLDERS: dict[int, object] = {}


class Node(NamedTuple):
    value: Any
    parts: "dict[Any, Node] | None" = None
    text: object = None  # of a value without parts; None if it is no data
    contents: Any = None  # a copy of a set or a bytearray, or of the names of the fields that a model was given
    is_singleton: bool = False  # another worker may not know that, and must still call the tools in the same order

    def stands_for(self, value: object) -> bool:
        """Whether the value is this very object, or is equal to it and cannot be changed."""
        if value is self.value or self.text is None or self.contents is not None:
            return value is self.value
        return type(value) is type(self.value) and text_of(value) == self.text


class Outside:
    """Tells which objects are not the run's own. `holder` stands for this copy of the function, if any."""

    def __init__(self, ids: Collection[int], holder: object) -> None:
        self._ids, self._holder = ids, holder

    def __contains__(self, value: object) -> bool:
        return id(value) in self._ids or _is_global(value)

    def has_met_elsewhere(self, value: object) -> bool:
        """That finds a singleton which is no global, such as the result of a cached function."""
        if self._holder is None:
            return False
        if (key := id(value)) not in _HOLDERS:
            with suppress(TypeError):
                weakref.finalize(value, _HOLDERS.pop, key, None)
                _HOLDERS[key] = self._holder
        elif _HOLDERS[key] is not self._holder:
            _HOLDERS[key] = None
        return _HOLDERS.get(key, self._holder) is None


def grow(value: Any, outside: Outside, above: list[int]) -> Node:
    if type(value) in _SCALARS:
        return Node(value, None, text_of(value))
    if id(value) in above or value in outside:
        return Node(value)
    if (member := unfit_member(value, outside)) is not None:
        raise UsageError(
            f"A set or the keys of a dict in the agent's deps or context hold a {type(member).__name__}, which a "
            "replay could not find again. Keep ids there, or frozen dataclasses."
        )
    if (parts := parts_of(value)) is None:
        return Node(value, None, text_of(value), copy(value) if isinstance(value, set | bytearray) else None)
    if not is_data(value) and outside.has_met_elsewhere(value):
        return Node(value, is_singleton=True)
    above, given = [*above, id(value)], {*value.model_fields_set} if isinstance(value, BaseModel) else None
    return Node(value, {key: grow(part, outside, above) for key, part in parts.items()}, contents=given)


def objects(node: Node, path: Path, seen: set[int]) -> Iterator[tuple[Path, Node]]:
    """Each object whose identity matters, once, with the first path to it."""
    if (node.text is None or node.contents is not None) and id(node.value) not in seen:
        seen.add(id(node.value))
        yield path, node
        for key, part in (node.parts or {}).items():
            yield from objects(part, [*path, key], seen)


def _is_global(value: object) -> bool:
    """A singleton is often kept in the module of its class."""
    module = _is_users_own(type(value).__module__) and sys.modules.get(type(value).__module__)
    return bool(module) and any(each is value for each in [*vars(module).values()])


@lru_cache(maxsize=1000)
def _is_users_own(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or "<built-in>"
    return module == "__main__" or not (file.startswith(LIBRARIES) or module.startswith("ledgerwork."))


def is_data(value: object) -> bool:
    return isinstance(value, (list, tuple, deque, dict, *_RECORDS)) or is_dataclass(type(value))


def parts_of(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, list | tuple | deque):
        return dict(enumerate([*value]))
    if isinstance(value, dict):
        return dict([*value.items()])
    if isinstance(value, BaseModel):
        return {**(value.__pydantic_private__ or {}), **dict(value)}
    if not (is_data(value) or (_is_users_own(type(value).__module__) and text_of(value) is None)):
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


def unfit_member(value: object, outside: Outside | None = None) -> object:
    """A set's member or a dict's key that can change, or is compared by identity. No path could name it in a replay."""
    for member in [*value] if isinstance(value, set | frozenset | dict) else ():
        if type(member) in _SCALARS or (outside and member in outside) or parts_of(member) is None:
            continue
        if hash(member) == object.__hash__(member) or may_change(grow(member, Outside((), None), [])):
            return member
    return None


def text_of(value: object) -> object:
    """None if the value cannot be stored."""
    if type(value) in _SCALARS:
        return type(value).__name__, value
    try:
        return payloads.canonical(codecs.ANY.encode(storable(value), "", payloads.UNLIMITED))
    except (PayloadError, RecursionError):
        return None


def storable(value: object) -> object:
    return bytes(value) if isinstance(value, bytearray) else value


def _data(node: Node | None) -> object:
    """None, a client and nothing at all are alike, since a client that a tool has opened is not there in a replay."""
    if node is None or node.value is None:
        return None
    if node.parts is None:
        return node.text
    return [(text_of(key), data) for key, part in node.parts.items() if (data := _data(part)) is not None]


def digest(node: Node | None) -> str:
    return derive(repr(_data(node)))


def copy_of(node: Node, made: dict[int, Any]) -> Any:
    """`made` has the copies by their originals' ids, so that what was one object stays one."""
    value = node.value
    if id(value) in made:
        return made[id(value)]
    if node.parts is None:
        return value if node.contents is None else made.setdefault(id(value), copy(node.contents))
    if isinstance(value, tuple):
        parts = [copy_of(part, made) for part in node.parts.values()]
        return tuple.__new__(type(value), parts) if may_change(node) else value
    new = made[id(value)] = copy(value)
    reset(new, {key: copy_of(part, made) for key, part in node.parts.items()}, node.contents)
    return new


def reset(holder: Any, parts: dict[Any, Any], given: set[str] | None) -> None:
    """`given` is for a model."""
    if isinstance(holder, list | deque | dict):
        refill(holder, parts if isinstance(holder, dict) else parts.values())
        return
    now = parts_of(holder) or {}
    for key in now.keys() - parts.keys():
        put(holder, key, [])
    for key, part in parts.items():
        if key not in now or now[key] is not part:
            put(holder, key, [part])
    if given is not None:
        refill(holder.model_fields_set, given)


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
