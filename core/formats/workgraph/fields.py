"""The fields of a work-graph file. Each node and edge is read alone, so that every mistake is reported.

The planner prompt quotes the descriptions.
"""

from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta, Struct, field

from ledgerwork.core.errors import InvalidValue, suggest
from ledgerwork.core.formats.workgraph.placeholders import Filler, Values
from ledgerwork.core.graphs.model import DEFAULT_MAX_BACKWARD, OnDeadEnd
from ledgerwork.core.graphs.nodes import DEFAULT_MAX_LOOPS, MAP_SUFFIX
from ledgerwork.core.names import check_name, shorten

Count = Annotated[int, Meta(ge=1, lt=2**31)]
NOT_IN_PLANS = {"planned": False}


def _about(description: str) -> Meta:
    return Meta(description=description)


_FOR_FILES = Meta(extra=NOT_IN_PLANS)


class Shape(Struct, kw_only=True, rename="camel", gc=False):
    def check(self) -> None:
        """Raise `InvalidValue` for what the types cannot say."""


class Contract(Shape, kw_only=True):
    name: Annotated[str, _about("The name of a field of some node's output.")]
    role: Annotated[Literal["needs", "produces"], _about("A node starts only once it has all that it needs.")]

    def check(self) -> None:
        check_name(self.name, "Its name")


class FileNode(Shape, kw_only=True):
    node_name: Annotated[str, _about(f"Its name, which may not begin with ( or end with {MAP_SUFFIX}.")]
    node_type: Annotated[Literal["agent_call", "subgraph"], _about("Whether it calls an agent or a graph.")] = (
        "agent_call"
    )
    agent: Annotated[str | None, _about("For an `agent_call`: the agent's name, if that is not the node's.")] = None
    key: Annotated[
        str | None,
        _about('For an `agent_call`: the place in the input that identifies its effect, such as "input.order_id".'),
    ] = None
    graph: Annotated[str | dict[str, Any] | None, _about("For a `subgraph`: the graph that it runs.")] = None
    values: Annotated[dict[str, str | int] | None, _FOR_FILES] = None
    graph_from: Annotated[str | None, _FOR_FILES] = None
    agents: Annotated[list[str] | None, _FOR_FILES] = None
    remediation_from: Annotated[
        str | None, _about("An upstream node that handles failures. This node is told of the same failure.")
    ] = None
    contracts: Annotated[list[Any] | None, _about("Its contracts. Give them only for fields that you know of.")] = None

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
        if self.remediation_from is not None:
            check_name(self.remediation_from, "remediationFrom")
        for agent in self.agents or ():
            check_name(agent, "Each of agents")
        if isinstance(self.graph, str):
            check_name(self.graph, "graph")
        if self.key is not None and self.key.split(".")[0] != "input":
            raise InvalidValue('key is a place in the run\'s input, such as "input.order_id".')


class FileEdge(Shape, kw_only=True):
    source: Annotated[str, _about("The name of the node that it leaves.")] = field(name="from")
    to: Annotated[str, _about("The name of the node that it leads to.")]
    condition: Annotated[Literal["success", "fail"], _about("When it is taken.")] = "success"
    edge_kind: Annotated[Literal["forward", "backward"], _about("Whether it leads on or back.")] = "forward"
    fail_reason: Annotated[str | None, _about("For a failure edge: the one reason that it takes.")] = None
    max_loops: Annotated[
        Count | None, _about(f"For a backward edge: how often it may be taken, if not {DEFAULT_MAX_LOOPS} times.")
    ] = None

    def check(self) -> None:
        check_name(self.source, "from")
        check_name(self.to, "to")
        if self.fail_reason is not None:
            check_name(self.fail_reason, "failReason")
        if self.condition == "success" and (self.fail_reason, self.max_loops) != (None, None):
            raise InvalidValue('failReason and maxLoops are for an edge with "condition": "fail".')


class FileGraph(Shape, kw_only=True):
    nodes: Annotated[list[Any], _about("Its nodes.")]
    edges: Annotated[list[Any] | None, _about("Its edges.")] = None
    name: Annotated[str | None, _about("Its name, which may not begin with (.")] = None
    max_backward: Annotated[Count, _about("How often backward edges may be taken in all.")] = DEFAULT_MAX_BACKWARD
    on_dead_end: Annotated[
        OnDeadEnd,
        _about("What follows a failure with no edge: it waits for a person, or undoes its effects and fails."),
    ] = "block"
    placeholders: Annotated[dict[str, str | int] | None, _FOR_FILES] = None

    def check(self) -> None:
        if self.name is not None and check_name(self.name, "name").startswith("("):
            raise InvalidValue("Names that begin with ( are Ledgerwork's own.")


S = TypeVar("S", bound=Shape)


@cache
def _fields(shape: type[Shape]) -> dict[str, Any]:
    return {each.encode_name: get_args(each.type)[0] for each in msgspec.structs.fields(shape)}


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
        choices = get_args(kind) if get_origin(kind) is Literal else ()
        said = f"{place.rstrip('`')}: {message}" if message else place
        raise InvalidValue(f"{shorten(said, 200)}.{suggest('', choices)}") from None
    found.check()
    return found
