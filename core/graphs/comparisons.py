"""Comparing two values by their type: amounts as amounts, times as times, durations as durations.

A value that a step or a model made carries its type. One that came as JSON, from a remote worker or a person, takes
the type that its annotation declares, or else that of the value which it is compared with.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any, Literal
from uuid import UUID

from ledgerwork.core import typed
from ledgerwork.core.durations import to_ms
from ledgerwork.core.errors import InvalidValue, PayloadError
from ledgerwork.core.graphs import decimals

# The type that annotations declare for both sides, or "any" if they declare none.
Declared = Literal["decimal", "datetime", "date", "time", "timedelta", "uuid", "text", "any"]

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
CLASSES: dict[type, Declared] = {
    Decimal: "decimal",
    datetime: "datetime",
    date: "date",
    time: "time",
    timedelta: "timedelta",
    UUID: "uuid",
}
_NAMES = {Decimal: "an amount", datetime: "a datetime", date: "a date", time: "a time", timedelta: "a duration"}
_NAMES |= {str: "text", int: "a number", float: "a number", type(None): "null", dict: "an object", list: "a list"}
_ANNOTATE = (
    "Annotate {} as Decimal, int, datetime or timedelta, in the input= model or in the return type of the step. "
    "To order texts by their letters, annotate them as str. Order anything else in a step."
)


def natural(value: Any) -> Any:
    """The Python value of an amount, a time or a duration. Anything else goes through `typed.opened`."""
    value = typed.unwrapped(value)
    if isinstance(value, typed.Typed) and value.kind in _READERS:
        return Decimal(value.value) if value.kind == "decimal" else _READERS[value.kind](value.value)
    return typed.opened(value)


def equal(one: Any, other: Any, declared: Declared | None = None, each: Callable[[Any], None] | None = None) -> bool:
    """1 equals 1.0, as it does in JSON, and does not equal true. `each` is called on every part compared."""
    one, other = _alike(one, other, declared)
    if each:
        each(one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(equal(*pair, each=each) for pair in zip(one, other, strict=True))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(equal(part, other[key], each=each) for key, part in one.items())
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def order(op: str, left: Any, right: Any, declared: Declared | None = None) -> bool:
    """Raises `PayloadError` rather than guess what a text stands for."""
    left, right = _alike(left, right, declared)
    if isinstance(left, list) and isinstance(right, list):
        unlike = (pair for pair in zip(left, right, strict=False) if not equal(*pair))
        one, other = next(unlike, (len(left), len(right)))
        return order(op, one, other, declared)
    if isinstance(left, str) and isinstance(right, str) and not _orders_as_text(op, left, right, declared):
        raise PayloadError(f'{op} meets two texts of no known type, in which "9" > "10". {_ANNOTATE.format("them")}')
    try:
        return bool(ORDERINGS[op](left, right))
    except TypeError:
        one, other = (_NAMES.get(type(side), type(side).__name__) for side in (left, right))
        if type(left) is type(right) and isinstance(left, datetime | time):
            one, other = f"{one} that has a time zone", "one that has none"
        advice = " " + _ANNOTATE.format("the text") if "text" in (one, other) and None not in (left, right) else ""
        raise PayloadError(f"{one.capitalize()} and {other} cannot be compared with {op}.{advice}") from None


def is_of(value: Any, kind: Declared) -> bool:
    """Whether the value has that type, or can be parsed as it."""
    return CLASSES.get(type(_read(natural(value), kind))) == kind


def _orders_as_text(op: str, left: str, right: str, declared: Declared | None) -> bool:
    """Graphs from 0.1.0 declare no types. They order by text unless parsing would change the answer."""
    if declared is not None:
        return declared == "text"
    for kind in _READERS:
        with suppress(TypeError):
            if ORDERINGS[op](_read(left, kind), _read(right, kind)) != ORDERINGS[op](left, right):
                return False
    return True


def _alike(left: Any, right: Any, declared: Declared | None) -> tuple[Any, Any]:
    left, right = natural(left), natural(right)
    kind = CLASSES.get(type(left)) or CLASSES.get(type(right)) or declared
    return (_read(left, kind), _read(right, kind)) if kind in _READERS else (left, right)


def _read(value: Any, kind: str) -> Any:
    """The value parsed as `kind`, or unchanged if that fails."""
    if type(value) is str or (type(value) in (int, float) and kind in ("decimal", "timedelta")):
        with suppress(ValueError, OverflowError, InvalidValue):
            return _READERS[kind](value)
    return value


def _amount(value: str | float) -> Decimal:
    if isinstance(value, str) and not decimals.is_numeral(value):
        raise ValueError
    return Decimal(repr(value) if isinstance(value, float) else value)


def _duration(value: str | float) -> timedelta:
    if not isinstance(value, str):
        return timedelta(seconds=value)
    if value.startswith(("P", "-P")):
        found: timedelta = _iso_durations().validate_python(value)
        return found
    return timedelta(milliseconds=to_ms(value, "duration", allow_zero=True))


@cache
def _iso_durations() -> Any:
    from pydantic_core import SchemaValidator  # pydantic wrote these durations

    return SchemaValidator({"type": "timedelta"})


_READERS: dict[str, Callable[[Any], Any]] = {
    "decimal": _amount,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": _duration,
    "uuid": UUID,
}
