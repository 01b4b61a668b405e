"""Which versions of workflows and steps are still needed, and whether a live worker has them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from ledgerwork.core.errors import StreamError
from ledgerwork.core.events.channels import AudienceDeclared
from ledgerwork.core.events.streams import SUBSCRIPTIONS
from ledgerwork.core.graphs.model import OUTBOX
from ledgerwork.core.graphs.nodes import Call, StepNode
from ledgerwork.core.graphs.policy import ENGINE, handler
from ledgerwork.core.runs.steps import validation
from ledgerwork.projections.loader import Loader
from ledgerwork.projections.read import fleet
from ledgerwork.projections.read.queries import STATUSES, View

# A handler, and its queue.
Need = tuple[str, str]


@dataclass(frozen=True)
class WorkflowVersion(View):
    name: str
    version: str
    current: bool  # new runs get it
    in_flight: int
    oldest: datetime | None  # when the first of those was started


@dataclass(frozen=True)
class StepVersion(View):
    kind: str  # "step" or "subscriber"
    name: str
    version: str
    queue: str
    current: bool  # new runs need it
    in_flight: int  # unfinished runs that have it in their graph, or in one that they call, or have it queued
    queued: int  # of its calls, those that are waiting or running now
    workers: list[str]  # the live ones that have it

    @property
    def missing(self) -> bool:
        return not self.workers and bool(self.current or self.in_flight)


@dataclass(frozen=True)
class Versions(View):
    workflows: list[WorkflowVersion]
    steps: list[StepVersion]

    @property
    def missing(self) -> list[StepVersion]:
        """What is needed, and no live worker has."""
        return [step for step in self.steps if step.missing]


_UNFINISHED = [status for status in STATUSES if status not in ("succeeded", "failed", "cancelled")]
# Index: run_states_unusual. A run that has finished may be compensated later, and is then found by its queue rows.
_IN_FLIGHT = """
SELECT workflow, version, count(*), min(created_at) FROM {s}.run_states
WHERE status <> 'succeeded' AND status = ANY(%(statuses)s::text[]) AND hash IS NOT NULL GROUP BY 1, 2
"""
_QUEUED = "SELECT handler, queue, count(*), count(DISTINCT run_id) FROM {s}.queue WHERE queue <> %(own)s GROUP BY 1, 2"


def versions(loader: Loader) -> Versions:
    """Every version that is current, has runs in flight, or is on a live worker."""
    session = loader.session
    current = {tuple(row) for row in session.execute("SELECT name, version FROM {s}.workflows WHERE is_current")}
    flying = {(row[0], row[1]): (row[2], row[3]) for row in session.execute(_IN_FLIGHT, statuses=_UNFINISHED)}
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
    queued = {(row[0], row[1]): (row[2], row[3]) for row in session.execute(_QUEUED, own=ENGINE)}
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
