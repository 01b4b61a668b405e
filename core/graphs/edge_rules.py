"""The validator's rules about failure edges and contracts."""

import json
from collections import Counter
from collections.abc import Iterator

from ledgerwork.core.graphs.expressions import INPUT_NODE
from ledgerwork.core.graphs.model import Graph, unrepeatable
from ledgerwork.core.graphs.nodes import Approval, Node, StepNode, shown
from ledgerwork.core.graphs.rules import Problem, Rule
from ledgerwork.core.names import shorten


def check(graph: Graph, *, strict: bool, repeated: bool) -> Iterator[Problem]:
    yield from _single_entry(graph)
    for node in graph.by_name.values():
        if node.edges:
            yield from dict.fromkeys(_edges(graph, node))
        if (handler := node.remediation_from) and not (
            handler in graph.rescues and graph.ancestry.is_upstream(handler, node.name)
        ):
            detail = f"{handler!r} is not a node upstream of {node.name!r} that a forward fail edge leads to."
            yield Rule.REMEDIATION_FROM.broken(node.name, detail)
    for name, to in missing_defaults(graph, strict=strict):
        lack = "has fail edges but no default" if graph.by_name[name].edges else "has no fail edge"
        detail = f"{shown(name)!r} {lack}, so a failure may have nowhere to go. {_advice(graph, name, to)}"
        yield Rule.FAIL_FALLBACK_EDGE.broken(name, detail)
    yield from _needs(graph)
    yield from _repeats(graph, repeated)


def missing_defaults(graph: Graph, *, strict: bool) -> Iterator[tuple[str, str | None]]:
    """Each node that lacks its default edge, and where that edge could lead."""
    exempt = entries if len(entries := _entries(graph)) == 1 else ()
    for name in dict.fromkeys(graph.members[None]):
        node = graph.by_name[name]
        needs_one = node.edges or (strict and isinstance(node, StepNode) and name not in exempt)
        if needs_one and all(edge.reason is not None for edge in node.edges):
            before = graph.ancestry.before(name)
            yield name, None if before == INPUT_NODE else before


def as_written(name: object, to: object) -> dict[str, object]:
    """A default edge as a work-graph file has it."""
    return {"from": name, "to": to, "condition": "fail", "edgeKind": "backward"}


def _advice(graph: Graph, name: str, to: str | None) -> str:
    if to is None:
        return "Nothing lies upstream of it: put a node before it, or add a forward fail edge without a reason."
    if not graph.is_work:
        return f"Add .on_failure(to=...) without a reason, such as back to {shown(to)!r}."
    return f"Add a default edge back to {to!r}: {json.dumps(as_written(name, to), ensure_ascii=False)}"


def _entries(graph: Graph) -> tuple[str, ...]:
    return tuple(dict.fromkeys(graph.entries[None]))


def _single_entry(graph: Graph) -> Iterator[Problem]:
    entries = _entries(graph)
    if graph.is_work and len(entries) != 1:
        found = f"{len(entries):,} have none: {shorten(', '.join(map(repr, entries)), 400)}" if entries else "none does"
        yield Rule.SINGLE_ENTRY.broken(None, f"Exactly one node must have no incoming forward edge, and {found}.")


def _edges(graph: Graph, node: Node) -> Iterator[Problem]:
    name = node.name
    for edge in (edge for edge in node.edges if edge.to in graph.by_name):
        if around := graph.owners[name] or graph.owners[edge.to]:
            detail = f"A fail edge cannot start or end inside {shown(around[0])!r}. Use that node itself."
            yield Rule.OUT_OF_SCOPE.broken(name, detail)
        elif not edge.forward and not graph.ancestry.is_upstream(edge.to, name):
            detail = f"The backward edge from {shown(name)!r} leads to {shown(edge.to)!r}, which is not upstream of it."
            yield Rule.BACKWARD_EDGE.broken(name, detail)
        elif not edge.forward and (left := _left_out_of_a_race(graph, edge.to)):
            detail = (
                f"The backward edge from {shown(name)!r} would run a race again without its entrant {shown(left)!r}. "
                "Lead it to a node that all the entrants come after."
            )
            yield Rule.BACKWARD_EDGE.broken(name, detail)
    for reason, count in Counter(edge.reason for edge in node.edges).items() if len(node.edges) > 1 else ():
        if count > 1:
            which = "default edges" if reason is None else f"edges for the reason {reason!r}"
            yield Rule.AMBIGUOUS_EDGE.broken(name, f"{shown(name)!r} has {count} {which}. Keep one.")


def _left_out_of_a_race(graph: Graph, target: str) -> str | None:
    region = graph.downstream({target}) if graph.races else set()
    rivals = (rival for name, entrants in graph.races.items() if name in region for rival in entrants)
    return next((rival for rival in rivals if rival not in region), None)


def _needs(graph: Graph) -> Iterator[Problem]:
    ancestry, producers = graph.ancestry, graph.producers
    # Few names have several producers, and a set of nodes takes a bit for each node of the graph.
    several = {product: ancestry.among(names) for product, names in producers.items() if len(names) > 1}
    for node in graph.by_name.values():
        for need in node.needs:
            if not ancestry.nearest(several.get(need) or ancestry.among(producers.get(need, ())), node.name):
                other = f" {producers[need][0]!r} does, but is not upstream." if need in producers else ""
                detail = f"{node.name!r} needs {need!r}, and nothing upstream produces it.{other}"
                yield Rule.UNMET_NEED.broken(node.name, detail)


def _repeats(graph: Graph, repeated: bool) -> Iterator[Problem]:
    once = [(node.name, step) for node in graph.by_name.values() for step in unrepeatable(node)]
    approvals = {graph.outermost(name) for name, node in graph.by_name.items() if isinstance(node, Approval)}
    if not (once or approvals):
        return
    ancestry = graph.ancestry
    backward = ((name, edge.to) for name, node in graph.by_name.items() for edge in node.edges if not edge.forward)
    targets = {to for name, to in backward if to in graph.by_name and ancestry.is_upstream(to, name)}
    among = ancestry.among(targets)
    for name, step in once:
        top = graph.outermost(name)
        target = top if top in targets else ancestry.nearest(among, top)
        if target or repeated:
            cause = f"An edge back to {shown(target)!r}" if target else "A second plan"
            detail = f'{cause} would repeat the "once" step {step!r}. Give it a key, or declare it repeatable=True.'
            yield Rule.REPEATED_EFFECT.broken(name, detail)
    asked = ancestry.among(approvals)
    for name, node in graph.by_name.items() if approvals and targets else ():
        top = graph.outermost(name)
        if not unrepeatable(node, "idempotent") or top in approvals:
            continue
        target, approval = top if top in targets else ancestry.nearest(among, top), ancestry.nearest(asked, top)
        if target and approval and not (target == approval or ancestry.is_upstream(target, approval)):
            detail = (
                f"An edge back to {shown(target)!r} would repeat the effect of {shown(name)!r} on one approval. "
                f"Lead it back to {shown(approval)!r}, give the step a key, or declare it repeatable=True."
            )
            yield Rule.REPEATED_EFFECT.broken(name, detail)
