"""The validator's rules. Every problem that it reports is made here, so this list is complete.

The planner prompt quotes it, so each requirement is worded for the author of a work graph.
"""

from enum import Enum
from typing import NamedTuple


class Problem(NamedTuple):
    """A mistake that the validator found."""

    rule: str
    node: str | None
    detail: str

    def __str__(self) -> str:
        return f"{self.rule} ({self.node}): {self.detail}" if self.node else f"{self.rule}: {self.detail}"


class Rule(Enum):
    """Each value says what the rule requires."""

    SYNTAX = "The text is one JSON or YAML document, and no object has the same field twice."
    FILE_FORMAT = "Each object has the fields that it needs and no others, each with a value of the right type."
    PLACEHOLDER = "No value has a name in double braces, which would be a placeholder that nobody fills."
    GRAPH_SIZE = "The graph is within the limits."
    DUPLICATE_NODE = "No two nodes of a graph have the same name."
    UNKNOWN_NODE = "Both ends of an edge are nodes of the graph that lists the edge."
    OUT_OF_SCOPE = "Nothing refers to a node inside a map or a loop. A work graph has neither, so this always holds."
    UNKNOWN_AGENT = "Each `agent_call` node calls an agent that is on offer."
    UNFIT_AGENT = "The agent needs nothing but `input` and `upstream`. That holds for all those on offer."
    UNKNOWN_GRAPH = "Each subgraph can be found. In a plan it must be written in place, as an object."
    SINGLE_ENTRY = "Exactly one node of each graph, its entry, has no incoming forward edge."
    ACYCLIC = "Forward edges form no cycle."
    BACKWARD_EDGE = "A backward edge is a failure edge, and leads to a node that is upstream of the one that fails."
    AMBIGUOUS_EDGE = "A node has at most one failure edge for each reason, and at most one default edge."
    FAIL_FALLBACK_EDGE = (
        "Every `agent_call` node but the entry has a default edge. So does any other node that has a failure edge."
    )
    UNMET_NEED = "Whatever a node `needs`, some node upstream of it in the same graph `produces`."
    REMEDIATION_FROM = "`remediationFrom` names an upstream node that a forward failure edge leads to."
    KEY_WITHOUT_EFFECT = "Only a node whose agent has an effect has a `key`."
    REPEATED_EFFECT = "A node that may run again, and whose agent's effect must not be repeated, has a `key`."
    UNUSABLE_KEY = "Each `key` names a field that the input has, and that is not null or empty."
    SHARED_KEY = "Nodes that call the same agent have keys with different values, even in different subgraphs."
    KEY_CONFLICT = (
        "If a node has a `key` and its agent reads `upstream`, only that node and those before it lead back to a node "
        "before it. Once it has taken effect, a later plan leaves it out."
    )
    CHANGED_KEY = (
        "Once a node with a `key` has taken effect, a later plan keeps its name and key, or leaves it out. "
        "It does not put another node or key in its place."
    )

    @property
    def code(self) -> str:
        return self.name.lower().replace("_", "-")

    def broken(self, node: str | None, detail: str) -> Problem:
        return Problem(self.code, node, detail)
