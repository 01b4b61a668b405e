"""Compiling a file's expressions to graph expressions.

A field that is missing is an error, except where the file says what null means: before `??` or `?.`, in
`ifNull`, in a comparison with `null`, and under a type with `?`. There it is read leniently.
"""

import math
from decimal import Decimal
from itertools import groupby

from msgspec.structs import replace

from ledgerwork.core import payloads
from ledgerwork.core.durations import to_ms
from ledgerwork.core.errors import suggest
from ledgerwork.core.formats.bloge import declared_types as types
from ledgerwork.core.formats.bloge.entries import arms, by_name, literal
from ledgerwork.core.formats.bloge.scopes import Meaning, Scope
from ledgerwork.core.formats.bloge.source import Syntax, Wrong, checked_at
from ledgerwork.core.graphs import expressions as e
from ledgerwork.core.graphs.builtins import seconds
from ledgerwork.core.graphs.comparisons import Declared
from ledgerwork.core.graphs.expressions import Expression

# With the least and the most arguments that each takes.
FUNCTIONS = {"max": (1, math.inf), "ifNull": (2, 2), "duration": (1, 1)}
_METHODS = {"split": (1, 1), "filter": (1, 1), "count": (0, 1)}


def const(value: object) -> e.Const:
    return e.Const(json=payloads.dump(value).decode())


def apply(function: str, *items: Expression, lenient: bool = False) -> e.Apply:
    return e.Apply(function=function, items=items, lenient=lenient)


def fields(block: Syntax, scope: Scope) -> dict[str, Expression]:
    return {name: value(entry.parts[1], scope) for name, entry in by_name(block.parts).items()}


def condition(syntax: Syntax, scope: Scope) -> Expression:
    found = value(syntax, scope)
    return found if isinstance(found, e.Operation) else apply("truth", found)


def value(syntax: Syntax, scope: Scope, lenient: bool = False) -> Expression:
    parts = syntax.parts
    match syntax.kind:
        case "true" | "false" | "null":
            return e.Const(json=syntax.text)
        case "number" | "duration":
            return const(_number(syntax))
        case "string":
            return _string(syntax, scope)
        case "list":
            return e.ListOf(items=tuple(value(part, scope) for part in parts[1:]))
        case "object":
            return e.DictOf(items=fields(syntax, scope))
        case "group" if len(parts) == 1:
            return value(parts[0], scope, lenient)
        case "variable" | "member" | "index" | "call":
            return _path(syntax, scope, lenient).value
        case "unary" if parts[0].text == "!":
            return e.Operation(op="not", items=(condition(parts[1], scope),))
        case "unary":
            return _calculate(syntax, "-", const(0), operand(parts[1], scope), scope)
        case "binary":
            return _binary(syntax, scope)
        case "order":
            return _order(parts, scope)
        case "both" | "either":
            items = tuple(condition(part, scope) for part in parts)
            return e.Operation(op="and" if syntax.kind == "both" else "or", items=items)
        case "coalesce":
            return _coalesce(parts, scope, lenient)
        case "ternary":
            return e.When(items=tuple(value(part, scope) for part in parts))
        case "when":
            return _when(parts, scope)
    raise Wrong(syntax, "syntax", "Expected one value. A list goes in [...], and a lambda in filter or count.")


def _number(syntax: Syntax) -> int | float:
    if syntax.kind == "duration":
        with checked_at(syntax):
            return seconds(to_ms(syntax.text, "duration", allow_zero=True))
    number = int(syntax.text) if syntax.text.isdigit() else float(syntax.text)
    if math.isinf(number):
        raise Wrong(syntax, "invalid-value", f"The number {syntax.text} is too large.")
    is_zero = not syntax.text.lower().partition("e")[0].strip("0.")
    if isinstance(number, float) and not is_zero and (not number or Decimal(repr(number)) != Decimal(syntax.text)):
        raise Wrong(syntax, "invalid-value", f"The number {syntax.text} would lose digits. Write it as text.")
    return number


def _string(syntax: Syntax, scope: Scope) -> Expression:
    if all(part.kind == "text" for part in syntax.parts):
        return const(literal(syntax))
    items: list[Expression] = []
    for is_plain, parts in groupby(syntax.parts, lambda part: part.kind == "text"):
        run = list(parts)
        items += [const("".join(part.text for part in run))] if is_plain else [value(part, scope) for part in run]
    return apply("text", *items)


def _binary(syntax: Syntax, scope: Scope) -> Expression:
    left, symbol, right = syntax.parts
    if symbol.text not in ("==", "!="):
        one, other = meaning(left, scope), meaning(right, scope)
        if symbol.text == "+" and (types.is_text(one.shape) or types.is_text(other.shape)):
            return apply("text", one.value, other.value)
        return _calculate(syntax, symbol.text, _as_number(one, left, scope), _as_number(other, right, scope), scope)
    equal = apply("equal", operand(left, scope, right.kind == "null"), operand(right, scope, left.kind == "null"))
    return equal if symbol.text == "==" else e.Operation(op="not", items=(equal,))


def _calculate(syntax: Syntax, symbol: str, left: Expression, right: Expression, scope: Scope) -> Expression:
    """Division is seldom exact, so it gives a plain number even for amounts."""
    exact = symbol != "/" and (_gives_amount(left) or _gives_amount(right))
    amount = const(scope.unit.source.quote(syntax)) if exact else e.NOTHING
    return apply("calculate", left, right, const(symbol), amount)


def _gives_amount(found: Expression) -> bool:
    if not isinstance(found, e.Apply):
        return False
    if found.function == "max":
        return any(map(_gives_amount, found.items))
    return found.function == "amount" or (found.function == "calculate" and found.items[-1] != e.NOTHING)


def meaning(syntax: Syntax, scope: Scope, lenient: bool = False) -> Meaning:
    """The value, with its type if it is known to be text or an amount."""
    if syntax.kind == "group" and len(syntax.parts) == 1:
        return meaning(syntax.parts[0], scope, lenient)
    if syntax.kind == "coalesce":
        parts = [meaning(part, scope, lenient or part is not syntax.parts[-1]) for part in syntax.parts]
        all_text = all(types.is_text(part.shape) for part in parts)
        shape = types.TEXT if all_text else types.AMOUNT if types.is_amount(parts[0].shape) else types.ANYTHING
        return Meaning(e.Coalesce(items=tuple(part.value for part in parts)), shape)
    found = _path(syntax, scope, lenient)
    if syntax.kind == "string" or (isinstance(found.value, e.Apply) and found.value.function == "text"):
        return Meaning(found.value, types.TEXT)
    if types.is_text(found.shape) or types.is_amount(found.shape):
        return Meaning(found.value, found.shape)
    return Meaning(found.value, types.AMOUNT if _gives_amount(found.value) else types.ANYTHING)


def operand(syntax: Syntax, scope: Scope, lenient: bool = False) -> Expression:
    """The value to calculate or compare with. Elsewhere an amount that is text stays as it was written."""
    return _as_number(meaning(syntax, scope, lenient), syntax, scope)


def _as_number(found: Meaning, syntax: Syntax, scope: Scope) -> Expression:
    if types.is_amount(found.shape) and not _gives_amount(found.value):
        return apply("amount", found.value, const(scope.unit.source.quote(syntax)))
    return found.value


def _order(parts: tuple[Syntax, ...], scope: Scope) -> Expression:
    """`a < b < c` is `a < b && b < c`. The operands are named, so that each is evaluated once."""
    operands = [operand(part, scope) for part in parts[::2]]
    names = tuple(f"({position})" for position in range(len(operands)))
    sides = operands if len(operands) == 2 else [e.Var(name=name) for name in names]
    is_declared = any(part.kind != "string" and types.is_text(meaning(part, scope).shape) for part in parts[::2])
    of: Declared = "text" if is_declared or all(map(is_constant, operands)) else "any"
    tests = tuple(
        apply("in", left, right) if symbol.text == "in" else e.Operation(op=symbol.text, items=(left, right), of=of)  # type: ignore[arg-type]
        for left, symbol, right in zip(sides, parts[1::2], sides[1:], strict=False)
    )
    return tests[0] if len(tests) == 1 else e.Let(names=names, items=(*operands, e.Operation(op="and", items=tests)))


def _coalesce(parts: tuple[Syntax, ...], scope: Scope, lenient: bool) -> Expression:
    return e.Coalesce(items=tuple(value(part, scope, lenient or part is not parts[-1]) for part in parts))


def _when(parts: tuple[Syntax, ...], scope: Scope) -> Expression:
    subject = operand(parts[0].parts[0], scope) if parts and parts[0].kind == "subject" else None
    cases, otherwise = arms(parts[1:] if subject else parts)
    items: list[Expression] = []
    for case in cases:
        test, result = (value(part, scope) for part in case.parts)
        items += [apply("equal", e.Var(name="(subject)"), test) if subject else test, result]
    when = e.When(items=(*items, value(otherwise, scope) if otherwise else e.NOTHING))
    return e.Let(names=("(subject)",), items=(subject, when)) if subject else when


def _path(syntax: Syntax, scope: Scope, lenient: bool) -> Meaning:
    """A name, and the fields, elements and methods that follow it."""
    if syntax.kind == "variable":
        return scope.find(syntax)
    if syntax.kind == "call":
        return _call(syntax, scope, lenient)
    if syntax.kind not in ("member", "index"):
        return Meaning(value(syntax, scope, lenient))
    holder, mark, key = syntax.parts
    lenient = lenient or mark.text.startswith("?")
    found = _path(holder, scope, lenient)
    lenient = lenient or found.lenient
    place, shape = scope.unit.source.quote(holder), types.ANYTHING
    if syntax.kind == "member":
        if found.node and key.text == "output":
            return found._replace(node=None, lenient=lenient)
        if key.text == "size" and "size" not in found.shape.get("properties", ()):
            return Meaning(apply("size", found.value, lenient=lenient), lenient=lenient)
        shape = types.field_of(found.shape, key.text, key, place)
        lenient = lenient or types.is_optional(shape)
    index = const(key.text) if syntax.kind == "member" else value(key, scope)
    plain = payloads.decode(index.json) if isinstance(index, e.Const) else None
    is_key = type(plain) is str or (type(plain) is int and plain < 2**31)
    if isinstance(found.value, e.Ref) and is_key and not lenient:
        return Meaning(replace(found.value, keys=(*found.value.keys, plain)), shape)
    read = apply("get", found.value, index, const(place), const(lenient), lenient=lenient)
    return Meaning(read, shape, shape.get("node"), lenient)


def _call(syntax: Syntax, scope: Scope, lenient: bool) -> Meaning:
    callee, arguments = syntax.parts[0], syntax.parts[1:]
    if callee.kind == "member":
        return _method(callee, arguments, scope, lenient)
    if callee.kind != "variable":
        raise Wrong(callee, "syntax", "Only a function can be called. Is a comma missing after this?")
    name, functions = callee.text, scope.unit.host.functions if scope.unit.host else {}
    if name in functions:
        if problem := functions[name](len(arguments)):
            raise Wrong(callee, "invalid-value", problem)
        return Meaning(e.Invoke(function=name, items=tuple(value(argument, scope) for argument in arguments)))
    if name not in FUNCTIONS:
        detail = f"The function {name!r} is neither built in nor declared by the app with @app.function."
        raise Wrong(callee, "unsupported", detail + suggest(name, [*FUNCTIONS, *functions]))
    _count_arguments(callee, arguments, *FUNCTIONS[name])
    if name == "ifNull":
        return Meaning(_coalesce(arguments, scope, lenient))
    call = apply(name, *(operand(argument, scope) for argument in arguments))
    if all(isinstance(item, e.Const) for item in call.items):
        return Meaning(const(work_out(call, syntax)))
    return Meaning(call)


def _method(callee: Syntax, arguments: tuple[Syntax, ...], scope: Scope, lenient: bool) -> Meaning:
    holder, mark, name = callee.parts
    if name.text not in _METHODS:
        raise Wrong(name, "unsupported", f"The method {name.text!r} is not supported.{suggest(name.text, _METHODS)}")
    _count_arguments(name, arguments, *_METHODS[name.text])
    lenient = lenient or mark.text == "?."
    found = _path(holder, scope, lenient)
    result, lenient = found.value, lenient or found.lenient
    if name.text == "split":
        return Meaning(apply("split", result, value(arguments[0], scope), lenient=lenient), lenient=lenient)
    variable, test = _lambda(arguments[0], scope) if arguments else ("(element)", const(True))
    result = e.Each(method="filter", name=variable, items=(result, test), lenient=lenient)
    return Meaning(apply("size", result, lenient=lenient) if name.text == "count" else result, lenient=lenient)


def _lambda(syntax: Syntax, scope: Scope) -> tuple[str, Expression]:
    if syntax.kind == "lambda":
        head, body = syntax.parts
        variables = head.parts if head.kind == "group" else (head,)
        if [variable.kind for variable in variables] == ["variable"]:
            return variables[0].text, value(body, scope.with_variables(variables[0].text))
    raise Wrong(syntax, "invalid-value", "Expected a lambda with one parameter, such as `x -> x > 0`.")


def _count_arguments(name: Syntax, arguments: tuple[Syntax, ...], least: int, most: float) -> None:
    if not least <= len(arguments) <= most:
        wanted = str(least) if least == most else f"at least {least}" if len(arguments) < least else f"at most {most}"
        raise Wrong(name, "invalid-value", f"{name.text} is given {len(arguments)} arguments, and takes {wanted}.")


def is_constant(expression: Expression) -> bool:
    return not any(isinstance(part, e.Ref | e.Invoke) for part in e.walk(expression))


def work_out(expression: Expression, at: Syntax) -> object:
    """The value of an expression that must be known before any run."""
    if not is_constant(expression):
        raise Wrong(at, "invalid-value", "This must be a constant. It cannot depend on the run.")
    with checked_at(at):
        return e.evaluate(expression, lambda _: None)
