"""What a node is told about the failure that has led to it."""

from ledgerwork.core import payloads
from ledgerwork.core.events.edges import RemediationGiven
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import Call, shown
from ledgerwork.core.runs.state import RunState, Step


def of(failed: Step) -> bytes:
    reason, note = complaint(failed.error)
    target = payloads.decode(failed.error or b"{}").get("target")
    return payloads.dump({"node": shown(failed.id.node), "reason": reason, "note": note, "target": target})


def complaint(error: bytes | None) -> tuple[str, object]:
    """A failure's reason and note. A verdict has its own note, or none. For any other error, it is the message."""
    fields = payloads.decode(error or b"{}")
    note = fields.get("note") or (None if fields.get("type") == "Fail" else fields.get("message"))
    return fields.get("reason", "error"), note


def told(state: RunState, node: str) -> bytes | None:
    """The remediation of the node's current visit. The nodes inside a map or loop share its remediation."""
    graph = state.graph
    if not (state.routes.remediations or graph.rescues):
        return None
    node = graph.outermost(node)
    if remediation := state.routes.remediations.get(node):
        return remediation
    # The arms of a branch share that of its choice.
    own = graph.by_name[node]
    for handler in filter(None, (node, *(guard.choice for guard in own.guards), own.remediation_from)):
        for source in graph.rescues.get(handler, ()):
            if (failed := state.latest(source)) and failed.routed_to == handler:
                return of(failed)
    return None


def handed_down(graph: Graph, remediation: bytes) -> RemediationGiven:
    """In a subgraph it goes to the entry, and to the node that it blames, or the subgraph which holds that."""
    target = payloads.decode(remediation)["target"]
    blamed = (
        graph.outermost(name)
        for name, node in graph.by_name.items()
        if name == target or (isinstance(node, Call) and node.inside and target in node.inside.names)
    )
    nodes = (each for name in (*graph.entries[None], *blamed) for each in graph.addressees(name))
    return RemediationGiven(tuple(dict.fromkeys(nodes)))
