"""Expressions: how a node names the values that it needs. They are data, and never reach `eval`."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal

from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError, suggest
from ledgerwork.core.graphs.policy import Model

Operator = Literal["==", "!=", "<", "<=", ">", ">=", "and", "or", "not"]


class Const(Model, frozen=True, kw_only=True, tag="const"):
    json: str


class Ref(Model, frozen=True, kw_only=True, tag="ref"):
    """A value of the run, and the keys that lead into it.

    That is a node's output, or with no node the run's input. Inside a map or loop it can be that node's
    `item` or `carry`, and the `index` of the item or round, from 0. `now` is the time of the decision.
    """

    node: str | None = None
    part: Literal["output", "item", "carry", "index", "now"] = "output"
    keys: tuple[str | int, ...] = ()


class ListOf(Model, frozen=True, kw_only=True, tag="list"):
    items: "tuple[Expression, ...]"


class DictOf(Model, frozen=True, kw_only=True, tag="dict"):
    items: "dict[str, Expression]"


class Operation(Model, frozen=True, kw_only=True, tag="op"):
    op: Operator
    items: "tuple[Expression, ...]"


Expression = Const | Ref | ListOf | DictOf | Operation
Lookup = Callable[[Ref], Any]
NOTHING = Const(json="null")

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
        return lookup(expression)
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


def spell(ref: Ref) -> str:
    root = ref.part if ref.part != "output" else "input" if ref.node is None or ref.node == INPUT_NODE else ref.node
    return root + "".join(map(payloads.spell_key, ref.keys))


# The node that checks a run's input against its model. Users' nodes cannot take the name.
INPUT_NODE = "(input)"


def descend(value: Any, ref: Ref, start: int = 0) -> Any:
    """Follow a reference's keys, of which the first `start` have led to `value`."""
    for depth, key in enumerate(ref.keys[start:], start):
        try:
            if isinstance(value, str):
                raise TypeError  # text is not a list of letters
            value = value[str(key) if isinstance(value, dict) else key]
        except (LookupError, TypeError):
            place = spell(Ref(node=ref.node, part=ref.part, keys=ref.keys[:depth]))
            if isinstance(value, dict):
                raise PayloadError(f"{place} has no field {key!r}.{suggest(str(key), value)}") from None
            raise PayloadError(f"{place} is {_kind(value)}, so it has no {key!r}.") from None
    return value


def _kind(value: object) -> str:
    if isinstance(value, list):
        return f"a list of {len(value):,}"
    return "null" if value is None else f"a value of type {type(value).__name__}"
