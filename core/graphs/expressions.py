"""Expressions: how a node names the values that it needs. They are data, and never reach `eval`."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError, suggest
from ledgerwork.core.graphs.policy import Model

Operator = Literal["==", "!=", "<", "<=", ">", ">=", "and", "or", "not"]


class Const(Model, frozen=True, kw_only=True, tag="const"):
    json: str


class Ref(Model, frozen=True, kw_only=True, tag="ref"):
    """A node's output, or with no node the run's input, and the keys that lead into it."""

    node: str | None = None
    keys: tuple[str | int, ...] = ()


class ListOf(Model, frozen=True, kw_only=True, tag="list"):
    items: "tuple[Expression, ...]"


class DictOf(Model, frozen=True, kw_only=True, tag="dict"):
    items: "dict[str, Expression]"


class Operation(Model, frozen=True, kw_only=True, tag="op"):
    op: Operator
    items: "tuple[Expression, ...]"


Expression = Const | Ref | ListOf | DictOf | Operation
Lookup = Callable[[str | None], Any]

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def evaluate(expression: Expression, lookup: Lookup) -> Any:
    """The expression's value. Raises `PayloadError`, naming the place, if the data does not fit."""
    if isinstance(expression, Ref):
        return _descend(lookup(expression.node), expression)
    if isinstance(expression, Const):
        return payloads.decode(expression.json)
    if isinstance(expression, DictOf):
        return {key: evaluate(item, lookup) for key, item in expression.items.items()}
    values = (evaluate(item, lookup) for item in expression.items)
    if isinstance(expression, ListOf):
        return list(values)
    if expression.op == "and":
        return all(values)
    if expression.op == "or":
        return any(values)
    if expression.op == "not":
        return not next(values)
    left, right = values
    try:
        return _COMPARISONS[expression.op](left, right)
    except TypeError:
        raise PayloadError(f"{_kind(left)} and {_kind(right)} cannot be compared with {expression.op}.") from None


def references(expression: Expression | None) -> Iterator[Ref]:
    if isinstance(expression, Ref):
        yield expression
    elif expression is not None and not isinstance(expression, Const):
        for item in expression.items.values() if isinstance(expression, DictOf) else expression.items:
            yield from references(item)


def spell(node: str | None, keys: Sequence[str | int]) -> str:
    root = "input" if node is None or node == INPUT_NODE else node
    return root + "".join(map(payloads.spell_key, keys))


# The node that checks a run's input against its model. Users' nodes cannot take the name.
INPUT_NODE = "(input)"


def _descend(value: Any, ref: Ref) -> Any:
    for depth, key in enumerate(ref.keys):
        try:
            if isinstance(value, str):
                raise TypeError  # text is not a list of letters
            value = value[str(key) if isinstance(value, dict) else key]
        except (LookupError, TypeError):
            place = spell(ref.node, ref.keys[:depth])
            if isinstance(value, dict):
                raise PayloadError(f"{place} has no field {key!r}.{suggest(str(key), value)}") from None
            raise PayloadError(f"{place} is {_kind(value)}, so it has no {key!r}.") from None
    return value


def _kind(value: object) -> str:
    if isinstance(value, list):
        return f"a list of {len(value):,}"
    return "null" if value is None else f"a value of type {type(value).__name__}"
