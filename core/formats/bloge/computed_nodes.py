"""`transform` and `decision_table`: nodes that are one expression."""

from ledgerwork.core.errors import suggest
from ledgerwork.core.formats.bloge.declared_types import Shape, exactly, is_optional
from ledgerwork.core.formats.bloge.entries import arms, by_name, choice
from ledgerwork.core.formats.bloge.scopes import Meaning, Scope
from ledgerwork.core.formats.bloge.source import Syntax, Wrong
from ledgerwork.core.formats.bloge.values import apply, condition, const, is_constant, meaning, operand, value, work_out
from ledgerwork.core.graphs.expressions import DictOf, Each, Expression, Let, ListOf, Operation, Var, When, walk
from ledgerwork.core.graphs.nodes import Compute, Node

_HITS = Var(name="(hits)")
_RULE = Var(name="(rule)")


def transform_shape(syntax: Syntax, scope: Scope) -> Shape:
    results = by_name(entry for entry in syntax.parts[1:] if entry.kind == "result")
    return exactly({name: scope.unit.shapes.of(entry.parts[1]) for name, entry in results.items()})


def transform(name: str, syntax: Syntax, scope: Scope) -> list[Node]:
    lets: dict[str, Expression] = {}
    variables: dict[str, Meaning] = {}
    scope = scope.having(variables)
    for variable, entry in by_name(entry for entry in syntax.parts[1:] if entry.kind == "let").items():
        found = meaning(entry.parts[1], scope)
        lets[variable], variables[variable] = found.value, Meaning(Var(name=variable), found.shape)
    results = {}
    for field, entry in by_name(entry for entry in syntax.parts[1:] if entry.kind == "result").items():
        _, declared, expression = entry.parts
        results[field] = _typed(expression, scope, scope.unit.shapes.of(declared), f"{name}.{field}")
    return [Compute(name=name, value=_let(lets, DictOf(items=results)))]


def table_shape(syntax: Syntax, scope: Scope) -> Shape:
    shape = scope.unit.shapes.of(syntax.parts[3])
    if syntax.parts[2].text == "collect":
        return exactly({"items": {}})
    return shape if _is_object(shape) else exactly({"value": shape})


def table(name: str, syntax: Syntax, scope: Scope) -> list[Node]:
    _, header, hit, declared, *entries = syntax.parts
    policy = choice({"hit": hit}, "hit", "first", "unique", "collect")
    shape = scope.unit.shapes.of(declared)
    given = {parameter: entry.parts[1] for parameter, entry in by_name(header.parts).items()}
    parameters = {parameter: operand(each, scope) for parameter, each in given.items()}
    # Renamed, so that a parameter's value cannot refer to earlier parameters.
    variables = {parameter: Var(name=f"(parameter {parameter})") for parameter in parameters}
    inner = scope.having({key: Meaning(variables[key], meaning(each, scope).shape) for key, each in given.items()})
    rules, otherwise = arms(entries)
    tests = [_test(rule.parts[0], variables, inner) for rule in rules]
    results = [_typed(rule.parts[1], inner, shape, f"The result of {name}") for rule in rules]
    default = _typed(otherwise, inner, shape, f"The result of {name}") if otherwise else None
    inputs = DictOf(items=dict(variables))
    no_match = apply("fail", const("no_match"), const(f"No rule of {name} matches "), inputs)
    found: Expression
    if policy == "first":
        found = _first(tests, results, default or no_match)
    else:
        is_rule: list[Expression] = [apply("equal", _RULE, const(n + 1)) for n in range(len(rules))]
        holding = ListOf(items=tuple(When(items=(test, const(n + 1), const(0))) for n, test in enumerate(tests)))
        hits = Each(method="filter", name=_RULE.name, items=(holding, Operation(op=">", items=(_RULE, const(0)))))
        picked = Each(method="map", name=_RULE.name, items=(_HITS, _first(is_rule, results, no_match)))
        none, several = (Operation(op=op, items=(apply("size", _HITS), const(1))) for op in ("<", ">"))
        if policy == "collect":
            found = When(items=(none, ListOf(items=(default,) if default else ()), picked))
        else:
            clash = apply("fail", const("not_unique"), const(f"Several rules of {name} match: "), _HITS)
            only = apply("get", picked, const(0), const(name))
            found = When(items=(none, default or no_match, several, clash, only))
        found = _let({_HITS.name: hits}, found)
    if policy == "collect" or not _is_object(shape):
        found = DictOf(items={"items" if policy == "collect" else "value": found})
    return [Compute(name=name, value=_let({variables[key].name: item for key, item in parameters.items()}, found))]


def _test(conditions: Syntax, variables: dict[str, Var], scope: Scope) -> Expression:
    tests = []
    for parameter, entry in by_name(conditions.parts).items():
        if parameter not in variables:
            detail = f"The table has no parameter {parameter!r}.{suggest(parameter, variables)}"
            raise Wrong(entry, "unknown-field", detail)
        test = value(entry.parts[1], scope)
        tests.append(
            apply("equal", variables[parameter], test) if _is_fixed(test) else condition(entry.parts[1], scope)
        )
    return Operation(op="and", items=tuple(tests))


def _first(tests: list[Expression], results: list[Expression], otherwise: Expression) -> When:
    return When(items=(*(item for pair in zip(tests, results, strict=True) for item in pair), otherwise))


def _typed(syntax: Syntax, scope: Scope, shape: Shape, place: str) -> Expression:
    """The value with a check of its type: at compile time for a constant, else in the run."""
    found = value(syntax, scope, is_optional(shape))
    if not shape:
        return found
    checked = apply("conform", found, const(shape), const(place))
    if not _is_fixed(found):
        return checked
    work_out(checked, syntax)
    return found


def _is_fixed(expression: Expression) -> bool:
    return is_constant(expression) and not any(isinstance(part, Var) for part in walk(expression))


def _is_object(shape: Shape) -> bool:
    return bool(shape["type"][0] == "object")


def _let(values: dict[str, Expression], body: Expression) -> Expression:
    return Let(names=tuple(values), items=(*values.values(), body)) if values else body
