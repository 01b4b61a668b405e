"""Which parts of a run's values are secret, although they come in as plain JSON.

Each `SecretStr` that a step takes is traced back to where it enters the run: the input, a signal, a receipt or
another step's output. It is marked there as it is stored, so no projection ever holds it. A constant is marked in the
graph itself.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import assert_never

from msgspec.structs import replace

from ledgerwork.core import payloads, typed
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.graphs import expressions as e
from ledgerwork.core.graphs import nodes
from ledgerwork.core.graphs.expressions import INPUT_NODE, Expression, Ref
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.rewriting import rewritten
from ledgerwork.core.typed import EACH, Path

# The run's input, in place of a node's name.
INPUT = ""
# Before the name of a signal that a workflow has declared.
SIGNAL = "(signal) "


def marked(graph: Graph, wanted: Iterable[tuple[Expression, Path]]) -> Graph:
    """The graph with its `secrets` and secret constants, given the paths into expressions at which any are taken."""
    origins, constants = _trace(graph, wanted)
    if constants:
        graph = rewritten(graph, lambda part: _concealed(part, constants[id(part)]) if id(part) in constants else part)
    merged = {name: (*dict.fromkeys([*graph.secrets.get(name, ()), *paths]),) for name, paths in origins.items()}
    return replace(graph, secrets=graph.secrets | merged) if merged else graph


def _concealed(constant: e.Const, paths: list[Path]) -> e.Const:
    """A boolean stays as it is, like one that is computed from a secret."""
    value = payloads.load(constant.json)
    if isinstance(value, bool) or constant is nodes.TRY_AGAIN or (secret := typed.conceal(value, paths)) == value:
        return constant
    return e.Const(json=payloads.dump(secret).decode())


def _trace(
    graph: Graph, wanted: Iterable[tuple[Expression, Path]]
) -> tuple[dict[str, list[Path]], dict[int, list[Path]]]:
    """The secret paths by the node whose output has them, and by the `id` of the constant that has them."""
    found: defaultdict[tuple[str, str], dict[Path, None]] = defaultdict(dict)
    constants: defaultdict[int, list[Path]] = defaultdict(list)
    pending = list(wanted)
    while pending:
        expression, path = pending.pop()
        if isinstance(expression, e.Const):
            constants[id(expression)].append(path)
        elif isinstance(expression, e.DictOf | e.ListOf):
            items = expression.items.items() if isinstance(expression, e.DictOf) else enumerate(expression.items)
            pending += [(item, path[1:]) for key, item in items if not path or path[0] in (EACH, key)]
        elif isinstance(expression, e.Coalesce):
            pending += [(item, path) for item in expression.items]
        elif isinstance(expression, e.Apply) and expression.function == "conform":
            pending.append((expression.items[0], path))
        elif isinstance(expression, e.When):  # its conditions only choose
            pending += [(item, path) for item in (*expression.items[1::2], expression.items[-1])]
        elif isinstance(expression, e.Apply | e.Invoke | e.Let | e.Each):  # every operand is secret
            is_error = isinstance(expression, e.Apply) and expression.function == "fail"  # but not an error's wording
            pending += [(item, ()) for item in expression.items if not (is_error and isinstance(item, e.Const))]
        elif isinstance(expression, Ref) and expression.part in ("output", "item", "carry"):
            path = (*expression.keys, *path)[: payloads.UNLIMITED.depth]
            if path not in (known := found[expression.node or INPUT, expression.part]):
                known[path] = None
                pending += _handed_on(graph, expression, path)
                node = graph.by_name.get(expression.node or INPUT) if expression.part == "output" else None
                pending += [(node.fallback, path)] if node and node.fallback else []
    return {name: [*paths] for (name, part), paths in found.items() if part == "output"}, constants


def _handed_on(graph: Graph, ref: Ref, path: Path) -> list[tuple[Expression, Path]]:
    """For a node that only passes a value on, the expressions that the value comes from."""
    match node := graph.by_name.get(ref.node or INPUT):
        case nodes.StepNode() if node.name == INPUT_NODE:
            return [(Ref(), path)]
        case nodes.Map():
            return [(node.over, (EACH, *path))] if ref.part == "item" else [(node.body.output, path[1:])]
        case nodes.Loop():
            return [(each, path) for each in (node.carry, node.next or node.body.output)]
        case nodes.Pick():
            return [(arm, path) for arm in node.arms]
        case nodes.Approval():
            return [(node.params, path)]
        case nodes.Compute():
            return [(node.value, path)]
        case nodes.First():
            return [(entrant, path[1:]) for entrant in node.entrants.values() if path[:1] != (0,)]
        case nodes.StepNode() | nodes.Choice() | nodes.Stop() | nodes.Wait() | nodes.Call() | None:
            return []
    assert_never(node)


def in_input(graph: Graph, input: bytes) -> bytes:
    return payloads.conceal(input, graph.secrets.get(INPUT, ()))


def in_signal(graph: Graph, name: str, payload: bytes) -> bytes:
    takers = [SIGNAL + name, *graph.waits_for.get(name, ())]
    paths = [path for taker in takers for path in graph.secrets.get(taker, ())]
    return payloads.conceal(payload, paths)


def refuse_masks(encoded: bytes, place: str) -> None:
    """Refuse a masked secret, which a person may have copied from a page."""
    parts = typed.typed_parts(payloads.load(encoded)) if payloads.holds(encoded, ["secret"]) else ()
    if any(typed.is_secret(part) and not part.of and part.value == typed.MASK for part in parts):
        raise InvalidValue(f"{place} has {typed.MASK} for a secret. That is only its mask, so give the secret itself.")
