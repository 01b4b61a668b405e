"""Pausing and resuming a queue or a workflow. Each is an event, whose actor is who did it."""

from collections.abc import Collection

from ledgerwork.core.errors import NotFound, suggest
from ledgerwork.core.events.flow_control import Pausable, Paused, Resumed
from ledgerwork.core.events.streams import PAUSES
from ledgerwork.core.graphs.nodes import StepNode
from ledgerwork.core.graphs.policy import ENGINE
from ledgerwork.core.runs.limits.pauses import Pauses
from ledgerwork.engine import registry
from ledgerwork.engine.unit_of_work import UnitOfWork


def change(tx: UnitOfWork, fact: Paused | Resumed, queues_in_use: Collection[str]) -> bool:
    """Whether it is a change. A name that nothing has is refused: a typing error must not pass for a pause."""
    pauses: Pauses = tx.lock(PAUSES).state or Pauses()
    is_paused = pauses.has(fact.kind, fact.name)
    if not is_paused and fact.name not in (known := _names(tx, fact.kind, queues_in_use)):
        raise NotFound(f"There is no {fact.kind} {fact.name!r}.{suggest(fact.name, known)}")
    if is_paused == isinstance(fact, Paused):
        return False
    tx.record(PAUSES, fact)
    return True


def _names(tx: UnitOfWork, kind: Pausable, queues_in_use: Collection[str]) -> set[str]:
    workflows = tx.workflow_names()
    if kind == "workflow":
        return {*workflows}
    nodes = (node for name in workflows for node in registry.current_graph(tx, name).by_name.values())
    policies = [node.policy for node in nodes if isinstance(node, StepNode)]
    policies += [subscribed.policy for subscribed in tx.subscriptions.current.values()]
    return {*queues_in_use, *(policy.queue for policy in policies)} - {ENGINE}
