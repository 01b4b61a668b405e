"""`Flow`: what a workflow function builds its graph with."""

from collections import Counter
from collections.abc import Collection
from typing import Any, Self

from ledgerwork.api.codecs import ANY
from ledgerwork.api.references import Later, Reference, compile_value
from ledgerwork.api.steps import Step
from ledgerwork.core.errors import PayloadError, suggest
from ledgerwork.core.graphs import model
from ledgerwork.core.graphs.expressions import INPUT_NODE, Ref
from ledgerwork.core.graphs.validator import InvalidWorkflow, too_many_nodes
from ledgerwork.core.limits import Limits
from ledgerwork.core.names import check_name


class _Input:
    def __init__(self, limits: Limits, typed: bool, fields: Collection[str] | None) -> None:
        self.limits, self._node, self._fields = limits, INPUT_NODE if typed else None, fields

    def ref(self, keys: tuple[str | int, ...]) -> Ref:
        if keys and self._fields is not None and keys[0] not in self._fields:
            raise InvalidWorkflow(f"The input model has no field {keys[0]!r}.{suggest(str(keys[0]), self._fields)}")
        return Ref(node=self._node, keys=keys)


class _Draft:
    """A node until the workflow function has returned."""

    def __init__(self, step: Step[..., Any], inputs: dict[str, Later], limits: Limits) -> None:
        self.step, self.inputs, self.limits = step, inputs, limits
        self.name = step.name
        self.is_named = False
        self.after: list[_Draft] = []
        self.fallback: Later | None = None
        self.key: Later | None = None

    def ref(self, keys: tuple[str | int, ...]) -> Ref:
        return Ref(node=self.name, keys=keys)

    def compile(self) -> model.Node:
        return model.Node(
            name=self.name,
            policy=self.step.policy,
            inputs={name: value() for name, value in self.inputs.items()},
            after=tuple(other.name for other in self.after),
            fallback=self.fallback() if self.fallback else None,
            key=self.key() if self.key else None,
        )


class Node(Reference):
    """A step's place in a workflow, and a reference to its output. Each method returns the node itself."""

    def __init__(self, draft: _Draft) -> None:
        super().__init__(draft)
        self._draft = draft

    def named(self, name: str) -> Self:
        """Without this, a node has its step's name, then `name_2`, `name_3` and so on."""
        if check_name(name, "A node's name") == INPUT_NODE:
            raise InvalidWorkflow(f"The name {INPUT_NODE!r} is Ledgerwork's own.")
        self._draft.name, self._draft.is_named = name, True
        return self

    def after(self, *nodes: "Node") -> Self:
        """Wait for these nodes, besides those whose outputs this one uses."""
        for node in nodes:
            if not isinstance(node, Node):
                raise InvalidWorkflow(f".after() takes nodes, as flow.step returns them, not {node!r}.")
            self._draft.after.append(node._draft)
        return self

    def fallback(self, value: object) -> Self:
        """After the last attempt has failed, succeed with this value, marked as degraded."""
        draft = self._draft
        draft.fallback = compile_value(value, "fallback", draft.limits, draft.step.function.returns)
        return self

    def key(self, value: object) -> Self:
        """Derive the idempotency key from business data. Runs with the same key share one effect."""
        self._draft.key = compile_value(value, "key", self._draft.limits)
        return self


class Flow:
    """Nodes run as soon as what they refer to has succeeded, so independent ones run side by side."""

    def __init__(self, limits: Limits, *, typed: bool = False, fields: Collection[str] | None = None) -> None:
        self.input = Reference(_Input(limits, typed, fields))
        self._limits = limits
        self._drafts: list[_Draft] = []

    def step(self, fn: Step[..., Any], /, **inputs: object) -> Node:
        """Add a node that calls the step with these inputs: references, constants, or dicts and lists of them."""
        if not isinstance(fn, Step):
            what = getattr(fn, "__name__", None) or repr(fn)
            raise InvalidWorkflow(f"flow.step takes a function that is decorated with @app.step, and {what} is not.")
        if problem := fn.function.check_inputs(inputs):
            raise InvalidWorkflow(problem)
        if len(self._drafts) >= self._limits.nodes:
            too_many = too_many_nodes(len(self._drafts) + 1, self._limits)
            raise InvalidWorkflow(too_many.detail, [too_many])
        try:
            codecs = fn.function.codecs
        except PayloadError as error:
            raise NameError(str(error)) from None  # an annotation may name a class further down the module
        compiled = {name: compile_value(v, name, self._limits, codecs.get(name, ANY)) for name, v in inputs.items()}
        self._drafts.append(_Draft(fn, compiled, self._limits))
        return Node(self._drafts[-1])

    def _steps(self) -> list[Step[..., Any]]:
        return [draft.step for draft in self._drafts]

    def _nodes(self) -> list[model.Node]:
        taken = {draft.name for draft in self._drafts if draft.is_named}
        uses: Counter[str] = Counter()
        for draft in self._drafts:
            while not draft.is_named:
                uses[draft.step.name] += 1
                count = uses[draft.step.name]
                draft.name = draft.step.name if count == 1 else f"{draft.step.name}_{count}"
                draft.is_named = draft.name not in taken
            taken.add(draft.name)
        return [draft.compile() for draft in self._drafts]
