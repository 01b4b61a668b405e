"""What an approval's step says about the decision behind it."""

from hashlib import sha256

from ledgerwork.core import payloads
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import Approval
from ledgerwork.core.runs.state.step import Step


def params_digest(params: bytes) -> str:
    return "sha256:" + sha256(payloads.canonical(params)).hexdigest()


def needs_decision(graph: Graph, step: Step, *, degraded: bool) -> bool:
    """Whether the step can succeed in this way only if a person has approved. A fallback needs nobody."""
    if step.is_call:
        return bool(step.inner.call and step.inner.call.awaited and step.inner.call.awaited.kind == "approval")
    node = graph.by_name.get(step.id.node) if step.is_node else None
    return isinstance(node, Approval) and not (degraded and node.fallback is not None)


def claim_of(step: Step) -> tuple[str, str | None]:
    """The digest of the parameters that the step has given as approved, and for a function's call, the approver."""
    if not step.is_call:
        return params_digest(step.output or payloads.NULL), None
    given = payloads.load(step.output or payloads.NULL)
    return params_digest(payloads.dump(given["params"])), given["by"]
