"""A graph as Mermaid or DOT. Nodes get ids of our own, and the user's text appears only escaped, in labels."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple, assert_never

from ledgerwork.core import payloads
from ledgerwork.core.graphs import nodes
from ledgerwork.core.graphs.expressions import Const, Expression, Ref, spell
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.names import shorten

# For each node, how many of its steps have each status. One in a map or loop has many steps.
States = dict[str, Counter[str]]

# A node whose steps differ takes the colour of the status that comes first here.
_COLOURS = {
    "blocked": "#ffcc99",
    "failed": "#f5b7b7",
    "running": "#b8d8ff",
    "waiting": "#fff0b3",
    "queued": "#e1ecf7",
    "cancelled": "#d5d5d5",
    "succeeded": "#c4e8c4",
    "skipped": "#f0f0f0",
    "not_reached": "#ffffff",
}
_FAILURE_COLOUR = "#c0392b"
_LONGEST_VALUE = 60
_MERMAID_SHAPES = {"box": '["{}"]', "diamond": '{{"{}"}}', "ellipse": '(["{}"])', "box3d": '[["{}"]]'}
# Mermaid reads directives, markup and keywords even between quotes, so it gets little but words as they are.
_MERMAID_UNSAFE = re.compile(r"[^\w ,.()'/-]|\b_|_\b|(?<=direction) ")


class Box(NamedTuple):
    id: str
    node: str
    lines: list[str]
    shape: str
    status: str | None
    body: "list[Box] | None"


class Edge(NamedTuple):
    start: str
    end: str
    label: str = ""
    enters_body: bool = False
    fails: bool = False
    backward: bool = False


def tally(graph: Graph, statuses: Mapping[tuple[str, str], str]) -> States:
    """Count each node's steps by status. `statuses` is keyed by displayed node name and path."""
    # A node's steps have a number in their path for each map or loop around it. Inner steps have more.
    names = {(nodes.shown(name), len(owners)): name for name, owners in graph.owners.items()}
    states: States = {}
    for (node, path), status in statuses.items():
        if name := names.get((node, len(path.split("/")) if path else 0)):
            states.setdefault(name, Counter())[status] += 1
    return states


def mermaid(graph: Graph, states: States | None = None) -> str:
    def escape(text: str) -> str:
        return _MERMAID_UNSAFE.sub(lambda found: f"#{ord(found.group())};", _printable(text))

    def draw(boxes: list[Box], indent: str) -> Iterator[str]:
        for box in boxes:
            shape = box.id + _MERMAID_SHAPES[box.shape].format("<br>".join(map(escape, box.lines)))
            shape += f":::{box.status}" if box.status else ""
            if box.body is None:
                yield indent + shape
            else:
                yield from (f'{indent}subgraph {box.id}_body ["{escape(box.lines[0])}"]', f"{indent}  {shape}")
                yield from (*draw(box.body, indent + "  "), f"{indent}end")

    boxes, edges = outline(graph, states)
    lines = ["flowchart TD", *draw(boxes, "  ")]
    for edge in edges:
        label = f'|"{escape(edge.label)}"|' if edge.label else ""
        lines.append(f"  {edge.start} {'-.->' if edge.enters_body or edge.fails else '-->'}{label} {edge.end}")
    if failing := [str(number) for number, edge in enumerate(edges) if edge.fails]:
        lines.append(f"  linkStyle {','.join(failing)} stroke:{_FAILURE_COLOUR}")
    present = {status for counts in (states or {}).values() for status in counts}
    lines += [f"  classDef {status} fill:{fill},color:#000" for status, fill in _COLOURS.items() if status in present]
    return "\n".join(lines)


def dot(graph: Graph, states: States | None = None) -> str:
    def quote(*lines: str) -> str:
        escaped = (re.sub(r'["\\]', r"\\\g<0>", _printable(line)).replace("&", "&amp;") for line in lines)
        return '"' + "\\n".join(escaped) + '"'

    def draw(boxes: list[Box], indent: str) -> Iterator[str]:
        for box in boxes:
            fill = f', style=filled, fillcolor="{_COLOURS[box.status]}"' if box.status else ""
            shape = f"{box.id} [label={quote(*box.lines)}, shape={box.shape}{fill}];"
            if box.body is None:
                yield indent + shape
            else:
                yield from (f"{indent}subgraph cluster_{box.id} {{", f"{indent}  label={quote(box.lines[0])};")
                yield from (f"{indent}  {shape}", *draw(box.body, indent + "  "), f"{indent}}}")

    boxes, edges = outline(graph, states)
    lines = [f"digraph {quote(graph.name)} {{", *draw(boxes, "  ")]
    for edge in edges:
        style = " [style=dashed]" if edge.enters_body else f" [label={quote(edge.label)}]" if edge.label else ""
        if edge.fails:  # one that leads back must not pull its target down the page
            ranks = ", constraint=false" if edge.backward else ""
            style = f' [label={quote(edge.label)}, style=dashed, color="{_FAILURE_COLOUR}"{ranks}]'
        lines.append(f"  {edge.start} -> {edge.end}{style};")
    return "\n".join([*lines, "}"])


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def outline(graph: Graph, states: States | None) -> tuple[list[Box], list[Edge]]:
    """The boxes and edges to draw, in any format."""
    ids = {name: f"n{number}" for number, name in enumerate(graph.by_name)}

    def box(name: str) -> Box:
        shape, what = _describe(graph.by_name[name])
        counts = (states or {}).get(name, Counter())
        state = ", ".join(f"{n:,} {status}" if graph.owners[name] else status for status, n in sorted(counts.items()))
        body = [box(member) for member in graph.members[name]] if name in graph.members else None
        status = next((status for status in _COLOURS if status in counts), None)
        return Box(ids[name], name, [line for line in (nodes.shown(name), what, state) if line], shape, status, body)

    edges = []
    for name, node in graph.by_name.items():
        labels = {guard.choice: _arms(graph.by_name[guard.choice], guard) for guard in node.guards}
        parents = dict.fromkeys([*graph.sources[name], *labels])
        edges += [Edge(ids[parent], ids[name], labels.get(parent, "")) for parent in parents]
        edges += [Edge(ids[name], ids[entry], enters_body=True) for entry in graph.entries.get(name, ())]
        for edge in node.edges:
            edges.append(Edge(ids[name], ids[edge.to], _failure(edge), fails=True, backward=not edge.forward))
    return [box(name) for name in graph.members[None]], edges


def _failure(edge: nodes.Edge) -> str:
    reason = shorten(edge.reason or "any failure", _LONGEST_VALUE)
    return reason if edge.forward else f"{reason}, at most {edge.max_loops:,}"


def _arms(choice: nodes.Node, guard: nodes.Guard) -> str:
    cases = choice.cases if isinstance(choice, nodes.Choice) else ()
    labels = ((_preview(cases[arm]) or f"case {arm + 1}") if arm < len(cases) else "otherwise" for arm in guard.arms)
    return ", ".join(labels)


def _preview(expression: Expression) -> str:
    if isinstance(expression, Const):
        return shorten(payloads.masked(expression.json.encode()).decode(), _LONGEST_VALUE)
    return shorten(spell(expression), _LONGEST_VALUE) if isinstance(expression, Ref) else ""


def _describe(node: nodes.Node) -> tuple[str, str]:
    """The node's shape, and a caption for what its name does not say."""
    match node:
        case nodes.StepNode(policy=policy) if policy.durable:
            return "box3d", "durable function"
        case nodes.StepNode(policy=policy):
            step, undo = policy.step != node.name and policy.step, policy.compensate and "compensated on failure"
            return "box", ", ".join(fact for fact in (step, policy.effect, undo) if fact)
        case nodes.Choice():
            return "diamond", ""
        case nodes.Wait():
            timer = [f"{node.timer.kind} {_preview(node.timer.value)}".strip()] if node.timer else []
            return "ellipse", " or ".join([*(f"signal {expected.signal}" for expected in node.signals), *timer])
        case nodes.Approval():
            return "ellipse", f"approval by {node.role}"
        case nodes.Call():
            return "box3d", f"runs the plan of {node.plan.graph.node}" if node.plan else f"calls {node.workflow}"
        case nodes.First():
            return "diamond", f"first of {', '.join(node.entrants)}"
        case nodes.Map():
            return "box3d", "for each item"
        case nodes.Loop():
            return "box3d", f"at most {node.max_loops:,} rounds"
        case nodes.Stop():
            return "box", f"fails {_preview(node.reason)}".strip()
        case nodes.Compute() | nodes.Pick():
            return "box", ""
    assert_never(node)
