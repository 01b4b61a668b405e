"""The fields of a work-graph file. Each node and edge is read alone, so that every mistake is reported."""

from functools import cache
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from ledgerwork.core.errors import InvalidValue, suggest
from ledgerwork.core.formats.workgraph.placeholders import Filler, Values
from ledgerwork.core.graphs.model import DEFAULT_MAX_BACKWARD, OnDeadEnd
from ledgerwork.core.graphs.nodes import MAP_SUFFIX
from ledgerwork.core.names import check_name, shorten

Count = Annotated[int, Meta(ge=1, lt=2**31)]


class Shape(Struct, kw_only=True, rename="camel", gc=False):
    def check(self) -> None:
        """Raise `InvalidValue` for what the types cannot say."""


class Contract(Shape, kw_only=True):
    name: str
    role: Literal["needs", "produces"]

    def check(self) -> None:
        check_name(self.name, "Its name")


class FileNode(Shape, kw_only=True):
    node_name: str
    node_type: Literal["agent_call", "subgraph"] = "agent_call"
    agent: str | None = None
    key: str | None = None
    graph: str | dict[str, Any] | None = None
    values: dict[str, str | int] | None = None
    graph_from: str | None = None
    agents: list[str] | None = None
    contracts: list[Any] | None = None

    def check(self) -> None:
        name = check_name(self.node_name, "nodeName")
        if name.startswith("(") or name.endswith(MAP_SUFFIX):
            raise InvalidValue(f"Names that begin with ( or end with {MAP_SUFFIX} are Ledgerwork's own.")
        if self.node_type == "agent_call":
            if (self.graph, self.graph_from) != (None, None):
                raise InvalidValue('A node with a graph needs "nodeType": "subgraph".')
        elif (self.graph is None) == (self.graph_from is None):
            raise InvalidValue("A subgraph has either graph or graphFrom.")
        elif (self.agent, self.key) != (None, None):
            raise InvalidValue("A subgraph has no agent and no key.")
        if (self.values and self.graph is None) or (self.agents is not None and self.graph_from is None):
            raise InvalidValue("values goes with graph, and agents with graphFrom.")
        for what, text in (("agent", self.agent), ("key", self.key), ("graphFrom", self.graph_from)):
            if text is not None:
                check_name(text, what)
        for agent in self.agents or ():
            check_name(agent, "Each of agents")
        if isinstance(self.graph, str):
            check_name(self.graph, "graph")
        if self.key is not None and self.key.split(".")[0] != "input":
            raise InvalidValue('key is a place in the run\'s input, such as "input.order_id".')


class FileEdge(Shape, kw_only=True):
    source: str = field(name="from")
    to: str
    condition: Literal["success", "fail"] = "success"
    edge_kind: Literal["forward", "backward"] = "forward"
    fail_reason: str | None = None
    max_loops: Count | None = None

    def check(self) -> None:
        check_name(self.source, "from")
        check_name(self.to, "to")
        if self.fail_reason is not None:
            check_name(self.fail_reason, "failReason")
        if self.condition == "success" and (self.fail_reason, self.max_loops) != (None, None):
            raise InvalidValue('failReason and maxLoops are for an edge with "condition": "fail".')


class FileGraph(Shape, kw_only=True):
    nodes: list[Any]
    edges: list[Any] | None = None
    name: str | None = None
    max_backward: Count = DEFAULT_MAX_BACKWARD
    on_dead_end: OnDeadEnd = "block"
    placeholders: dict[str, str | int] | None = None

    def check(self) -> None:
        if self.name is not None and check_name(self.name, "name").startswith("("):
            raise InvalidValue("Names that begin with ( are Ledgerwork's own.")


S = TypeVar("S", bound=Shape)


@cache
def _fields(shape: type[Shape]) -> dict[str, Any]:
    return {each.encode_name: each.type for each in msgspec.structs.fields(shape)}


def convert(given: object, shape: type[S], filler: Filler, values: Values) -> S:
    """Raises `InvalidValue`. A description, and any field that begins with `x-`, is ignored."""
    if not isinstance(given, dict):
        raise InvalidValue(f"Expected an object with fields, not {shorten(repr(given), 60)}.")
    known = _fields(shape)
    for key in given:
        if key not in known and key != "description" and not key.startswith("x-"):
            raise InvalidValue(f"There is no field {shorten(key, 60)!r}.{suggest(key[:60], known)}")
    filled = filler.fill({key: value for key, value in given.items() if key in known}, values)
    try:
        found = msgspec.convert(filled, shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        message, _, place = str(error).rpartition(" - at `$.")
        kind = known.get(place.rstrip("`"))
        choices = kind.__args__ if getattr(kind, "__origin__", None) is Literal else ()  # type: ignore[union-attr]
        said = f"{place.rstrip('`')}: {message}" if message else place
        raise InvalidValue(f"{shorten(said, 200)}.{suggest('', choices)}") from None
    found.check()
    return found
