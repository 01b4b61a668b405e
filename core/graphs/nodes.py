"""The kinds of node. Only a `StepNode` calls the user's code; the state machine works the rest out itself."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec.structs import replace

from ledgerwork.core.graphs import comparisons
from ledgerwork.core.graphs.expressions import NOTHING, Const, Expression, Lookup, Ref, evaluate
from ledgerwork.core.graphs.policy import Model, Policy

OnFailure = Literal["fail", "continue"]
Expressions = Iterable[Expression | None]

# How many items of a map are open at once, unless it says otherwise. Each is a few rows of the queue.
DEFAULT_CONCURRENCY = 1000
# A map of one step has the step's name plus this suffix. Users see one name for both, told apart by path.
MAP_SUFFIX = ":map"
# A branch's `Choice` has the name of the node that gives the branch's value, plus this suffix.
CHOICE_SUFFIX = ":choice"
DEFAULT_MAX_LOOPS = 3
ONE_OFF_TIMERS: tuple[Literal["duration", "deadline"], ...] = ("duration", "deadline")
# The reason with which a call fails when the graph that a step has planned does not pass the validator.
INVALID_PLAN = "invalid_graph"
# The reason with which a call fails when a breaker trips in its child. Without an edge for it, the child blocks.
BREAKER_TRIPPED = "breaker_tripped"
# A retried subgraph is a call in a loop. A failed call falls back to this, which starts another round.
TRY_AGAIN = Const(json='{"(failed)":true}')


def shown(name: str) -> str:
    return name.removesuffix(MAP_SUFFIX)


class Guard(Model, frozen=True, kw_only=True):
    """Holds if the `Choice` took one of these arms. With no arms: if it was not itself skipped."""

    choice: str
    arms: tuple[int, ...] = ()


class Edge(Model, frozen=True, kw_only=True):
    """Where a node's failure goes. With no `reason` it is the node's default edge.

    A backward edge starts a new visit of `to`. After a forward one the run goes on there, and skips what
    would have followed a success.
    """

    to: str
    reason: str | None = None
    max_loops: int = DEFAULT_MAX_LOOPS
    forward: bool = False


class BaseNode(Model, frozen=True, kw_only=True):
    """A node waits for all that it refers to, for `after`, and for its guards' choices.

    It is then skipped if it has guards and none holds, or if it follows only arms that were not taken (`arms.py`).
    A node that forward edges lead to runs if one of them is taken, or if a node in `after` succeeds.
    A reference to a skipped or failed node is null.
    """

    name: str
    after: tuple[str, ...] = ()
    guards: tuple[Guard, ...] = ()
    fallback: Expression | None = None
    edges: tuple[Edge, ...] = ()
    needs: tuple[str, ...] = ()
    produces: tuple[str, ...] = ()
    remediation_from: str | None = None  # the handler of a forward edge, whose remediation this node gets too

    def expressions(self) -> Expressions:
        """The expressions evaluated in the node's own scope."""
        return ()

    def inner_expressions(self) -> Expressions:
        """The expressions evaluated inside its body."""
        return ()


class StepNode(BaseNode, frozen=True, kw_only=True, tag="step"):
    """With `undo_inputs`, the compensator is the step that `policy.compensate` names, called with those."""

    policy: Policy
    inputs: dict[str, Expression] = {}  # noqa: RUF012  (msgspec copies it)
    key: Expression | None = None
    undo_inputs: dict[str, Expression] | None = None
    key_ignores: tuple[str, ...] = ()  # the inputs that may differ under one key

    def expressions(self) -> Expressions:
        return *self.inputs.values(), self.key


class Compute(BaseNode, frozen=True, kw_only=True, tag="compute"):
    value: Expression

    def expressions(self) -> Expressions:
        return (self.value,)


class Choice(BaseNode, frozen=True, kw_only=True, tag="choice"):
    """Takes the first case that equals `on`, or every one if `inclusive`. Else it takes arm `len(cases)`."""

    on: Expression
    cases: tuple[Expression, ...]
    inclusive: bool = False
    of: comparisons.Declared | None = None

    def expressions(self) -> Expressions:
        return self.on, *self.cases

    def choose(self, lookup: Lookup) -> tuple[Any, tuple[int, ...]]:
        """The value of `on`, and the arms that it takes."""
        on = evaluate(self.on, lookup)
        cases = (evaluate(case, lookup) for case in self.cases)
        equal = [index for index, case in enumerate(cases) if comparisons.equal(case, on, self.of)]
        return on, tuple((equal if self.inclusive else equal[:1]) or [len(self.cases)])


class Pick(BaseNode, frozen=True, kw_only=True, tag="pick"):
    """The value of the arm that its first guard's choice took. With no such arm it fails: `no_match`."""

    arms: tuple[Expression, ...]

    def expressions(self) -> Expressions:
        return self.arms


class Stop(BaseNode, frozen=True, kw_only=True, tag="fail"):
    reason: Expression
    note: Expression = NOTHING

    def expressions(self) -> Expressions:
        return self.reason, self.note


class Expected(Model, frozen=True, kw_only=True):
    """A signal to wait for. With `field`, its payload must have `value` in that field. With `schema`, it must fit."""

    signal: str
    field: str | None = None
    value: Expression = NOTHING
    schema: str | None = None


class Timer(Model, frozen=True, kw_only=True):
    """`value` is a duration as users write them, an ISO 8601 instant with its offset, or a cron line in UTC."""

    kind: Literal["duration", "deadline", "cron"] = "duration"
    value: Expression


class Wait(BaseNode, frozen=True, kw_only=True, tag="wait"):
    """Gives the payload of the first expected signal. If the timer fires first: `on_timeout`, else it fails."""

    signals: tuple[Expected, ...] = ()
    timer: Timer | None = None
    on_timeout: Expression | None = None

    def expressions(self) -> Expressions:
        timer = self.timer.value if self.timer else None
        return *(expected.value for expected in self.signals), timer, self.on_timeout


class Approval(BaseNode, frozen=True, kw_only=True, tag="approval"):
    """Gives `params` once someone with the role has approved exactly those."""

    title: Expression
    params: Expression
    role: str
    timer: Timer | None = None

    def expressions(self) -> Expressions:
        return self.title, self.params, self.timer.value if self.timer else None


class Inside(Model, frozen=True, kw_only=True):
    """For failure edges: the nodes of a subgraph and its descendants, and their unrepeatable steps."""

    names: tuple[str, ...] = ()
    once: tuple[str, ...] = ()
    idempotent: tuple[str, ...] = ()


class Plan(Model, frozen=True, kw_only=True):
    """A work graph that is known only at run time, and the steps that it may use."""

    graph: Ref
    steps: dict[str, Policy]
    without_upstream: tuple[str, ...] = ()  # those with an effect that take no `upstream`, which a key then ignores


class Call(BaseNode, frozen=True, kw_only=True, tag="call"):
    """Runs the graph with this digest as a child, or else its `plan`. With `undoes`, it may need compensating.

    A run that is `detached` is only started. The node gives its id, and it answers to nobody.
    """

    workflow: str
    graph: str
    input: Expression
    undoes: bool = False
    upstream: Expression | None = None
    inside: Inside | None = None
    plan: Plan | None = None
    detached: bool = False

    def expressions(self) -> Expressions:
        return self.input, self.upstream, self.plan.graph if self.plan else None


class First(BaseNode, frozen=True, kw_only=True, tag="first"):
    """Gives the name and the output of the first of its entrants to end. The others are called off."""

    entrants: dict[str, Ref]

    def expressions(self) -> Expressions:
        return self.entrants.values()


def rival_effects(race: str, names: list[str]) -> str | None:
    """What is wrong with a race in which these entrants are steps with effects, if anything."""
    if len(names) < 2:
        return None
    return (
        f"{names[0]}= and {names[1]}= of {race} are both steps with an effect. An effect that has begun cannot be "
        "called off, so both could happen. Race steps that have no effect, and then perform the winner's effect."
    )


class Block(Model, frozen=True, kw_only=True):
    """Nodes that run once for each item or round. They may refer to outer nodes, but not the reverse."""

    nodes: "tuple[Node, ...]"
    output: Expression = NOTHING


class Map(BaseNode, frozen=True, kw_only=True, tag="map"):
    over: Expression
    body: Block
    concurrency: Expression | None = None
    on_failure: OnFailure = "fail"

    def expressions(self) -> Expressions:
        return self.over, self.concurrency

    def inner_expressions(self) -> Expressions:
        return (self.body.output,)


class Loop(BaseNode, frozen=True, kw_only=True, tag="loop"):
    """Gives the last round's output. A round's carry is `next` of the one before: by default, its output."""

    body: Block
    until: Expression
    max_loops: int
    carry: Expression = NOTHING
    next: Expression | None = None
    delay_ms: int = 0

    def expressions(self) -> Expressions:
        return (self.carry,)

    def inner_expressions(self) -> Expressions:
        return self.body.output, self.until, self.next


Node = StepNode | Compute | Choice | Pick | Stop | Wait | Approval | Call | First | Map | Loop


def with_way_back(node: Node) -> Node:
    """Give a call of a plan an edge back to its planner: the default edge, or else one for an invalid plan."""
    reasons = {edge.reason for edge in node.edges}
    if not (isinstance(node, Call) and node.plan and node.plan.graph.node) or {None, INVALID_PLAN} <= reasons:
        return node
    edge = Edge(to=node.plan.graph.node, reason=INVALID_PLAN if None in reasons else None)
    return replace(node, edges=(*node.edges, edge))
