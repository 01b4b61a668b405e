"""Checks a compiled graph against the annotations of its steps, and adds what they say to the graph.

Only what could never work is reported. The graph gains the type of each comparison, and the places where secrets enter.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ledgerwork.api.authoring.functions import UnreadableAnnotation
from ledgerwork.api.authoring.inference import Inference
from ledgerwork.api.authoring.steps import Step
from ledgerwork.api.codecs import compatibility, decoder
from ledgerwork.api.codecs.classes import is_subclass
from ledgerwork.api.codecs.shapes import ANY, Shape
from ledgerwork.core import payloads, typed
from ledgerwork.core.errors import PayloadError, suggest
from ledgerwork.core.graphs import comparisons, nodes, secrets
from ledgerwork.core.graphs.expressions import Const, DictOf, Expression, ListOf, Operation, Ref, spell, walk
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.rewriting import rewritten
from ledgerwork.core.typed import Path

_KINDS: dict[type, comparisons.Declared] = comparisons.CLASSES | {str: "text"}


class Child(Struct):
    """What a calling workflow needs to know about the workflow that it calls."""

    input: Shape = ANY
    output: Shape = ANY
    secrets: tuple[Path, ...] = ()


class Mistake(Exception):
    def __init__(self, message: str, node: str | None) -> None:
        super().__init__(message)
        self.node = node


class TypeCheck:
    def __init__(self, graph: Graph, steps: Collection[Step[..., Any]], children: Mapping[str, Child]) -> None:
        self._graph, self._children = graph, defaultdict(Child, children)
        self._steps = {(step.name, step.policy.version): step for step in steps}
        self.inference = Inference(graph, self._output_of, combines=True)

    def typed_graph(self) -> Graph:
        """Raises `Mistake`."""
        where = None
        try:
            for node in self._graph.by_name.values():
                where = node.name
                self._check_node(node)
            where = None
            self._check_references(self._graph.output)
        except PayloadError as error:
            # A `NameError` tells the caller to try again later: the class may be defined further down its module.
            cause = NameError(str(error)) if isinstance(error, UnreadableAnnotation) else None
            raise Mistake(str(error), where) from cause
        return self.with_secrets(rewritten(self._graph, self._annotate))

    def with_secrets(self, graph: Graph) -> Graph:
        return secrets.marked(graph, self._secrets(graph))

    def _step(self, node: nodes.Node) -> Step[..., Any] | None:
        return self._steps.get((node.policy.step, node.policy.version)) if isinstance(node, nodes.StepNode) else None

    def _undoer(self, node: nodes.StepNode) -> Step[..., Any] | None:
        undo = node.policy.compensate
        return self._steps.get((undo.step, undo.version)) if undo else None

    def _output_of(self, node: nodes.Node) -> Shape | None:
        if isinstance(node, nodes.Approval):
            return None
        if isinstance(node, nodes.Call):
            found = self._children[node.workflow].output
        else:
            found = step.function.returns.shape if (step := self._step(node)) else ANY
        is_other = node.fallback is not None and node.fallback != Const(json="null")
        return ANY if is_other and _fallback_differs(node.fallback, found) else found

    def _typed_inputs(self, node: nodes.Node) -> Iterator[tuple[str, Expression, Shape]]:
        """For each input and each function that takes it: a label for errors, the expression and the annotation."""
        if isinstance(node, nodes.Call):
            yield f"the input of {node.workflow}", node.input, self._children[node.workflow].input
        elif isinstance(node, nodes.StepNode) and (step := self._step(node)):
            for function in step.functions:
                for name, value in node.inputs.items():
                    if name in function.parameters:
                        yield f"{function.name}({name}=)", value, function.codec(name).shape

    def _check_node(self, node: nodes.Node) -> None:
        for expression in (*node.expressions(), *node.inner_expressions(), node.fallback):
            self._check_references(expression)
        if (step := self._step(node)) and isinstance(node, nodes.StepNode):
            if step.policy.remote:
                return
            step.check_annotations(node.inputs)
            if node.undo_inputs is not None and (undoer := self._undoer(node)):
                undoer.function.check_annotations(node.undo_inputs)
        for place, expression, wanted in self._typed_inputs(node):
            self._check_fit(place, expression, wanted)

    def _check_references(self, expression: Expression | None) -> None:
        for part in walk(expression):
            if isinstance(part, Ref):
                self._check_keys(part)
            elif isinstance(part, Operation) and part.op in comparisons.ORDERINGS:
                self._check_order(part)

    def _check_keys(self, ref: Ref) -> None:
        shape = ANY if ref.part == "carry" else self.inference.source_of(ref)  # the first carry may be of any type
        for depth, key in enumerate(ref.keys):
            if (member := shape.member(key)) is None:
                place, hint = spell(replace(ref, keys=ref.keys[:depth])), suggest(str(key), shape.field_names)
                raise PayloadError(f"{place} is {compatibility.spell(shape)}, which has no field {key!r}.{hint}")
            shape = member

    def _check_order(self, operation: Operation) -> None:
        """Refuse a constant that cannot be compared with the other side's type."""
        kind = self._comparison_type(operation.items)
        for item in operation.items if kind not in ("any", "text") else ():
            if isinstance(item, Const):
                value = payloads.load(item.json)
                if not comparisons.is_of(value, kind):
                    raise PayloadError(f"{operation.op} compares a {kind} with {payloads.show(value).decode()}.")

    def _check_fit(self, place: str, expression: Expression, wanted: Shape) -> None:
        if wanted.is_any:
            return
        if isinstance(expression, Const):
            decoder.argument(payloads.load(expression.json), wanted, place, dry=True)
        elif isinstance(expression, Ref) and expression.part == "carry":
            return
        elif problem := compatibility.misfit(self.inference.of(expression), wanted):
            source = spell(expression) if isinstance(expression, Ref) else "it"
            raise PayloadError(f"{place} cannot take its value: {source}{problem}.")
        elif isinstance(expression, DictOf | ListOf) and len(wanted.options) == 1:
            [option] = wanted.options
            if compatibility.family(option) and not option.takes_anything:
                items = expression.items.items() if isinstance(expression, DictOf) else enumerate(expression.items)
                for key, item in items:
                    self._check_fit(place + payloads.spell_key(key), item, wanted.input_at(key))

    def _secrets(self, graph: Graph) -> Iterator[tuple[Expression, Path]]:
        for node in graph.by_name.values():
            if isinstance(node, nodes.Call):
                child = self._children[node.workflow]
                yield from ((node.input, path) for path in (*child.input.secrets, *child.secrets))
            elif isinstance(node, nodes.StepNode):
                step, undoer = self._step(node), self._undoer(node)
                calls = [(function, node.inputs) for function in (step.functions if step else ())]
                calls += [(undoer.function, node.undo_inputs)] if undoer and node.undo_inputs else []
                for function, inputs in calls:  # by its codecs, which cover `**keywords` too
                    for name, value in inputs.items():
                        yield from ((value, path) for path in function.codec(name).shape.secrets)

    def _annotate(self, part: Any) -> Any:
        """Give a comparison its type, and a reference its JSON keys."""
        if isinstance(part, Ref):
            return self._by_alias(part)
        if isinstance(part, Operation | nodes.Choice) and part.of in (None, "any"):
            op = part.op if isinstance(part, Operation) else "=="
            kind = self._comparison_type(part.items if isinstance(part, Operation) else (part.on, *part.cases))
            if op in comparisons.ORDERINGS or (op in ("==", "!=") and kind not in ("any", "text")):
                return replace(part, of=kind)
        return part

    def _by_alias(self, ref: Ref) -> Ref:
        """A model that a remote worker or a person gives as JSON has its fields only under their aliases."""
        shape, keys = ANY if ref.part == "carry" else self.inference.source_of(ref), []
        for key in ref.keys:
            keys.append(shape.key_in_json(key))
            shape = shape.member(key) or ANY
        return ref if tuple(keys) == ref.keys else replace(ref, keys=tuple(keys))

    def _comparison_type(self, sides: tuple[Expression, ...]) -> comparisons.Declared:
        kinds = {_kind(self.inference.of(side)) for side in sides} - {"any"}
        return min(kinds, key=lambda kind: (kind == "text", kind)) if kinds else "any"


def _kind(shape: Shape) -> comparisons.Declared:
    classes = [option.cls for option in shape.options if option.cls is not type(None)]
    kinds: set[comparisons.Declared] = {
        next((kind for base, kind in _KINDS.items() if is_subclass(cls, base)), "any") for cls in classes
    }
    if "decimal" in kinds and all(is_subclass(cls, (int, float, *comparisons.CLASSES)) for cls in classes):
        kinds -= {"any"}
    return kinds.pop() if len(kinds) == 1 else "any"


def _fallback_differs(fallback: Expression | None, output: Shape) -> bool:
    """Whether the fallback may be of another type than the output. If so, the node's type is unknown."""
    if not isinstance(fallback, Const) or output.is_any:
        return True
    value = payloads.load(fallback.json)
    try:
        decoder.argument(value, output, "fallback", dry=True)
    except PayloadError:
        return True
    given = typed.shown(value)
    return isinstance(given, dict) and not all(map(output.member, given))
