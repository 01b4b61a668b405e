"""The digest of what a plain callable reads from the variables of its durable function, or of a helper.

A retry or a fork may give those variables other values, as when an undone payment gets a new receipt. A recorded result
is then out of date, just as if the call's inputs had changed.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FrameType, FunctionType
from typing import Any

from ledgerwork.api.codecs import ANY
from ledgerwork.api.plain_calls import adapted
from ledgerwork.core import payloads
from ledgerwork.core.runs.effects.idempotency import derive
from ledgerwork.core.size_limits import Limits


def digest(fn: Callable[..., Any], function: Callable[..., Any], limits: Limits) -> str:
    """Empty if it reads no such variable. Values that could not be stored, such as clients, do not count."""
    if not getattr(fn := adapted(fn), "__closure__", None):
        return ""
    scopes = [*_scopes(sys._getframe(1)), *([code] if (code := getattr(adapted(function), "__code__", None)) else [])]
    parts = []
    for name, value in _variables(fn, scopes[::-1], {fn}):
        with suppress(Exception):  # a user's serialiser may raise anything
            parts += [name, payloads.canonical(ANY.encode(value, name, limits, {}))]
    return derive(*parts) if parts else ""


def _scopes(frame: FrameType | None) -> Iterator[CodeType]:
    while frame:
        yield frame.f_code
        frame = frame.f_back


def _variables(fn: Any, scopes: list[CodeType], seen: set[object]) -> Iterator[tuple[str, object]]:
    """`scopes` are the outermost first. What the outermost scope around `fn` closes over is not the run's own."""
    name = fn.__code__.co_qualname
    if not (scope := next((each for each in scopes if name.startswith(f"{each.co_qualname}.<locals>.")), None)):
        return
    for variable, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            if variable in scope.co_freevars:
                continue
            if type(value := cell.cell_contents) is not FunctionType:
                yield variable, value
            elif value not in seen:
                seen.add(value)
                yield from _variables(value, scopes, seen)
