"""Which versions of workflows and steps are still needed, and whether a live worker has them."""

from collections import Counter
from collections.abc import Iterator

from sqlalchemy import func, select

from ledgerwork.core.errors import StreamError
from ledgerwork.core.events.channels import AudienceDeclared
from ledgerwork.core.events.streams import SUBSCRIPTIONS
from ledgerwork.core.graphs.model import OUTBOX
from ledgerwork.core.graphs.nodes import Call, StepNode
from ledgerwork.core.graphs.policy import ENGINE, handler
from ledgerwork.core.runs.steps import validation
from ledgerwork.projections.loader import Loader
from ledgerwork.projections.read import fleet, sql
from ledgerwork.projections.read.rows import STATUSES, StepVersion, Versions, WorkflowVersion
from ledgerwork.store.schema import tables, views

# A handler's name, and the queue on which a worker must offer it.
Need = tuple[str, str]

_run, _call, _workflow = tables.run_states.c, tables.queue.c, views.workflows.c
_UNFINISHED = [status for status in STATUSES if status not in ("succeeded", "failed", "cancelled")]
_CURRENT = select(_workflow.name, _workflow.version).where(_workflow.is_current)
# Index: run_states_unusual. A run that has finished may be compensated later, and is then found by its queue rows.
_IN_FLIGHT = (
    select(_run.workflow, _run.version, func.count().label("runs"), func.min(_run.created_at).label("oldest"))
    .where(_run.status != "succeeded", sql.among(_run.status, *_UNFINISHED), _run.hash.is_not(None))
    .group_by(_run.workflow, _run.version)
)
_QUEUED = select(
    _call.handler, _call.queue, func.count().label("calls"), func.count(_call.run_id.distinct()).label("runs")
)
_QUEUED = _QUEUED.where(_call.queue != ENGINE).group_by(_call.handler, _call.queue)


def versions(loader: Loader) -> Versions:
    """Every version that is current, has runs in flight, or is on a live worker."""
    session = loader.session
    current = {(row["name"], row["version"]) for row in sql.named(session, _CURRENT)}
    flying = {(row["workflow"], row["version"]): (row["runs"], row["oldest"]) for row in sql.named(session, _IN_FLIGHT)}
    workflows = [
        WorkflowVersion(name, version, (name, version) in current, *flying.get((name, version), (0, None)))
        for name, version in sorted({*current, *flying}, key=lambda key: (key[0], key not in current, key[1]))
        if name != OUTBOX
    ]
    runs, wanted = Counter[Need](), set(_subscribers(loader))
    for workflow in workflows:
        needs = set(_needs(loader, workflow.version))
        runs.update(dict.fromkeys(needs, workflow.in_flight))
        wanted |= needs if workflow.current else set()
    queued = {(row["handler"], row["queue"]): (row["calls"], row["runs"]) for row in sql.named(session, _QUEUED)}
    alive = [worker for worker in fleet.workers(session) if worker.alive]
    needed = {*runs, *wanted, *queued}
    spare = {name for worker in alive for name in worker.handlers} - {name for name, _ in needed}
    steps = []
    for need in sorted(needed | {(name, "") for name in spare}):
        kind, _, versioned = need[0].partition(" ")
        name, _, version = versioned.rpartition("@")
        calls, callers = queued.get(need, (0, 0))
        having = [each.name for each in alive if need[0] in each.handlers and need[1] in ("", *each.queues)]
        if name != ENGINE:
            steps.append(
                StepVersion(kind, name, version, need[1], need in wanted, max(runs[need], callers), calls, having)
            )
    return Versions(workflows, steps)


def _subscribers(loader: Loader) -> Iterator[Need]:
    known = loader.load([SUBSCRIPTIONS])[SUBSCRIPTIONS].state
    for subscribed in known.current.values() if known else ():
        closes = [subscribed.audience.closes] if isinstance(subscribed, AudienceDeclared) else []
        yield from ((handler(policy, "delivery"), policy.queue) for policy in (subscribed.policy, *closes))


def _needs(loader: Loader, digest: str) -> Iterator[Need]:
    seen, frontier = {digest}, [digest]
    while frontier:
        try:
            graph = loader.graph(frontier.pop())
        except StreamError:
            continue  # no worker of this release can run it either, and the audit reports it
        for node in graph.by_name.values():
            if isinstance(node, StepNode):
                model = validation.policy_for(node.policy) if validation.applies(graph, node.policy) else None
                yield from ((handler(p, "step"), p.queue) for p in (node.policy, node.policy.compensate, model) if p)
            elif isinstance(node, Call) and node.graph not in seen:
                seen.add(node.graph)
                frontier.append(node.graph)
