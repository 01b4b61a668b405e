"""Work items: their list, one item's standing in words, one identity's agenda, and the sources of the evidence."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import any_, exists, func, select

from ledgerwork.core.filters import Wanted, choose
from ledgerwork.core.governance import Profile, Work, explain, gate
from ledgerwork.core.governance.drafts import BOOKKEEPING, probe, stream_of
from ledgerwork.core.governance.index import key
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.overlay import Overlay
from ledgerwork.core.governance.profile import ANY
from ledgerwork.projections import evidence
from ledgerwork.projections.read import runs, sql
from ledgerwork.projections.read.governance import GovernanceReads, PostgresReads
from ledgerwork.projections.read.paging import Listing, Query
from ledgerwork.projections.read.reads import Reads
from ledgerwork.projections.read.rows import STANDINGS, WorkInfo, WorkStory
from ledgerwork.projections.read.sql import LIMIT, param
from ledgerwork.projections.write.governance_index import TableIndex
from ledgerwork.store.connections.session import Session
from ledgerwork.store.schema import tables
from ledgerwork.store.schema.tables import BIGINT, TEXTS

_work, _object, _source = tables.work.c, tables.objects.c, tables.sources.c
_BOOKKEEPING = exists().where(_object.id == _work.carrier_id, _object.admitted, sql.among(_object.type, *BOOKKEEPING))
_WORKS = Listing(WorkInfo, tables.work, "id", (~_BOOKKEEPING,))
_STATES_IN_USE = select(_work.state).distinct()
_WRITTEN_IN = select(_object.work_id).where(
    _object.work_id == any_(param("ids", TEXTS)), _object.creator == param("who")
)
_SOURCES = select(_source.number).where(
    _source.number > param("after", BIGINT), func.starts_with(_source.id, param("prefix"))
)
_SOURCES = _SOURCES.order_by(_source.number).limit(LIMIT)


def works(session: Session, profile: Profile, state: Wanted, standing: Wanted) -> Query[WorkInfo]:
    """In order of id. Items that only carry a grant, a revocation or a decision are left out."""
    return matching(profile, state, standing, lambda: states_in_use(session))


def states_in_use(session: Session) -> list[str]:
    return sql.values(session, _STATES_IN_USE)


def matching(profile: Profile, state: Wanted, standing: Wanted, in_use: Callable[[], Iterable[str]]) -> Query[WorkInfo]:
    """The query of `works`. `in_use` is called only for a state that the profile does not have."""
    states = choose("state", state, _states(profile), in_use)
    return _WORKS(state=states, standing=choose("standing", standing, STANDINGS))


def _states(profile: Profile) -> Iterator[str]:
    for lifecycle in map(profile.lifecycle, (profile.id, *profile.extensions.lifecycles)):
        yield lifecycle.initial_state
        yield from (state for rule in lifecycle.transitions for state in (rule.source, rule.to))


def source_numbers(session: Session, prefix: str, after: int, limit: int) -> list[int]:
    return sql.values(session, _SOURCES, after=after, prefix=prefix, limit=limit)


def story(session: Session, work_id: str, profile: Profile) -> WorkStory:
    return story_from(PostgresReads(session), Reads(lambda query: query(session)), work_id, profile)


def story_from(governance: GovernanceReads, reads: Reads, work_id: str, profile: Profile) -> WorkStory:
    """A work item with its standing explained. Raises `NotFound`."""
    index = governance.index
    told = explain(work_id, index, profile)
    work = told.work
    documents = governance.documents(list(index.find([key("work", work_id)])))
    return WorkStory(
        *(work.id, work.parent_id, work.state, work.acceptance, work.responsible, work.judgment, work.standing.value),
        summary=told.summary,
        problems=list(told.problems),
        next_steps=list(told.next_steps),
        ignored=list(told.ignored),
        waits_for=None if told.problems or work.finished else gate(work_id, index, profile).reason,
        objects=governance.objects(work_id),
        bodies={digest: document["content"]["body"] for digest, document in documents.items()},
        runs=reads.all(runs.oldest(work_id=work_id)),
    )


@dataclass(frozen=True)
class Assignment:
    id: str
    state: str
    standing: str
    why: str
    task: Any


def agenda(session: Session, profile: Profile, identity: str, after: str, limit: int) -> list[Assignment]:
    """The unfinished work that concerns an identity, in order of id. Task bodies are read only for this page."""
    index = TableIndex(session)
    works = sorted((work for work in index.unfinished() if work.id > after and work.carrier_id), key=lambda w: w.id)
    found = index.find([key("id", work.carrier_id or "") for work in works])
    tasks = {each.node.work_id: each for each in found if each.admitted and each.node.type not in BOOKKEEPING}
    written = set(sql.values(session, _WRITTEN_IN, ids=list(tasks), who=identity))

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
