"""`Draft`, a node that is still being built, and `Node`, with which a workflow function configures it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, get_args

from ledgerwork.api.authoring.options import check_choice
from ledgerwork.api.authoring.references import Reference, Source, compile_value
from ledgerwork.api.codecs import ANY, Codec
from ledgerwork.core.errors import suggest
from ledgerwork.core.graphs import nodes
from ledgerwork.core.graphs.expressions import Ref
from ledgerwork.core.graphs.validator import InvalidWorkflow
from ledgerwork.core.names import check_name
from ledgerwork.core.size_limits import Limits, positive_int


class Draft(Source):
    """`fields` returns the fields of this kind of node. It is called last, when every node's name is final."""

    def __init__(self, kind: type[nodes.Node], name: str, fields: Callable[[], dict[str, Any]], limits: Limits) -> None:
        super().__init__(limits, lambda keys: Ref(node=self.name, keys=keys))
        self.kind, self.fields = kind, fields
        self.wanted_name, self.is_named = name, False
        self.named_after: tuple[Draft, str] | None = None  # use that node's name plus this suffix
        self.guard: tuple[Draft, tuple[int, ...]] | None = None
        self.after: list[Draft] = []
        self.edges: list[tuple[Draft, dict[str, Any]]] = []
        self.options: dict[str, Callable[[], Any]] = {}
        self.output: Codec = ANY
        self.parameters: list[str] | None = None  # of its step; None if that takes **kwargs
        self.is_entrant = self.has_effect = False
        self.line: int | None = None  # where the workflow function added it

    @property
    def name(self) -> str:
        return self.named_after[0].name + self.named_after[1] if self.named_after else self.wanted_name

    def compile(self) -> nodes.Node:
        guards = (nodes.Guard(choice=self.guard[0].name, arms=self.guard[1]),) if self.guard else ()
        fields = self.fields() | {name: value() for name, value in self.options.items()}
        edges = tuple(nodes.Edge(to=to.name, **terms) for to, terms in self.edges)
        after = tuple(other.name for other in self.after)
        return nodes.with_way_back(self.kind(name=self.name, after=after, guards=guards, edges=edges, **fields))


def assign_names(drafts: Sequence[Draft]) -> None:
    taken = {draft.name for draft in drafts if draft.is_named}
    uses: Counter[str] = Counter()
    for draft in drafts:
        base = draft.wanted_name
        while not (draft.is_named or draft.named_after):
            uses[base] += 1
            draft.wanted_name = base if uses[base] == 1 else f"{base}_{uses[base]}"
            draft.is_named = draft.wanted_name not in taken
        taken.add(draft.name)


class Node(Reference):
    """A node of a workflow, and a reference to its output. Each method returns the node itself."""

    def __init__(self, draft: Draft, first: Draft | None = None) -> None:
        super().__init__(draft)
        self._draft, self._first = draft, first or draft

    def named(self, name: str) -> Self:
        """Name the node. By default it has its step's name, then `name_2`, `name_3` and so on."""
        if check_name(name, "A node's name").startswith("(") or name.endswith(nodes.MAP_SUFFIX):
            raise InvalidWorkflow(f"Names that begin with ( or end with {nodes.MAP_SUFFIX} are Ledgerwork's own.")
        draft = self._draft.named_after[0] if self._draft.named_after else self._draft
        draft.wanted_name, draft.is_named = name, True
        return self

    def after(self, *nodes: "Node") -> Self:
        """Wait for these nodes, besides those whose outputs this one uses."""
        for node in nodes:
            if not isinstance(node, Node):
                raise InvalidWorkflow(f".after() takes nodes, as flow.step returns them, not {node!r}.")
            self._first.after.append(node._draft)
        return self

    def fallback(self, value: object) -> Self:
        """If the node fails for good, succeed with this value, marked as degraded."""
        draft = self._draft
        draft.options["fallback"] = compile_value(value, "fallback", draft.limits, draft.output, is_output=True)
        return self

    def on_failure(
        self, to: "Node", reason: str | None = None, max_loops: int = nodes.DEFAULT_MAX_LOOPS, *, forward: bool = False
    ) -> Self:
        """If the node fails for this reason, go back to `to`, which finds out why in `ctx.remediation`.

        With no reason this is the default edge, which a node with any edge must have. With `forward`, the run continues
        at `to` instead, and skips what would have followed a success.
        """
        if not isinstance(to, Node):
            raise InvalidWorkflow(f".on_failure() takes a node, as flow.step returns them, not {to!r}.")
        if isinstance(to, FirstNode):
            raise InvalidWorkflow(
                "An edge cannot lead to flow.first. Lead it to a node that all its entrants come after."
            )
        terms = {"max_loops": positive_int(max_loops, "max_loops"), "forward": bool(forward)}
        reason = None if reason is None else check_name(reason, "A reason")
        self._draft.edges.append((to._first, terms | {"reason": reason}))
        return self

    def key(self, value: object, *, ignore: Iterable[str] = ()) -> Self:
        """Derive the idempotency key from business data. Runs with the same key share one effect.

        If the key comes again with other inputs, the step fails with `key_conflict`.
        `ignore` names the inputs that may differ.
        """
        if self._draft.kind is not nodes.StepNode:
            raise InvalidWorkflow(".key() is for flow.step. For the items of a map, map a workflow whose step has one.")
        names = [ignore] if isinstance(ignore, str) else list(ignore)
        for name in names:
            if not isinstance(name, str) or (self._draft.parameters is not None and name not in self._draft.parameters):
                hint = suggest(str(name), self._draft.parameters or ())
                raise InvalidWorkflow(f".key(ignore=) takes names of the step's inputs, and {name!r} is none.{hint}")
        self._draft.options["key"] = compile_value(value, "key", self._draft.limits)
        self._draft.options["key_ignores"] = lambda: tuple(sorted(names))
        return self


class FirstNode(Node):
    """It unpacks into the winner's name and output."""

    def __init__(self, draft: Draft, entrants: Sequence[Draft]) -> None:
        super().__init__(draft)
        self._entrants = entrants

    def __iter__(self) -> Iterator[Reference]:
        return iter((self[0], self[1]))

    def after(self, *nodes: Node) -> Self:
        """Have each entrant wait for these nodes."""
        for entrant in self._entrants:
            Node(entrant).after(*nodes)
        return self


class MapNode(Node):
    def each(self, concurrency: int | Reference | None = None, on_failure: nodes.OnFailure = "fail") -> Self:
        """Set how many items run at once (1,000 by default), and whether a failed item fails the map.

        With "continue", each output is `{ok, output, error}`.
        """
        check_choice("on_failure", on_failure, get_args(nodes.OnFailure))
        self._draft.options["on_failure"] = lambda: on_failure
        if concurrency is not None:
            most = concurrency if isinstance(concurrency, Reference) else positive_int(concurrency, "concurrency")
            self._draft.options["concurrency"] = compile_value(most, "concurrency", self._draft.limits)
        return self
