"""The built-in functions of expressions. Each charges its work to a `Budget`."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ledgerwork.core import payloads, typed
from ledgerwork.core.durations import read_ms
from ledgerwork.core.errors import InvalidValue, PayloadError, suggest
from ledgerwork.core.graphs import comparisons, decimals
from ledgerwork.core.names import shorten

# Expressions are evaluated while a run is locked. This is enough to filter the largest map's output.
MOST_WORK = 2_000_000
# Making text costs a unit for this many characters, so the same limit bounds memory.
_CHARACTERS_MADE = 8
_CHARACTERS_READ = 512
# Past this, multiplying and dividing no longer take constant time.
MOST_DIGITS = 500
_LARGEST = 10**MOST_DIGITS
_JSON_TYPES = {type(None): "null", bool: "boolean", str: "string", list: "array", dict: "object"}


class Verdict(PayloadError):
    """An expression called `fail`. `reason` is a short code, such as "no_match"."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class Budget:
    """The work that one evaluation may still do: a unit for each operation, and for each element it touches."""

    def __init__(self) -> None:
        self.left = MOST_WORK

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left < 0:
            raise PayloadError(f"The expression takes more than {MOST_WORK:,} operations. Move the work into a step.")

    def look_at(self, value: Any) -> None:
        """Charge for a value, but not for its elements."""
        self.spend(1)
        if isinstance(value, str | int):
            self.weigh(value)

    def weigh(self, value: Any, characters: int = _CHARACTERS_READ) -> None:
        """Charge for a value and everything in it."""
        pending = [value]
        while pending:
            value = typed.opened(pending.pop())
            if isinstance(value, dict | list):
                self.spend(len(value))
                pending += [*value, *value.values()] if isinstance(value, dict) else value
            elif isinstance(value, str):
                self.spend(len(value) // characters)
            elif isinstance(value, int):
                self.spend(value.bit_length() // 8)


def kind_of(value: object) -> str:
    value = typed.opened(value)
    if isinstance(value, list):
        return f"a list of {len(value):,}"
    return "null" if value is None else f"a value of type {type(value).__name__}"


def truth(value: Any) -> bool:
    if (value := typed.opened(value)) is None or isinstance(value, bool):
        return bool(value)
    raise PayloadError(f"A condition must be true, false or null, not {kind_of(value)}.")


def get(budget: Budget, value: Any, key: Any, place: str, lenient: bool = False) -> Any:
    """A field or an element of the value that is called `place`. If `lenient`, what is missing is null."""
    if not (isinstance(key, str) or (type(key) is int and abs(key) < _LARGEST)):
        raise PayloadError(f"An index into {place} must be text or a whole number, not {kind_of(key)}.")
    budget.weigh(key)
    if isinstance(value := typed.fields(value), dict):
        if str(key) in value or lenient:
            return value.get(str(key))
        shown = shorten(str(key), 100)
        raise PayloadError(f"{place} has no field {shown!r}.{suggest(shown, value)}")
    if isinstance(value, list) and isinstance(key, int):
        if -len(value) <= key < len(value):
            return value[key]
        if lenient:
            return None
    raise PayloadError(f"{place} is {kind_of(value)}, so it has no {shorten(repr(key), 100)}.")


def _size(budget: Budget, value: Any) -> Any:
    if not isinstance(value, str | list | dict):
        raise PayloadError(f"Only text, a list or an object has a size, not {kind_of(value)}.")
    return value.get("size", len(value)) if isinstance(value, dict) else len(value)


def _equal(budget: Budget, one: Any, other: Any) -> bool:
    return comparisons.equal(one, other, each=budget.look_at)


def _within(budget: Budget, value: Any, among: Any) -> bool:
    if isinstance(among := typed.opened(among), list):
        return any(_equal(budget, value, item) for item in among)
    if isinstance(among, dict | str) and isinstance(value := typed.opened(value), str):
        budget.weigh(among if isinstance(among, str) else value)
        return value in among
    raise PayloadError(f"`in` cannot look for {kind_of(value)} in {kind_of(among)}.")


def _text(budget: Budget, *values: Any) -> str:
    budget.weigh(list(values), _CHARACTERS_MADE)
    shown = (typed.shown(value, reveal=True) for value in values)
    return "".join(v if isinstance(v, str) else "" if v is None else payloads.show(v).decode() for v in shown)


def _number(symbol: str, value: Any) -> Any:
    if type(value) not in (int, float):
        raise PayloadError(f"{symbol} needs numbers, not {kind_of(value)}.")
    if not abs(value) < _LARGEST:
        raise PayloadError(f"{symbol} meets a number that is too large.")
    return value


def _arithmetic(symbol: str, compute: Callable[[Any, Any], Any], budget: Budget, left: Any, right: Any) -> Any:
    if symbol == "+" and (isinstance(left, str) or isinstance(right, str)):
        return _text(budget, left, right)
    try:
        return _number(symbol, compute(_number(symbol, left), _number(symbol, right)))
    except ZeroDivisionError:
        raise PayloadError(f"{symbol} cannot divide by zero.") from None
    except OverflowError:
        return _number(symbol, math.inf)


def _calculate(budget: Budget, left: Any, right: Any, symbol: str, amount: str | None) -> Any:
    """Decimal arithmetic. If the result is an amount, `amount` names it in errors."""
    has_text = isinstance(left, str) or isinstance(right, str)
    if symbol == "+" and has_text and decimals.is_numeral(left) and decimals.is_numeral(right):
        raise PayloadError(
            "+ meets text that spells a number, which it could add or join. "
            'Declare it as Decimal to add it, or write "${a}${b}" to join it.'
        )
    compute = partial(decimals.calculate, _OPERATIONS[symbol], amount=amount)
    return _arithmetic(symbol, compute, budget, left, right)


def _divide(left: Any, right: Any) -> Any:
    return left // right if type(left) is type(right) is int and left % right == 0 else left / right


def _remainder(left: Any, right: Any) -> Any:
    """The result has the sign of `left`."""
    return abs(left) % abs(right) * (-1 if left < 0 else 1)


def _extreme(choose: Callable[[list[Any]], Any], budget: Budget, *values: Any) -> Any:
    numbers = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    if not numbers:
        raise PayloadError(f"{choose.__name__} needs at least one number.")
    budget.spend(len(numbers))
    return choose([_number(choose.__name__, typed.opened(number)) for number in numbers])


def seconds(ms: int) -> int | float:
    """A duration as expressions hold it: steps, timers and arithmetic all understand a number of seconds."""
    return ms / 1000 if ms % 1000 else ms // 1000


def _duration(budget: Budget, text: Any) -> int | float:
    budget.weigh(text)
    try:
        ms = read_ms(text, "duration") if isinstance(text, str) else None
    except InvalidValue as error:
        raise PayloadError(str(error)) from None
    if ms is None:
        shown = repr(shorten(text, 100)) if isinstance(text, str) else kind_of(text)
        raise PayloadError(f'duration needs text such as "PT5S", "1h30m" or "2 days", not {shown}.')
    return seconds(math.floor(round(ms, 6)))


def _split(budget: Budget, text: Any, separator: Any) -> list[str]:
    if not (isinstance(text, str) and isinstance(separator, str)):
        raise PayloadError(f"split needs text and a separator, not {kind_of(text)} and {kind_of(separator)}.")
    budget.spend(len(text) // _CHARACTERS_MADE + text.count(separator))
    return text.split(separator) if separator else list(text)


def _conform(budget: Budget, whole: Any, shape: Any, place: str) -> Any:
    """The value, if it fits `shape`: a JSON Schema of `type`, `properties` and `required`."""
    budget.spend(1)
    value = typed.opened(whole)
    kinds = {_JSON_TYPES.get(type(value)) or ("number" if value % 1 else "integer")}
    kinds |= {"number"} if "integer" in kinds else set()
    if "type" in shape and kinds.isdisjoint(shape["type"]):
        raise PayloadError(f"{place} is declared as {' or '.join(shape['type'])}, but is {kind_of(value)}.")
    if "decimal" in shape and (problem := decimals.flaw(value)):
        raise PayloadError(f"{place} is declared as Decimal, but {problem}.")
    for name, inner in shape.get("properties", {}).items() if value is not None else ():
        _conform(budget, get(budget, value, name, place, name not in shape["required"]), inner, f"{place}.{name}")
    return whole


def _fail(budget: Budget, reason: str, *message: Any) -> None:
    raise Verdict(shorten(_text(budget, *typed.shown([*message])), 1000), reason)


_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "%": _remainder}

BUILTINS: dict[str, Callable[..., Any]] = {
    "calculate": _calculate,
    "amount": lambda _, value, place: decimals.number_of(value, place),
    # Floating-point arithmetic, kept for stored graphs: each attempt of a step must get the same inputs.
    "+": partial(_arithmetic, "+", operator.add),
    "-": partial(_arithmetic, "-", operator.sub),
    "*": partial(_arithmetic, "*", operator.mul),
    "/": partial(_arithmetic, "/", _divide),
    "%": partial(_arithmetic, "%", _remainder),
    "equal": _equal,
    "in": _within,
    "truth": lambda _, value: truth(value),
    "get": get,
    "size": _size,
    "text": _text,
    "max": partial(_extreme, max),
    "min": partial(_extreme, min),
    "duration": _duration,
    "split": _split,
    "conform": _conform,
    "fail": _fail,
}

# These take typed values as they are. The others get them through `typed.opened`.
_TAKE_TYPED = {"equal", "in", "get", "text", "conform", "fail"}


def call(name: str, budget: Budget, *values: Any) -> Any:
    """A result computed from a secret is a secret too, unless it is a boolean."""
    opened = [value if name in _TAKE_TYPED else typed.opened(value) for value in values]
    if name == "get":
        opened[1] = typed.opened(values[1])
    has_secret = any(map(typed.is_secret, typed.typed_parts([*values]) if name == "text" else values))
    try:
        result = BUILTINS[name](budget, *opened)
    except PayloadError:
        if has_secret and name not in _TAKE_TYPED:  # the error may quote it
            raise PayloadError(f"{name} cannot work on its values, of which one is a secret.") from None
        raise
    return typed.conceal(result, [()]) if has_secret and not isinstance(result, bool) else result
