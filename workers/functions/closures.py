"""The digest of the values that a plain callable holds besides its inputs: in a closure, as defaults, or as `self`.

A retry or a fork may give it other values, as when an undone payment gets a new receipt. A recorded result is then out
of date, just as if the call's inputs had changed. Pickle is used only to walk the values, and nothing is unpickled.
"""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from types import FunctionType, ModuleType
from typing import Any

from pydantic import BaseModel

from ledgerwork.api.context import Context
from ledgerwork.api.plain_calls import adapted_once, is_app_step
from ledgerwork.core.runs.state.step import UNCOMPARABLE

# Beyond this, comparing would cost more than most calls do.
_MOST_BYTES = 1024 * 1024


def digest(fn: Callable[..., Any], function: Callable[..., Any]) -> str:
    """Empty if it holds nothing, and `UNCOMPARABLE` if it holds too much, or something like a connection."""
    if type(fn) is FunctionType and not (fn.__closure__ or fn.__defaults__ or fn.__kwdefaults__ or vars(fn)):
        return ""
    try:
        _Walk(sink := _Sink(), function).dump(fn)
    except Exception:  # a user's class may raise anything
        return UNCOMPARABLE
    return sink.hash.hexdigest()[:32]


def outside(function: Callable[..., Any]) -> dict[int, str]:
    """The names of a function's globals and of the values in its closure, by their ids."""
    named = (*_closure(function), *function.__globals__.items()) if type(function) is FunctionType else ()
    return {id(value): name for name, value in named}


class _Sink:
    def __init__(self) -> None:
        self.hash, self._size = sha256(), 0

    def write(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > _MOST_BYTES:
            raise OverflowError
        self.hash.update(data)


class _Walk(pickle.Pickler):
    """Code counts by its name. So does an object that the durable function has from outside, such as a client."""

    def __init__(self, sink: _Sink, function: Callable[..., Any]) -> None:
        super().__init__(sink, protocol=5)
        self.fast = True  # equal values then give equal bytes, whether or not they are one object
        self._seen: set[int] = set()
        self._outside = outside(function)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and "<locals>" not in value.__qualname__:
            return NotImplemented
        parts = self._parts(value)
        return NotImplemented if parts is None else (tuple, (parts,))

    def _parts(self, value: Any) -> list[object] | None:
        if name := self._outside.get(id(value)) or _public_name(value):
            return [name]
        if isinstance(value, BaseModel):  # its own state has a set, whose order differs between processes
            return [type(value), vars(value), value.__pydantic_extra__, value.__pydantic_private__]
        if type(value) is not FunctionType:
            return None
        if (inner := adapted_once(value)) is not None:
            return [inner]
        if id(value) in self._seen:
            return [value.__qualname__]
        self._seen.add(id(value))
        held = (self._name_or_value(each) for _, each in _closure(value))
        return [value.__qualname__, value.__defaults__, value.__kwdefaults__, vars(value), *held]

    def _name_or_value(self, value: object) -> object:
        """Pickle does not ask `reducer_override` about a built-in container."""
        return self._outside.get(id(value), value) if isinstance(value, list | dict | set) else value


def _public_name(value: Any) -> str | None:
    if isinstance(value, Context) or is_app_step(value):
        return type(value).__name__
    if isinstance(value, ModuleType | type):
        return value.__name__
    if not callable(value) or not isinstance(name := getattr(value, "__qualname__", None), str):
        return None
    found: object = sys.modules.get(getattr(value, "__module__", None) or "")
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is value else None


def _closure(fn: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents
