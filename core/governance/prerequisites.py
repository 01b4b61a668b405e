"""What a task depends on, and which objects must wait until all of that is accepted."""

from collections.abc import Collection, Iterable

from ledgerwork.core.governance.drafts import action_named
from ledgerwork.core.governance.findings import Standing
from ledgerwork.core.governance.index import Index, key
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.profile import Lifecycle
from ledgerwork.core.governance.records import Work
from ledgerwork.core.governance.schema import Move


def prerequisites(tasks: Iterable[Node], index: Index) -> dict[str, Work | None]:
    """The other work items that these tasks depend on, by id. A missing dependency maps to None."""
    own = {target: task.work_id for task in tasks for target in task.targets({"depends_on"})}
    found = [record.node for record in index.find([key("id", id) for id in own])] if own else []
    needed = {node.work_id for node in found if node.work_id != own[node.id]}
    works: dict[str, Work | None] = dict.fromkeys(own.keys() - {node.id for node in found})
    works |= {work.id: work for work in (index.works(needed) if needed else ())}
    return {id: works[id] for id in sorted(works)}


def unmet(work_id: str, needed: dict[str, Work | None]) -> str | None:
    """Why the work may not be started or accepted yet, or None if it may."""
    for id, other in needed.items():
        if other is None:
            return f"{work_id} depends on {id}, which is missing"
        if other.acceptance != "accepted":
            return f"{work_id} depends on {id}, which is {other.state} and not accepted"
        if other.standing is not Standing.VALID:
            return f"{work_id} depends on {id}, which is {other.standing}"
    return None


def starts_or_accepts(move: Move, lifecycle: Lifecycle) -> bool:
    starts = move.source == lifecycle.initial_state or move.action == action_named("start", lifecycle)
    gated = lifecycle.acceptance.states_requiring_acceptance
    return (starts and move.to not in lifecycle.cancelled_states) or (move.to in gated and move.source not in gated)


def must_wait(move: Move | None, relations: Collection[str], lifecycle: Lifecycle) -> bool:
    """Whether an object with this move and these references needs its work's prerequisites to be met."""
    if move:
        return lifecycle.rule(move) is not None and starts_or_accepts(move, lifecycle)
    return lifecycle.enters_unaccepted and not lifecycle.acceptance.acceptance_relations.isdisjoint(relations)
