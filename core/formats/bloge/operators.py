"""`node`: a step of the app, or another graph."""

from msgspec.structs import replace

from ledgerwork.core.errors import suggest
from ledgerwork.core.formats.bloge.entries import choice, literal, settings
from ledgerwork.core.formats.bloge.function_calls import passing
from ledgerwork.core.formats.bloge.options import backoff, dependencies, milliseconds
from ledgerwork.core.formats.bloge.scopes import Scope
from ledgerwork.core.formats.bloge.source import Syntax, Wrong
from ledgerwork.core.formats.bloge.values import apply, const, fields, value
from ledgerwork.core.graphs.expressions import INPUT_NODE, DictOf, Expression, Operation, Ref
from ledgerwork.core.graphs.model import Allowance, Graph
from ledgerwork.core.graphs.nodes import TRY_AGAIN, Block, Call, Loop, Node, StepNode
from ledgerwork.core.graphs.policy import Policy

_OPTIONS = ("depends_on", "timeout", "retry", "fallback", "execution_mode", "scope")


def node(name: str, syntax: Syntax, scope: Scope) -> list[Node]:
    _, operator, *entries = syntax.parts
    given = settings(entries, "a node", _OPTIONS)
    choice(given, "execution_mode", "local")
    choice(given, "scope", "isolated")
    inputs, after = _inputs(given, scope), dependencies(given, scope)
    if "output_type" in given:
        scope.unit.outputs[name] = scope.unit.shapes.of(given["output_type"].parts[0])
    fallback = value(given["fallback"], scope) if "fallback" in given else None
    if operator.kind == "name" and operator.text not in scope.unit.imports:
        step = StepNode(name=name, policy=_policy(operator, inputs, given, scope), inputs=inputs)
        return [_compensated(replace(step, after=after, fallback=fallback), given, scope)]
    inner = f"{name} (subgraph)" if "compensate" in given else name
    call = replace(_call(inner, _child(operator, scope), inputs, given, scope), after=after, fallback=fallback)
    if inner == name:
        return [call]
    # Only a step can be compensated, so one stands for the subgraph's result.
    return [call, _compensated(passing(name, Ref(node=inner)), given, scope)]


def _inputs(given: dict[str, Syntax], scope: Scope) -> dict[str, Expression]:
    return fields(given["input"].parts[0], scope) if "input" in given else {}


def _policy(operator: Syntax, inputs: dict[str, Expression], given: dict[str, Syntax], scope: Scope) -> Policy:
    """What the app declared for the step, with the file's retry and timeout laid over it."""
    name, host, policy = operator.text, scope.unit.host, Policy(step=operator.text)
    if host:
        if name not in host.operators:
            hint = suggest(name, [*host.operators, *scope.unit.imports]) or " Declare steps before loading the file."
            raise Wrong(operator, "unknown-operator", f"The app has no step {name!r}.{hint}")
        policy = host.operators[name].policy
        if problem := host.operators[name].check(inputs):
            raise Wrong(given.get("input", operator), "invalid-inputs", problem)
    if "retry" in given:
        policy = replace(policy, retry=backoff(given["retry"], scope))
    if "timeout" in given:
        policy = replace(policy, timeout_ms=milliseconds(given["timeout"], scope, "timeout"))
    return policy


def _compensated(step: StepNode, outer: dict[str, Syntax], scope: Scope) -> StepNode:
    if "compensate" not in outer:
        return step
    operator, *entries = outer["compensate"].parts
    if operator.text in scope.unit.imports:
        raise Wrong(operator, "unsupported", "An imported graph is not supported as a compensation. Name a step.")
    given = settings(entries, "a compensation", ("retry", "timeout"))
    inputs = _inputs(given, scope)
    undo = replace(_policy(operator, inputs, given, scope), compensate=None)
    if "retry" not in given and scope.unit.compensation_retries is not None:
        undo = replace(undo, retry=replace(undo.retry, max_attempts=scope.unit.compensation_retries + 1))
    undo = replace(undo, repeatable=undo.effect == "idempotent" or undo.retry.max_attempts > 1)
    policy = replace(step.policy, compensate=undo, effect=step.policy.effect or "idempotent", undoes_fallback=True)
    return replace(step, policy=policy, undo_inputs=inputs)


def _child(operator: Syntax, scope: Scope) -> Graph:
    if operator.kind == "name":
        return scope.unit.imports[operator.text]
    word, argument = operator.parts
    if word.text != "subgraph":
        raise Wrong(word, "unsupported", f"{word.text}(...) is not supported as an operator. Did you mean 'subgraph'?")
    name, host = literal(argument), scope.unit.host
    if not host:
        return Graph(name=name, nodes=())
    if name not in host.workflows:
        hint = suggest(name, host.workflows) or " Declare or load it before this file."
        raise Wrong(argument, "unknown-workflow", f"The app has no workflow {name!r}.{hint}")
    return host.workflows[name]()


def _call(name: str, child: Graph, inputs: dict[str, Expression], given: dict[str, Syntax], scope: Scope) -> Node:
    if "timeout" in given:
        budget, time_ms = child.budget or Allowance(), milliseconds(given["timeout"], scope, "timeout")
        child = replace(child, budget=replace(budget, time_ms=min(time_ms, budget.time_ms or time_ms)))
    scope.unit.called[child.digest] = child
    input: Expression = DictOf(items=inputs)
    if child.input_schema and INPUT_NODE not in child.by_name:  # a model in Python is checked by a step of the child
        input = apply("conform", input, const(child.input_schema), const(f"{child.name}.input"))
    call = Call(name=name, workflow=child.name, graph=child.digest, input=input, undoes=child.undoes)
    if "retry" not in given:
        return call
    # Only steps have attempts, so a retried subgraph becomes a loop. See `core/runs/control/children.py`.
    retry, attempt = backoff(given["retry"], scope), Ref(node=f"{name} (attempt)")
    if retry.strategy != "fixed":
        detail = f"`strategy: {retry.strategy}` is not supported on a subgraph. Use fixed, or retry its nodes."
        raise Wrong(given["retry"], "unsupported", detail)
    return Loop(
        name=name,
        body=Block(nodes=(replace(call, name=attempt.node, fallback=TRY_AGAIN),), output=attempt),
        until=Operation(op="not", items=(apply("equal", attempt, TRY_AGAIN),)),
        max_loops=retry.max_attempts,
        delay_ms=retry.delay_ms,
    )
