"""What may happen next to a work item: whether a run may start, and what a new transition must cite."""

from collections.abc import Iterable
from dataclasses import dataclass

from ledgerwork.core.governance.explain import explain
from ledgerwork.core.governance.findings import Standing
from ledgerwork.core.governance.index import Index, key
from ledgerwork.core.governance.prerequisites import prerequisites, unmet
from ledgerwork.core.governance.profile import Profile
from ledgerwork.core.governance.records import Work


@dataclass(frozen=True)
class Gate:
    """`reason` says why the gate is shut. `task_digest` and `evidence` say what opened it."""

    reason: str | None = None
    task_digest: str | None = None
    evidence: tuple[str, ...] = ()
    #: The answer can change only if one of these work items, or one of their objects, changes.
    watches: tuple[str, ...] = ()

    @property
    def open(self) -> bool:
        return self.reason is None


def gate(work_id: str, index: Index, profile: Profile) -> Gate:
    """Open when the work is valid (so approved, if risky) and not cancelled, and all it depends on is accepted."""
    work = next(iter(index.works([work_id])), None)
    if work is None:
        return Gate(f"there is no work item {work_id}", watches=(work_id,))
    if work.standing is not Standing.VALID or work.carrier_id is None:
        why = "; ".join(explain(work_id, index, profile).problems[:3])
        return Gate(f"{work_id} is {work.standing}: {why}", watches=(work_id,))
    carrier = next(record for record in index.find([key("id", work.carrier_id)]) if record.admitted)
    if work.progress.withdrawn or cancelled([work], index, profile):
        unapproved = ", and was never approved" if carrier.verdict.standing is Standing.PENDING_HUMAN else ""
        return Gate(f"{work_id} is {work.state}{unapproved}", watches=(work_id,))
    needed = prerequisites([carrier.node], index)
    watches = (work_id, *needed)
    if reason := unmet(work_id, needed):
        return Gate(reason, watches=watches)
    evidence = [work.carrier_id, carrier.verdict.approved_by]
    for other in filter(None, needed.values()):
        evidence += [other.progress.accepted_by] if other.progress.accepted_by else other.progress.last_applied
    return Gate(None, carrier.node.digest, tuple(dict.fromkeys(filter(None, evidence))), watches)


def cancelled(works: Iterable[Work], index: Index, profile: Profile) -> list[Work]:
    ended = {work.carrier_id: work for work in works if work.finished and work.acceptance != "accepted"}
    keys = [key("id", id) for id in ended if id]
    tasks = {record.node.id: record.node for record in (index.find(keys) if keys else ()) if record.admitted}
    states = {id: profile.lifecycle(task.lifecycle).cancelled_states for id, task in tasks.items()}
    return [ended[id] for id in states if ended[id].state in states[id]]


def head_references(work: Work, profile: Profile) -> list[tuple[str, str]]:
    """The references that put a new transition after the work item's others.

    A head may be a failed attempt, so it is cited by a relation that only orders. If the profile has
    none, the last applied transitions are cited instead.
    """
    ordering = profile.extensions.ordering_relations
    meaningful = {"depends_on", "reviews", *profile.transition_relations, *profile.risk.approval_relations}
    if neutral := ordering - meaningful:
        relation = "follows" if "follows" in neutral else max(neutral)
        return [(relation, id) for id in work.progress.heads]
    return [("depends_on", id) for id in work.progress.last_applied]
