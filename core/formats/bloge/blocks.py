"""Compiling the members of a graph or a body, and the control flow: `branch`, `foreach` and `loop`."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from ledgerwork.core.formats.bloge import computed_nodes, operators, waits
from ledgerwork.core.formats.bloge.declared_types import ANYTHING, Shape, exactly
from ledgerwork.core.formats.bloge.entries import MEMBERS, arms, choice, settings
from ledgerwork.core.formats.bloge.options import count, dependencies, milliseconds
from ledgerwork.core.formats.bloge.scopes import Meaning, Scope
from ledgerwork.core.formats.bloge.source import ABSENT, InvalidFile, Syntax, Wrong
from ledgerwork.core.formats.bloge.values import apply, condition, const, fields, is_constant, operand, value
from ledgerwork.core.graphs.expressions import NOTHING, DictOf, Each, Expression, Ref, Var, When
from ledgerwork.core.graphs.model import Graph, uses
from ledgerwork.core.graphs.nodes import Block, Choice, Guard, Loop, Map, Node

DEFAULT_MAX_ITERATIONS = 100
# Each suggestion reads every name, and nobody reads more mistakes than this at once.
_MOST_MISTAKES = 20
_LONGEST_PREFIX = 100


def members_of(entries: Iterable[Syntax]) -> list[Syntax]:
    """The named members: all but branches."""
    return [entry for entry in entries if entry.kind in MEMBERS and entry.kind != "branch"]


def declare(entries: Iterable[Syntax], scope: Scope) -> dict[str, Meaning]:
    """Bind the members' names before compiling any, since a member may refer to a later one."""
    found: dict[str, Meaning] = {}
    for member in members_of(entries):
        own = member.parts[0]
        if own.text in found or own.text == "ctx":
            raise Wrong(own, "duplicate-node", f"The name {own.text!r} is taken. Give this node another.")
        # The graph has one namespace, while each body of the file has its own.
        qualified = scope.owner and own.text in scope.unit.repeated
        name = _unique_name(f"{str(scope.owner)[-_LONGEST_PREFIX:]}.{own.text}" if qualified else own.text, own, scope)
        found[own.text] = Meaning(_output(name, member), _shape(member, scope), name)
        for inner in members_of(member.parts):
            detail = f"{inner.parts[0].text!r} exists only inside {own.text!r}. Outside, use {own.text}.output."
            scope.hidden.setdefault(inner.parts[0].text, detail)
    return found


def compile_block(entries: Iterable[Syntax], own: dict[str, Meaning], scope: Scope) -> tuple[Node, ...]:
    """A member with a mistake is reported and left out, so that one compilation finds every mistake."""
    nodes: list[Node] = []
    first: dict[str, str] = {}  # a member may become several nodes, and a branch must hold back the first
    guards: dict[str, list[Guard]] = {}
    for entry in (entry for entry in entries if entry.kind in MEMBERS):
        name = None if entry.kind == "branch" else own[entry.parts[0].text].node
        with _collect_mistakes(scope, name):
            if name is None:
                nodes.append(_branch(entry, own, scope, guards))
                continue
            made = _COMPILERS[entry.kind](name, entry, scope)
            first[made[0].name] = name
            nodes += made
    return tuple(replace(node, guards=tuple(guards.get(first.get(node.name, ""), ()))) for node in nodes)


@contextmanager
def _collect_mistakes(scope: Scope, node: str | None) -> Iterator[None]:
    try:
        yield
    except Wrong as wrong:
        scope.unit.mistakes.append(scope.unit.source.place(wrong, node))
        if len(scope.unit.mistakes) >= _MOST_MISTAKES:
            raise InvalidFile(scope.unit.mistakes) from None


def _unique_name(wanted: str, at: Syntax, scope: Scope) -> str:
    places = scope.unit.places
    name = f"{wanted} #{len(places)}" if wanted in places else wanted
    places[name] = at
    return name


def _shape(member: Syntax, scope: Scope) -> Shape:
    if member.kind == "transform":
        return computed_nodes.transform_shape(member, scope)
    if member.kind == "table":
        return computed_nodes.table_shape(member, scope)
    if member.kind == "loop":
        return exactly({inner.parts[0].text: ANYTHING for inner in members_of(member.parts)})
    declared = [part.parts[0] for part in member.parts if part.kind == "output_type"]
    return scope.unit.shapes.of(declared[0]) if declared else ANYTHING


def _output(name: str, member: Syntax) -> Expression:
    """A map that goes on after failures wraps every item in {ok, output, error}. A foreach wraps only the failed."""
    options = (part.parts for part in member.parts if member.kind == "foreach" and part.kind == "option")
    if not any(key.text == "on_item_failure" and _word(word) == "continue" for key, word in options):
        return Ref(node=name)
    slot = Var(name="(slot)")
    ok, output = (apply("get", slot, const(key), const(name)) for key in ("ok", "output"))
    return Each(method="map", name=slot.name, items=(Ref(node=name), When(items=(ok, output, slot))), lenient=True)


def _word(syntax: Syntax) -> str:
    return syntax.text or "".join(part.text for part in syntax.parts)


def _branch(syntax: Syntax, own: dict[str, Meaning], scope: Scope, guards: dict[str, list[Guard]]) -> Choice:
    mode, subject, *entries = syntax.parts
    inclusive = mode is not ABSENT and choice({"mode": mode.parts[0]}, "mode", "exclusive", "inclusive") == "inclusive"
    name = _unique_name(f"branch on {scope.unit.source.quote(subject)}", syntax, scope)
    cases, otherwise = arms(entries)
    taken: dict[str, list[int]] = {}
    for arm, target in enumerate([*(case.parts[1] for case in cases), *([otherwise] if otherwise else [])]):
        taken.setdefault(scope.node(target), []).append(arm)
        if target.text not in own:
            raise Wrong(target, "out-of-scope", f"A branch leads to nodes beside it, and {target.text!r} is outside.")
    for node, numbers in taken.items():
        guards.setdefault(node, []).append(Guard(choice=name, arms=tuple(numbers)))
    tests = tuple(value(case.parts[0], scope) for case in cases)
    return Choice(name=name, on=operand(subject, scope), cases=tests, inclusive=inclusive)


def _enter(name: str, given: dict[str, Syntax], scope: Scope) -> Scope:
    isolated = choice(given, "scope", "parent", "isolated") == "isolated"
    return dataclasses.replace(scope.isolated() if isolated else scope, owner=name)


def _body(syntax: Syntax, own: dict[str, Meaning], scope: Scope) -> Block:
    if not own:
        raise Wrong(syntax, "incomplete", f"This {syntax.kind} has no node in it.")
    output = DictOf(items={name: meaning.value for name, meaning in own.items()})
    return Block(nodes=compile_block(syntax.parts, own, scope), output=output)


def _foreach(name: str, syntax: Syntax, scope: Scope) -> list[Node]:
    _, variables, over, sequential, *entries = syntax.parts
    given = settings(entries, "a foreach", ("max_concurrency", "batch_size", "on_item_failure", "scope", "depends_on"))
    inner = _enter(name, given, scope)
    own = declare(entries, inner)
    names = dict(own)
    item, index = Ref(node=name, part="item"), Ref(node=name, part="index")
    for variable, ref in zip(variables.parts, (item, index), strict=False):
        if variable.text in names or variable.text == "ctx":
            raise Wrong(variable, "duplicate", f"The name {variable.text!r} is taken. Give this variable another.")
        names[variable.text] = Meaning(ref)
    widths: list[Expression] = [] if sequential is ABSENT else [const(1)]
    for option in (option for option in ("max_concurrency", "batch_size") if option in given):
        width = value(given[option], scope)
        widths.append(const(count(given[option], scope, option, 1)) if is_constant(width) else width)
    node = Map(
        name=name,
        after=dependencies(given, scope),
        over=value(over, scope),
        body=_body(syntax, own, inner.having(names)),
        concurrency=apply("min", *widths) if len(widths) > 1 else widths[0] if widths else None,
        on_failure=choice(given, "on_item_failure", "fail", "continue"),
    )
    return [node]


def _loop(name: str, syntax: Syntax, scope: Scope) -> list[Node]:
    """The graph's carry is {carry, prev}: the file's own carry, and the outputs of the round before."""
    given = settings(syntax.parts[1:], "a loop", ("max_iterations", "delay", "scope", "depends_on"))
    if "until" not in given:
        raise Wrong(syntax, "incomplete", "A loop needs `until`. Without it, it could only use up its rounds and fail.")
    inner = _enter(name, given, scope)
    own = declare(syntax.parts, inner)
    carried = given["carry"].parts[0] if "carry" in given else ABSENT
    keys = [_word(pair.parts[0]) for pair in carried.parts]
    carry, prev = (Ref(node=name, part="carry", keys=(key,)) for key in ("carry", "prev"))
    rounds = {
        "loopIteration": Meaning(Ref(node=name, part="index")),
        "carry": Meaning(carry, exactly(dict.fromkeys(keys, ANYTHING))),
        "prev": Meaning(prev, exactly({key: each.shape | {"node": key} for key, each in own.items()}), lenient=True),
    }
    inner = inner.having(rounds | own)
    limit = given.get("max_iterations")
    following: dict[str, Expression] = {"carry": DictOf(items=fields(carried, inner))}
    loop = Loop(
        name=name,
        after=dependencies(given, scope),
        body=_body(syntax, own, inner),
        until=condition(given["until"].parts[0], inner),
        max_loops=count(limit, scope, "max_iterations", 1) if limit else DEFAULT_MAX_ITERATIONS,
        carry=DictOf(items={"carry": const(dict.fromkeys(keys)), "prev": NOTHING}),
        next=DictOf(items=following),
        delay_ms=milliseconds(given["delay"], scope, "delay", allow_zero=True) if "delay" in given else 0,
    )
    # Only a loop that reads `prev` pays for carrying it.
    used = (ref for node, owners in Graph(name=name, nodes=(loop,)).placed for _, ref in uses(node, owners))
    return [replace(loop, next=DictOf(items=following | {"prev": loop.body.output})) if prev in used else loop]


_COMPILERS: dict[str, Callable[[str, Syntax, Scope], list[Node]]] = {
    "node": operators.node,
    "transform": computed_nodes.transform,
    "table": computed_nodes.table,
    "wait": waits.wait,
    "await": waits.await_,
    "foreach": _foreach,
    "loop": _loop,
}
