"""Expressions: how a node names the values that it needs. They are data, and never reach `eval`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from ledgerwork.core import payloads, typed
from ledgerwork.core.errors import PayloadError, suggest
from ledgerwork.core.graphs import comparisons
from ledgerwork.core.graphs.builtins import Budget, call, kind_of, truth
from ledgerwork.core.graphs.policy import Model

Operator = Literal["==", "!=", "<", "<=", ">", ">=", "and", "or", "not"]


class Const(Model, frozen=True, kw_only=True, tag="const"):
    json: str


class Ref(Model, frozen=True, kw_only=True, tag="ref"):
    """A reference to a value of the run, with the keys that lead into it.

    The value is a node's output, or with no node the run's input. Inside a map or loop it can be that node's `item`
    or `carry`, or the `index` of the item or round, from 0. `now` is the time of the decision. `upstream` is the
    outputs, by node, of every node that succeeded upstream of the node `of`.
    """

    node: str | None = None
    part: Literal["output", "item", "carry", "index", "now", "upstream"] = "output"
    keys: tuple[str | int, ...] = ()
    of: str | None = None


class ListOf(Model, frozen=True, kw_only=True, tag="list"):
    items: "tuple[Expression, ...]"


class DictOf(Model, frozen=True, kw_only=True, tag="dict"):
    items: "dict[str, Expression]"


class Operation(Model, frozen=True, kw_only=True, tag="op"):
    op: Operator
    items: "tuple[Expression, ...]"
    of: comparisons.Declared | None = None


class Apply(Model, frozen=True, kw_only=True, tag="apply"):
    """One of the `BUILTINS`. If `lenient`, it is null when its first item is."""

    function: str
    items: "tuple[Expression, ...]"
    lenient: bool = False


class Invoke(Model, frozen=True, kw_only=True, tag="invoke"):
    """A function of the app. That is the user's code, so it may appear only in the inputs of a step."""

    function: str
    items: "tuple[Expression, ...]"


class When(Model, frozen=True, kw_only=True, tag="when"):
    """Pairs of a condition and a value, then a default. Only what is needed is evaluated."""

    items: "tuple[Expression, ...]"


class Coalesce(Model, frozen=True, kw_only=True, tag="coalesce"):
    """The first item that is not null."""

    items: "tuple[Expression, ...]"


class Let(Model, frozen=True, kw_only=True, tag="let"):
    """The last item, in which each name stands for the item at its position. Later items see earlier names."""

    names: tuple[str, ...]
    items: "tuple[Expression, ...]"


class Each(Model, frozen=True, kw_only=True, tag="each"):
    """Goes through the first item, a list, and evaluates the second with `name` standing for the element."""

    method: Literal["map", "filter"]
    name: str
    items: "tuple[Expression, Expression]"
    lenient: bool = False


class Var(Model, frozen=True, kw_only=True, tag="var"):
    name: str


Expression = Const | Ref | Var | ListOf | DictOf | Operation | Apply | Invoke | When | Coalesce | Let | Each
Lookup = Callable[[Ref], Any]
Functions = Mapping[str, Callable[..., Any]]
NOTHING = Const(json="null")
# The node that checks a run's input against its model. Users' nodes cannot take the name.
INPUT_NODE = "(input)"


def evaluate(expression: Expression, lookup: Lookup, functions: Functions | None = None) -> Any:
    """The expression's value, which may be typed. Raises `PayloadError`, naming the place, if the data does not fit.

    Only a worker has the app's `functions`.
    """
    if isinstance(expression, Ref):
        return lookup(expression)
    try:
        return _Evaluation(lookup, functions or {}).value(expression, {})
    except RecursionError:
        raise PayloadError("The expression's values are nested too deeply.") from None


class _Evaluation:
    def __init__(self, lookup: Lookup, functions: Functions) -> None:
        self.lookup, self.functions, self.budget = lookup, functions, Budget()
        self.leaves: dict[Const | Ref, Any] = {}

    def value(self, expression: Expression, names: dict[str, Any]) -> Any:
        self.budget.spend(1)
        if isinstance(expression, Var):
            return names[expression.name]
        if isinstance(expression, Const | Ref):
            # Inside `Each` a leaf is reached once for each element, so it is cached.
            if not names or expression not in self.leaves:
                found = self.lookup(expression) if isinstance(expression, Ref) else payloads.load(expression.json)
                self.leaves[expression] = found
            return self.leaves[expression]
        if isinstance(expression, DictOf):
            return {key: self.value(item, names) for key, item in expression.items.items()}
        values = (self.value(item, names) for item in expression.items)
        match expression:
            case Operation():
                return self._operate(expression, values)
            case Apply():
                first = next(values)
                if first is None and expression.lenient:
                    return None
                return call(expression.function, self.budget, first, *values)
            case ListOf():
                return list(values)
            case Coalesce():
                return next((value for value in values if value is not None), None)
            case When(items=items):
                holding = (at + 1 for at in range(0, len(items) - 1, 2) if truth(self.value(items[at], names)))
                return self.value(items[next(holding, -1)], names)
            case Let():
                return self._let(expression, dict(names))
            case Each():
                return self._each(expression, next(values), dict(names))
            case Invoke():
                return self._invoke(expression.function, list(values))

    def _operate(self, operation: Operation, values: Iterator[Any]) -> bool:
        op = operation.op
        if op in ("and", "or", "not"):
            truths = map(comparisons.natural, values)
            return all(truths) if op == "and" else any(truths) if op == "or" else not next(truths)
        left, right = values
        if op in ("==", "!="):
            if isinstance(left, int | float) and isinstance(right, int | float):
                return (left == right) == (op == "==")  # as in Python, where True is 1
            return comparisons.equal(left, right, operation.of, self.budget.look_at) == (op == "==")
        if type(left) is type(right) and isinstance(left, str | list):
            self.budget.weigh(min(left, right, key=len))
        return comparisons.order(op, left, right, operation.of)

    def _let(self, let: Let, names: dict[str, Any]) -> Any:
        self.budget.spend(len(names))
        for name, item in zip(let.names, let.items, strict=False):
            names[name] = self.value(item, names)
            if not isinstance(item, Const | Ref | Var):
                self.budget.weigh(names[name])  # or each name could double a value's size at no cost
        return self.value(let.items[-1], names)

    def _each(self, each: Each, over: Any, names: dict[str, Any]) -> list[Any] | None:
        over = typed.conceal(typed.opened(over), [(typed.EACH,)] if typed.is_secret(over) else [])
        if over is None and each.lenient:
            return None
        if not isinstance(over, list):
            raise PayloadError(f"Only a list can be gone through, not {kind_of(over)}.")
        self.budget.spend(len(names))
        found = []
        for element in over:
            names[each.name] = element
            result = self.value(each.items[1], names)
            if each.method == "map" or truth(result):
                found.append(result if each.method == "map" else element)
        return found

    def _invoke(self, name: str, arguments: list[Any]) -> Any:
        if name not in self.functions:
            raise PayloadError(f"This worker's app has no function {name!r}.{suggest(name, self.functions)}")
        self.budget.weigh(arguments)
        try:
            return self.functions[name](*arguments)
        except PayloadError:
            raise
        except Exception as error:
            if typed.secrets_in(arguments):  # the error may quote one
                raise PayloadError(f"The function {name} raised {type(error).__name__} on a secret.") from None
            raise PayloadError(f"The function {name} raised {type(error).__name__}: {error}") from error


def walk(expression: Expression | None) -> Iterator[Expression]:
    """The expression and all of its parts, from left to right."""
    pending = [] if expression is None else [expression]
    while pending:
        yield (part := pending.pop())
        if not isinstance(part, Const | Ref | Var):
            pending += reversed(part.items.values() if isinstance(part, DictOf) else part.items)


def references(expression: Expression | None) -> Iterator[Ref]:
    return (part for part in walk(expression) if isinstance(part, Ref))


def spell(ref: Ref) -> str:
    root = ref.part if ref.part != "output" else "input" if ref.node is None or ref.node == INPUT_NODE else ref.node
    return root + "".join(map(payloads.spell_key, ref.keys))


def descend(value: Any, ref: Ref, start: int = 0) -> Any:
    """Follow a reference's keys, of which the first `start` have led to `value`."""
    for depth, key in enumerate(ref.keys[start:], start):
        is_secret, value = typed.is_secret(value), typed.fields(value)
        try:
            if isinstance(value, str):
                raise TypeError  # text is not a list of letters
            value = value[str(key) if isinstance(value, dict) else key]
            value = typed.conceal(value, [()]) if is_secret else value
        except (LookupError, TypeError):
            place = spell(Ref(node=ref.node, part=ref.part, keys=ref.keys[:depth]))
            if isinstance(value, dict):
                raise PayloadError(f"{place} has no field {key!r}.{suggest(str(key), value)}") from None
            raise PayloadError(f"{place} is {kind_of(value)}, so it has no {key!r}.") from None
    return value
