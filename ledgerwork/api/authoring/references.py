"""References: stand-ins for values that will exist only when a run gets there."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from ledgerwork.api.codecs import ANY, Codec
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.graphs.expressions import Const, DictOf, Expression, ListOf, Operation, Operator, Ref
from ledgerwork.core.graphs.validator import InvalidWorkflow
from ledgerwork.core.size_limits import Limits

# Nodes can be renamed until the graph is complete, so an expression is built only then.
Lazy = Callable[[], Expression]


class Source:
    """What a reference points into: a node's output, a loop's carry, or the run's input."""

    def __init__(self, limits: Limits, ref: Callable[[tuple[str | int, ...]], Ref]) -> None:
        self.limits, self.ref = limits, ref


def _binary(op: Operator) -> Callable[["Reference", object], "Reference"]:
    return lambda self, other: self._combine(op, self, other)


class Reference:
    """A value that exists only at run time. You can index it, compare it, and combine it with & | ~."""

    def __init__(self, source: Source, keys: tuple[str | int, ...] = (), operation: Lazy | None = None) -> None:
        self._source, self._keys, self._operation = source, keys, operation

    def _expression(self) -> Expression:
        return self._operation() if self._operation else self._source.ref(self._keys)

    def __getitem__(self, key: str | int) -> "Reference":
        if self._operation or isinstance(key, bool) or not isinstance(key, str | int):
            raise InvalidWorkflow(f"A reference is indexed by a field's name or a position, not by {key!r}.")
        return Reference(self._source, (*self._keys, key))

    def __invert__(self) -> "Reference":
        return self._combine("not", self)

    def _combine(self, op: Operator, *operands: object) -> "Reference":
        items = [compile_value(operand, "operand", self._source.limits) for operand in operands]
        return Reference(self._source, operation=lambda: Operation(op=op, items=tuple(item() for item in items)))

    __eq__, __ne__ = _binary("=="), _binary("!=")  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __and__, __or__ = _binary("and"), _binary("or")
    __rand__, __ror__ = __and__, __or__
    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise _too_early("decide an `if`, `while`, `and`, `or` or `not`", "Use flow.branch, and & | ~ to combine.")

    def __iter__(self) -> Iterator[Any]:
        raise _too_early("be looped over or unpacked", "Use flow.map.")

    def _computed(self, *_: object) -> NoReturn:
        raise _too_early("be computed with, or put into text", "Pass it to a step, and do that there.")

    __str__ = __format__ = __len__ = __int__ = __float__ = __neg__ = __contains__ = _computed
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _computed
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = _computed

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise _NoAttribute(f"A reference has no attribute {name!r}. For a field of its value, write [{name!r}].")

    def __repr__(self) -> str:
        return "<a reference to a value that exists only at run time>"


class _NoAttribute(InvalidWorkflow, AttributeError):
    pass


def _too_early(what: str, instead: str) -> InvalidWorkflow:
    return InvalidWorkflow(f"A reference has no value while the graph is being built, so it cannot {what}. {instead}")


def compile_value(value: object, place: str, limits: Limits, codec: Codec = ANY, *, is_output: bool = False) -> Lazy:
    """Compile a reference, a constant, or a dict or list of those. A fallback `is_output` of `codec`."""
    if isinstance(value, Reference):
        return value._expression
    if not _holds_reference(value, limits.depth, set()):
        constant = Const(json=codec.encode(value, place, limits, None if is_output else {}).decode())
        return lambda: constant

    def part(key: str | int, item: object, where: str) -> Lazy:
        return compile_value(item, where, limits, Codec(codec.shape.input_at(key)), is_output=is_output)

    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise InvalidValue(f"{place} holds references, so its keys must be strings.")
        fields = {key: part(key, item, f"{place}.{key}") for key, item in value.items()}
        return lambda: DictOf(items={key: item() for key, item in fields.items()})
    assert isinstance(value, list | tuple)
    items = [part(index, item, f"{place}[{index}]") for index, item in enumerate(value)]
    return lambda: ListOf(items=tuple(item() for item in items))


def _holds_reference(value: object, depth: int, seen: set[int]) -> bool:
    if not isinstance(value, dict | list | tuple) or id(value) in seen or not depth:
        return isinstance(value, Reference)
    seen.add(id(value))
    items = value.values() if isinstance(value, dict) else value
    return any(_holds_reference(item, depth - 1, seen) for item in items)
