"""The unfinished work that is one identity's business."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from ledgerwork.core.governance import Profile, Work
from ledgerwork.core.governance.drafts import BOOKKEEPING, probe, stream_of
from ledgerwork.core.governance.index import key
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.overlay import Overlay
from ledgerwork.core.governance.profile import ANY
from ledgerwork.projections.governance import evidence
from ledgerwork.projections.governance.index import TableIndex
from ledgerwork.store import bulk
from ledgerwork.store.sessions import Session


@dataclass(frozen=True)
class Assignment:
    id: str
    state: str
    standing: str
    why: str
    task: Any


def agenda(session: Session, profile: Profile, identity: str, after: str, limit: int) -> list[Assignment]:
    """By id. It looks at all unfinished work, and reads the tasks of this page only."""
    index = TableIndex(session)
    works = sorted((work for work in index.unfinished() if work.id > after and work.carrier_id), key=lambda w: w.id)
    found = index.find([key("id", work.carrier_id or "") for work in works])
    tasks = {each.node.work_id: each for each in found if each.admitted and each.node.type not in BOOKKEEPING}
    query = f"SELECT work_id FROM {{s}}.objects WHERE work_id = ANY({bulk.TEXTS}) AND creator = %(who)s"
    written = {id for (id,) in session.execute(query, texts=bulk.encode(list(tasks)), who=identity)}

    @cache
    def holds(role: str) -> bool:
        node = probe(identity, role, stream_of(identity, ""), 1)
        return not Overlay(index, profile).roles([node]).doubt(node, frozenset([ANY]))

    def why(work: Work, task: Node) -> str | None:
        if task.recipient and (task.recipient == identity or holds(task.recipient)):
            return f"It is addressed to {task.recipient}."
        if work.id in written:
            return "You have published in it."
        rules = (rule for rule in profile.lifecycle(task.lifecycle).transitions if rule.source == work.state)
        moves = [rule.action for rule in rules if not task.recipient and any(map(holds, rule.allowed_roles))]
        return f"It is addressed to nobody, and you may {' or '.join(moves)} it." if moves else None

    mine = [(work, reason) for work in works if work.id in tasks and (reason := why(work, tasks[work.id].node))][:limit]
    documents = evidence.documents(session, [tasks[work.id] for work, _ in mine])
    bodies = {document["id"]: document["content"]["body"] for document in documents.values()}
    return [Assignment(w.id, w.state, w.standing.value, reason, bodies.get(w.carrier_id)) for w, reason in mine]
