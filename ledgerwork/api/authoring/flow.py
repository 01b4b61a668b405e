"""`Flow`: what a workflow function builds its graph with."""

import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ledgerwork.api.authoring.functions import UnreadableAnnotation
from ledgerwork.api.authoring.nodes import Draft, FirstNode, MapNode, Node, assign_names
from ledgerwork.api.authoring.references import Lazy, Reference, Source, compile_value
from ledgerwork.api.authoring.steps import Step
from ledgerwork.api.authoring.workflows import Workflow
from ledgerwork.core.durations import Duration, spell, to_ms
from ledgerwork.core.graphs import nodes
from ledgerwork.core.graphs.expressions import INPUT_NODE, NOTHING, DictOf, Ref
from ledgerwork.core.graphs.model import inside_of
from ledgerwork.core.graphs.validator import InvalidWorkflow, too_many_nodes
from ledgerwork.core.names import check_name
from ledgerwork.core.size_limits import Limits, positive_int

_ENTRANTS = (nodes.StepNode, nodes.Call, nodes.Wait, nodes.Approval)


class Flow:
    """Builds a workflow's graph. A node runs once the nodes it refers to succeed, so independent ones run at once.

    An input is a reference, a constant, or a dict or list of those.
    """

    def __init__(self, limits: Limits, find: Callable[[object], Workflow], file: str, *, typed: bool = False) -> None:
        self.input = Reference(Source(limits, lambda keys: Ref(node=INPUT_NODE if typed else None, keys=keys)))
        self._limits, self._find, self._file = limits, find, file
        self._all: list[Draft] = []
        self._block: list[Draft] = []
        self._guard: tuple[Draft, tuple[int, ...]] | None = None
        self._steps: list[Step[..., Any]] = []
        self._called: list[Workflow] = []
        self._final = self._has_edges = False

    def step(self, fn: Step[..., Any], /, **inputs: object) -> Node:
        """Call a step."""
        return Node(self._step(fn, inputs, {}))

    def call(self, workflow: Workflow | str, /, **inputs: object) -> Node:
        """Run another workflow as a child, with these fields as its input. Waiting takes no worker slot."""
        return Node(self._call(workflow, inputs, {}))

    def run_plan(self, plan: Reference, /, steps: Collection[Step[..., Any]], **inputs: object) -> Node:
        """Run the work graph that a step has returned, as a child with these fields as its input.

        The graph may use `steps`. If it is not strictly valid, that step gets the errors in `ctx.remediation`.
        """
        if not isinstance(plan, Reference) or plan._operation or not isinstance(plan._source, Draft):
            raise InvalidWorkflow("flow.run_plan takes the node that returns the graph, or a field of that.")
        if not isinstance(steps, Collection) or not all(isinstance(step, Step) for step in steps):
            raise InvalidWorkflow("steps= is a list of the functions, decorated with @app.step, that a plan may use.")
        if unfit := [why for step in steps if (why := step.unfit_as_node())]:
            raise InvalidWorkflow(" ".join(unfit))
        values = {name: self._value(value, name) for name, value in inputs.items()}
        self._steps += steps
        self._has_edges = True  # a failure edge leads back to the planner

        def fields() -> dict[str, Any]:
            policies = {step.name: step.full_policy for step in steps}
            without = tuple(step.name for step in steps if step.acts_without_upstream)
            offer = nodes.Plan(graph=plan._source.ref(plan._keys), steps=policies, without_upstream=without)
            return {
                "workflow": "plan",
                "graph": "",
                "input": DictOf(items=_build_all(values)),
                "undoes": True,
                "plan": offer,
            }

        return Node(self._add(nodes.Call, "run_plan", fields))

    def map(self, each: Step[..., Any] | Workflow | str, /, over: object, **inputs: object) -> MapNode:
        """Call a step, or a workflow, for each element, which it gets as `item`. The outputs keep their order."""
        if "item" in inputs:
            raise InvalidWorkflow("flow.map passes each element as item=, so that cannot be given too.")
        items = self._value(list(over) if isinstance(over, range | tuple) else over, "over")

        def fields() -> dict[str, Any]:
            return {"over": items(), "body": nodes.Block(nodes=(body.compile(),), output=body.ref(()))}

        draft = self._add(nodes.Map, "", fields)
        item: dict[str, Lazy] = {"item": lambda: Ref(node=draft.name, part="item")}
        with self._within([], None):
            body = (
                self._step(each, inputs, item)
                if callable(each) and not isinstance(each, Workflow)
                else self._call(each, inputs, item)
            )
        draft.named_after = (body, nodes.MAP_SUFFIX)
        return MapNode(draft)

    def branch(
        self, on: object, arms: Mapping[Any, Callable[[], object]], otherwise: Callable[[], object] | None = None
    ) -> Node:
        """Run the arm whose key equals `on`, and skip the others. The output is what that arm returns.

        Each arm is a function that adds its nodes. It is called once, while the graph is built.
        """
        if not isinstance(arms, Mapping):
            raise InvalidWorkflow("flow.branch takes its arms as {value: lambda: node, ...}.")
        value, cases = self._value(on, "on"), [self._value(case, "an arm's value") for case in arms]
        choice = self._add(nodes.Choice, "", lambda: {"on": value(), "cases": tuple(case() for case in cases)})
        first, results = len(self._block), []
        for index, arm in enumerate([*arms.values(), *([] if otherwise is None else [otherwise])]):
            if not callable(arm) or isinstance(arm, Step):
                raise InvalidWorkflow("An arm is a function that adds its nodes, such as lambda: flow.step(...).")
            with self._within(self._block, (choice, (index,))):
                results.append(self._value(arm(), "an arm's result"))
        inside = self._block[first:]
        pick = self._add(nodes.Pick, "branch", lambda: {"arms": tuple(result() for result in results)})
        pick.guard, pick.after, choice.named_after = (choice, ()), inside, (pick, nodes.CHOICE_SUFFIX)
        return Node(pick, first=choice)

    def loop(
        self,
        body: Callable[[Reference], object],
        /,
        carry: object = None,
        *,
        until: Callable[[Any], object],
        max_loops: int = 100,
    ) -> Node:
        """Repeat `body` until `until` holds for its output. It gets `carry` first, then its previous output.

        Both functions are called once, to build the graph. After `max_loops` rounds the node fails with `exhausted`.
        """
        if not (callable(body) and callable(until)) or isinstance(body, Step):
            raise InvalidWorkflow("Write flow.loop(lambda carry: flow.step(...), until=lambda output: ...).")
        start, most = self._value(carry, "carry"), positive_int(max_loops, "max_loops")

        def fields() -> dict[str, Any]:
            block = nodes.Block(nodes=tuple(inner.compile() for inner in inside), output=output())
            return {"body": block, "carry": start(), "until": done(), "max_loops": most}

        draft, inside = self._add(nodes.Loop, "loop", fields), list[Draft]()
        with self._within(inside, None):
            carried = Source(self._limits, lambda keys: Ref(node=draft.name, part="carry", keys=keys))
            result = body(Reference(carried))
            output, done = self._value(result, "a round's output"), self._value(until(result), "until")
        return Node(draft)

    def sleep(self, duration: Duration | Reference) -> Node:
        """Wait without taking a worker slot. Order it among other nodes with `.after()`."""
        timer = self._timer(duration, "duration")
        return Node(self._add(nodes.Wait, "sleep", lambda: {"timer": timer(), "on_timeout": NOTHING}))

    def wait_for(self, signal: str, timeout: Duration | Reference | None = None) -> Node:
        """Wait for a signal, which may have been sent earlier, and output its payload. Fails with `timeout`."""
        expected, timer = nodes.Expected(signal=check_name(signal, "A signal's name")), self._timer(timeout, "timeout")
        return Node(self._add(nodes.Wait, signal, lambda: {"signals": (expected,), "timer": timer()}))

    def approval(
        self, title: object, params: object = None, role: str = "admin", timeout: Duration | Reference | None = None
    ) -> Node:
        """Wait for someone with the role to approve `params`, and output them. Fails with `rejected` or `timeout`."""
        check_name(role, "A role")
        text, shown, timer = self._value(title, "title"), self._value(params, "params"), self._timer(timeout, "timeout")
        fields = lambda: {"title": text(), "params": shown(), "role": role, "timer": timer()}  # noqa: E731
        return Node(self._add(nodes.Approval, "approval", fields))

    def first(self, /, **entrants: Node) -> FirstNode:
        """Output `[name, output]` of the first of these nodes to end, and call off the others."""
        drafts = {name: node._draft if isinstance(node, Node) else None for name, node in entrants.items()}
        for name, draft in drafts.items():
            if not (draft and draft.kind in _ENTRANTS and draft in self._block and draft.guard == self._guard):
                raise InvalidWorkflow(
                    f"{name}= of flow.first must be a step, call, sleep, wait_for or approval beside it."
                )
            if draft.is_entrant:
                raise InvalidWorkflow(f"{name}= of flow.first has entered a race already.")
            draft.is_entrant = True
        if not (entered := {name: draft for name, draft in drafts.items() if draft}):
            raise InvalidWorkflow('flow.first takes its entrants by keyword, as in paid=flow.wait_for("paid").')
        if problem := nodes.rival_effects("flow.first", [name for name, draft in entered.items() if draft.has_effect]):
            raise InvalidWorkflow(problem)
        fields = lambda: {"entrants": {name: draft.ref(()) for name, draft in entered.items()}}  # noqa: E731
        return FirstNode(self._add(nodes.First, "first", fields), [*entered.values()])

    def fail(self, reason: object, note: object = None) -> Node:
        """Fail here, as a step that raises `Fail` would. It belongs in an arm of a branch."""
        why, text = self._value(reason, "reason"), self._value(note, "note")
        return Node(self._add(nodes.Stop, "fail", lambda: {"reason": why(), "note": text()}))

    def _step(self, fn: object, inputs: dict[str, object], given: dict[str, Lazy]) -> Draft:
        if not isinstance(fn, Step):
            what = getattr(fn, "__name__", None) or repr(fn)
            raise InvalidWorkflow(f"Expected a function that is decorated with @app.step, and {what} is not.")
        if problem := fn.function.check_inputs([*inputs, *given]):
            raise InvalidWorkflow(problem)
        try:
            codecs = {name: fn.function.codec(name) for name in inputs}
        except UnreadableAnnotation as error:
            raise NameError(str(error)) from None  # an annotation may name a class further down the module
        values = given | {name: compile_value(v, name, self._limits, codecs[name]) for name, v in inputs.items()}
        self._steps.append(fn)
        draft = self._add(nodes.StepNode, fn.name, lambda: {"policy": fn.full_policy, "inputs": _build_all(values)})
        draft.parameters = None if fn.function.takes_any else fn.function.parameters
        draft.output, draft.has_effect = fn.function.returns, bool(fn.policy.effect)
        return draft

    def _call(self, workflow: object, inputs: dict[str, object], given: dict[str, Lazy]) -> Draft:
        child = self._find(workflow)
        values = given | {name: self._value(value, name) for name, value in inputs.items()}
        if problem := child.check_inputs(values):
            raise InvalidWorkflow(problem)
        self._called.append(child)

        def fields() -> dict[str, Any]:
            # Before the final compilation, the child's steps may still get compensators, which change its digest.
            pinned: dict[str, Any] = {"graph": ""}
            if self._final:
                pinned = {"graph": child.graph.digest, "undoes": child.graph.undoes}
            if self._final and self._has_edges:
                pinned["inside"] = inside_of([member.graph for member in child.family])
            return {"workflow": child.name, "input": DictOf(items=_build_all(values)), **pinned}

        return self._add(nodes.Call, child.name, fields)

    def _timer(self, duration: Duration | Reference | None, what: str) -> Callable[[], nodes.Timer | None]:
        if duration is None and what == "timeout":
            return lambda: None
        known = duration if isinstance(duration, Reference) else spell(to_ms(duration, what, allow_zero=True))  # type: ignore[arg-type]
        value = self._value(known, what)
        return lambda: nodes.Timer(value=value())

    def _value(self, value: object, place: str) -> Lazy:
        return compile_value(value, place, self._limits)

    def _add(self, kind: type[nodes.Node], name: str, fields: Callable[[], dict[str, Any]]) -> Draft:
        if len(self._all) >= self._limits.nodes:
            too_many = too_many_nodes(len(self._all) + 1, self._limits.nodes)
            raise InvalidWorkflow(too_many.detail, [too_many])
        draft = Draft(kind, name, fields, self._limits)
        frames = traceback.walk_stack(sys._getframe())
        draft.line = next((line for frame, line in frames if frame.f_code.co_filename == self._file), None)
        draft.guard = self._guard
        self._all.append(draft)
        self._block.append(draft)
        return draft

    @contextmanager
    def _within(self, block: list[Draft], guard: tuple[Draft, tuple[int, ...]] | None) -> Iterator[None]:
        outside = self._block, self._guard
        self._block, self._guard = block, guard
        try:
            yield
        finally:
            self._block, self._guard = outside

    def _nodes(self, *, final: bool) -> list[nodes.Node]:
        self._final = final
        self._has_edges |= any(draft.edges for draft in self._all)
        assign_names(self._all)
        return [draft.compile() for draft in self._block]


def _build_all(values: Mapping[str, Lazy]) -> dict[str, Any]:
    return {name: value() for name, value in values.items()}
