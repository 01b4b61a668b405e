"""The digest of the values that a plain callable holds besides its inputs: in a closure, as defaults, or as `self`.

A retry or a fork may give it other values, as when an undone payment gets a new receipt. A recorded result is then out
of date, just as if the call's inputs had changed.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from ledgerwork.api.codecs import ANY
from ledgerwork.api.context import Context
from ledgerwork.api.plain_calls import adapted_once, is_app_step
from ledgerwork.core import payloads
from ledgerwork.core.runs.effects.idempotency import derive
from ledgerwork.core.runs.state.step import UNCOMPARABLE
from ledgerwork.core.size_limits import Limits


def digest(fn: Callable[..., Any], function: Callable[..., Any], limits: Limits) -> str:
    """Empty if it holds nothing, and `UNCOMPARABLE` if it holds something that could not be stored."""
    if type(fn) is FunctionType and not (fn.__closure__ or fn.__defaults__ or fn.__kwdefaults__):
        return ""
    try:
        parts = [*_Walk(function, limits).parts(fn)]
    except Exception:  # a user's serialiser may raise anything
        return UNCOMPARABLE
    return derive(*parts)


class _Walk:
    """Code counts by its name. So does an object that the durable function has from outside, such as a client."""

    def __init__(self, function: Callable[..., Any], limits: Limits) -> None:
        self._function, self._limits, self._seen = function, limits, set[int]()

    def parts(self, value: Any) -> Iterator[bytes | str]:
        if type(value) in (str, int, bool, type(None)):
            yield repr(value)
        elif name := _public_name(value) or self._outer_name(value):
            yield name
        elif (held := _held(value)) is None:
            yield payloads.canonical(ANY.encode(value, "", self._limits, {}))
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            for each in held:
                yield from self.parts(each)

    def _outer_name(self, value: object) -> str | None:
        if type(function := self._function) is not FunctionType:
            return None
        outside = (*_closure(function), *function.__globals__.items())
        return next((f"<{name}>" for name, each in outside if each is value), None)


def _public_name(value: Any) -> str | None:
    if isinstance(value, Context) or is_app_step(value):
        return f"<{type(value).__name__}>"
    if isinstance(value, ModuleType):
        return f"<{value.__name__}>"
    if not callable(value) or not isinstance(name := getattr(value, "__qualname__", None), str):
        return None
    found: object = sys.modules.get(getattr(value, "__module__", None) or "")
    for part in name.split("."):
        found = getattr(found, part, None)
    return f"<{name}>" if found is value else None


def _held(value: Any) -> list[object] | None:
    """What a callable holds. None for data, and for a callable of any other kind."""
    if (inner := adapted_once(value)) is not None:
        return [inner]
    if type(value) is partial:
        return [value.func, *value.args, *(part for pair in sorted(value.keywords.items()) for part in pair)]
    if isinstance(value, MethodType | BuiltinMethodType):
        return [value.__name__, value.__self__]
    if type(value) is FunctionType:
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return [value.__qualname__, *defaults, *(each for _, each in _closure(value))]
    return None


def _closure(fn: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents
