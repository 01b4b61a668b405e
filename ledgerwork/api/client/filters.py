"""The filters of a list of runs, as every way in reads them."""

from collections.abc import Iterable

from ledgerwork.api.authoring.workflows import Workflow
from ledgerwork.core.filters import Chosen, Wanted, choose
from ledgerwork.core.graphs.model import OUTBOX
from ledgerwork.core.graphs.nodes import shown
from ledgerwork.projections.read.queries import STANDINGS, STATUSES
from ledgerwork.projections.read.reads import Reads

Workflows = str | Workflow | Iterable[str | Workflow] | None


def run_filters(
    reads: Reads, workflow: Workflows = None, status: Wanted = None, standing: Wanted = None, failed_node: Wanted = None
) -> dict[str, Chosen]:
    """By column. A workflow or a node is known if a run has it, or if a stored graph does."""
    chosen = {"status": choose("status", status, STATUSES), "standing": choose("standing", standing, STANDINGS)}
    if workflow is not None:
        given = list(workflow) if isinstance(workflow, Iterable) and not isinstance(workflow, str) else [workflow]
        known = [*reads.workflow_names(), *reads.values_in_use("workflow")]
        known += [each.name for each in given if isinstance(each, Workflow)]
        names = [each.name if isinstance(each, Workflow) else each for each in given]
        chosen["workflow"] = choose("workflow", names, known, lambda: {g.name for g in reads.graphs()} - {OUTBOX})
    if failed_node is not None:
        chosen["failed_node"] = choose(
            "failed_node",
            failed_node,
            reads.values_in_use("failed_node"),
            lambda: (shown(node.name) for graph in reads.graphs() for node in graph.nodes),
        )
    return chosen
