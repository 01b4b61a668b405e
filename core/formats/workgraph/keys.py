"""The rules about a plan's business keys. A planner chooses them, and no choice may skip or repeat an effect unseen.

They need the run's input and its other plans, so they are checked when a plan that has compiled is about to start.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ledgerwork.core.errors import PayloadError
from ledgerwork.core.graphs.expressions import Ref
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import Call, StepNode
from ledgerwork.core.graphs.rules import Problem, Rule

_ADVICE = 'Write its key as "input." and a field that has a value, or leave the node out.'


class Keyed(NamedTuple):
    """A node of a plan that has a key."""

    path: str  # its name, after those of the subgraphs around it
    node: StepNode
    value: bytes | PayloadError  # the key's value, spelled so that equal keys are equal, or why it has none

    @property
    def effect(self) -> tuple[str, Any]:
        return self.node.policy.step, self.value

    @property
    def identity(self) -> tuple[str, str, Any]:
        return self.path, *self.effect

    @property
    def key(self) -> str:
        assert isinstance(self.node.key, Ref)
        return ".".join(["input", *map(str, self.node.key.keys)])

    @property
    def compares_upstream(self) -> bool:
        return "upstream" not in self.node.key_ignores


class Earlier(NamedTuple):
    """A plan that the new one replaces."""

    planned: Sequence[Keyed]
    done: Sequence[Keyed]  # those whose effects stand, or may
    same_input: bool


def keyed_nodes(graph: Graph, family: Mapping[str, Graph], around: str = "") -> Iterator[tuple[str, StepNode]]:
    for node in graph.nodes:
        if isinstance(node, StepNode) and node.key:
            yield around + node.name, node
        elif isinstance(node, Call):
            yield from keyed_nodes(family[node.graph], family, f"{around}{node.name}/")


def check(
    graphs: Sequence[Graph], keyed: Sequence[Keyed], earlier: Sequence[Earlier], beside: Sequence[Keyed]
) -> Iterator[Problem]:
    """`beside` has the nodes of the plans that other nodes of the same graph run."""
    usable = [each for each in keyed if isinstance(each.value, bytes)]
    for each in keyed:
        if isinstance(each.value, PayloadError):
            yield Rule.UNUSABLE_KEY.broken(each.path, f"{each.value} {_ADVICE}")
    yield from _shared(usable, beside)
    yield from _sent_back(graphs[0], {graph.digest: graph for graph in graphs}, "")
    for plan in earlier:
        yield from _replanned(usable, plan)


def _shared(keyed: Sequence[Keyed], beside: Sequence[Keyed]) -> Iterator[Problem]:
    first = {each.effect: each for each in beside}
    for each in keyed:
        if (other := first.setdefault(each.effect, each)) is not each:
            detail = (
                f"{other.path!r} calls {each.node.policy.step!r} under a key with the same value, so one of the two "
                f"would be skipped. Keep one, or give {each.path!r} a field of the input with another value as its key."
            )
            yield Rule.SHARED_KEY.broken(each.path, detail + _or_no_key(each.node))


def _or_no_key(node: StepNode) -> str:
    return "" if node.policy.is_once_only else " Its effect may be repeated, so you can also remove the key."


def _sent_back(graph: Graph, family: Mapping[str, Graph], around: str) -> Iterator[Problem]:
    """Edges that could be taken after a keyed node's effect, and would bring it another `upstream`."""
    backward = [(node.name, edge.to) for node in graph.nodes for edge in node.edges if not edge.forward]
    is_upstream = graph.ancestry.is_upstream
    for node in graph.nodes:
        name = node.name
        if isinstance(node, Call):
            yield from _sent_back(family[node.graph], family, f"{around}{name}/")
            held = [(f"{name}/{path}", step) for path, step in keyed_nodes(family[node.graph], family)]
        else:
            held = [(name, node)] if isinstance(node, StepNode) and node.key else []
        for path, step in (pair for pair in held if "upstream" not in pair[1].key_ignores):
            restarts = isinstance(node, Call) and _entry(family[node.graph], family) is not step
            for source, to in backward:
                fails_later = source != name or isinstance(node, Call)
                if (
                    fails_later
                    and not is_upstream(source, name)
                    and (is_upstream(to, name) or (restarts and to == name))
                ):
                    how = (
                        f"Move {step.name!r} out of its subgraph, to after the checks that send work back."
                        if isinstance(node, Call)
                        else f"Put {source!r} before {name!r}. A node after {name!r} may lead back as far as {name!r}, "
                        "or forward to a node that handles its failure."
                    )
                    detail = (
                        f"The edge from {source!r} back to {to!r} would bring {path!r} another upstream after its "
                        f"effect, and it would fail with key_conflict. {how}"
                    )
                    yield Rule.KEY_CONFLICT.broken(around + path, detail + _or_no_key(step))
                    break


def _entry(graph: Graph, family: Mapping[str, Graph]) -> object:
    node = graph.by_name[graph.entries[None][0]]
    return _entry(family[node.graph], family) if isinstance(node, Call) else node


def _replanned(keyed: Sequence[Keyed], earlier: Earlier) -> Iterator[Problem]:
    """A second effect of an agent must have been meant: some plan has both its node and that of the first."""
    done = {each.effect: each for each in earlier.done}
    planned, kept = {each.identity for each in earlier.planned}, {each.identity for each in keyed}
    dropped = {each.node.policy.step: each for each in earlier.done if each.identity not in kept}
    for each in keyed:
        old = done.get(each.effect)
        if not old and each.node.policy.is_once_only and each.identity not in planned:
            old = dropped.get(each.node.policy.step)
        if old is None:
            continue
        may_stay = earlier.same_input and not each.compares_upstream
        said = f'In an earlier plan, {old.path!r} has called {old.node.policy.step!r} with "key": "{old.key}".'
        how = f"Leave {each.path!r} out" + (", or keep that node with its name and key." if may_stay else ".")
        if old.effect != each.effect:
            yield Rule.CHANGED_KEY.broken(each.path, f"{said} Another key would repeat its effect. {how}")
        elif old.path != each.path:
            detail = f"{said} Its effect stands, so {each.path!r} would be skipped. {how}"
            yield Rule.CHANGED_KEY.broken(each.path, detail + _or_no_key(each.node))
        elif not may_stay:
            detail = f"{said} Its effect stands, and with other inputs it would fail with key_conflict. {how}"
            yield Rule.KEY_CONFLICT.broken(each.path, detail + _or_no_key(each.node))
