"""What clients and the command line read from the governance tables."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

from ledgerwork.core.filters import Wanted, choose
from ledgerwork.core.governance import Profile, Work, explain, gate
from ledgerwork.core.governance.drafts import BOOKKEEPING, probe, stream_of
from ledgerwork.core.governance.index import key
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.overlay import Overlay
from ledgerwork.core.governance.profile import ANY
from ledgerwork.projections import evidence
from ledgerwork.projections.read.filters import conditions
from ledgerwork.projections.read.queries import STANDINGS, RunInfo, View, fetch
from ledgerwork.projections.write.governance_index import TableIndex
from ledgerwork.store import bulk
from ledgerwork.store.connections.session import Session


@dataclass(frozen=True)
class WorkInfo(View):
    """A row of `work`."""

    id: str
    parent_id: str | None
    state: str
    acceptance: str
    responsible: str | None
    judgment: str
    standing: str


@dataclass(frozen=True)
class ObjectInfo(View):
    """A row of `objects`, and when it first arrived."""

    id: str
    digest: str
    type: str
    creator: str
    role: str
    judgment: str
    standing: str
    authenticated: bool
    at: datetime


@dataclass(frozen=True)
class WorkStory(WorkInfo):
    """A work item's standing in plain words. `str` gives them."""

    summary: str
    problems: list[str]  # what keeps it from being valid
    next_steps: list[str]  # who may do what
    ignored: list[str]  # objects that are not valid, and change nothing
    waits_for: str | None  # why no run may start on it, although it is valid
    objects: list[ObjectInfo]
    bodies: dict[str, object]  # by digest
    runs: list[RunInfo]

    def lines(self) -> list[str]:
        sections = {
            "Why": self.problems,
            "No run may start": [self.waits_for] if self.waits_for else [],
            "Next": self.next_steps,
            "No effect": self.ignored,
        }
        told = ([f"{title}:", *(f"  - {item}" for item in items)] for title, items in sections.items() if items)
        return [self.summary, *(line for section in told for line in section)]

    def __str__(self) -> str:
        return "\n".join(self.lines())


def works(
    session: Session, profile: Profile, limit: int | None, after: str, state: Wanted, standing: Wanted
) -> list[WorkInfo]:
    """By id. Those that only carry a grant, a revocation or a decision are left out."""

    def states_in_use() -> list[str]:
        return [found for (found,) in session.execute("SELECT DISTINCT state FROM {s}.work")]

    states = choose("state", state, _states(profile), states_in_use)
    filters, given = conditions({"state": states, "standing": choose("standing", standing, STANDINGS)})
    rest = f"""{{s}}.work t WHERE NOT EXISTS (
        SELECT FROM {{s}}.objects o WHERE o.id = t.carrier_id AND o.admitted AND o.type IN {BOOKKEEPING}
    ) AND {" AND ".join([*filters, "id > %(after)s"])} ORDER BY id LIMIT %(limit)s"""
    return fetch(session, WorkInfo, rest, limit=limit, after=after, **given)


def _states(profile: Profile) -> Iterator[str]:
    for lifecycle in map(profile.lifecycle, (profile.id, *profile.extensions.lifecycles)):
        yield lifecycle.initial_state
        yield from (state for rule in lifecycle.transitions for state in (rule.source, rule.to))


def objects(session: Session, work_id: str) -> list[ObjectInfo]:
    """In order of arrival, which decides nothing. Indexes: objects_by_work, sources_by_id."""
    rest = """(SELECT o.*, s.at, s.number FROM {s}.objects o,
        LATERAL (SELECT min(at) AS at, min(number) AS number FROM {s}.sources WHERE id = o.source_id) s
        WHERE o.work_id = %(id)s) t ORDER BY number, digest"""
    return fetch(session, ObjectInfo, rest, id=work_id)


def unfinished_runs(session: Session, work_ids: Collection[str]) -> dict[str, str]:
    """The work of each such run, by the run's id, with parents before their children. Index: run_states_of_work."""
    query = f"""SELECT id, work_id FROM {{s}}.run_states WHERE work_id = ANY({bulk.TEXTS}) AND finished_at IS NULL
        ORDER BY parent_id IS NOT NULL, created_at, length(id), id"""
    return {row[0]: row[1] for row in session.execute(query, texts=bulk.encode(list(work_ids)))}


def story(session: Session, work_id: str, profile: Profile) -> WorkStory:
    """Raises `NotFound`."""
    index = TableIndex(session)
    told = explain(work_id, index, profile)
    work = told.work
    documents = evidence.documents(session, list(index.find([key("work", work_id)])))
    return WorkStory(
        *(work.id, work.parent_id, work.state, work.acceptance, work.responsible, work.judgment, work.standing.value),
        summary=told.summary,
        problems=list(told.problems),
        next_steps=list(told.next_steps),
        ignored=list(told.ignored),
        waits_for=None if told.problems or work.finished else gate(work_id, index, profile).reason,
        objects=objects(session, work_id),
        bodies={digest: document["content"]["body"] for digest, document in documents.items()},
        runs=fetch(session, RunInfo, "{s}.runs t WHERE work_id = %(id)s ORDER BY created_at, id", id=work_id),
    )


# MERGED: The unfinished work that is one identity's business.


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
