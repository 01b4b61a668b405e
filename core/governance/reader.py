"""Runs every stage of the Reader over a whole set of sources."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from ledgerwork.core.governance.canonical import byte_digest
from ledgerwork.core.governance.findings import Finding, Note, listing
from ledgerwork.core.governance.graph import Graph
from ledgerwork.core.governance.nodes import Node, admit
from ledgerwork.core.governance.order import outline, untangle
from ledgerwork.core.governance.profile import Profile
from ledgerwork.core.governance.records import EXCLUDED, Record
from ledgerwork.core.governance.result import Reading
from ledgerwork.core.governance.roles import Roles
from ledgerwork.core.governance.verdicts import Judge
from ledgerwork.core.governance.work_items import close

Sources = Mapping[str, bytes] | Iterable[tuple[str, bytes]]


class Intake:
    """Parses sources into `records` of intact objects, by canonical digest, and `refusals` of the rest."""

    def __init__(self, sources: Sources, profile: Profile) -> None:
        self.sources: set[tuple[str, str]] = set()
        self.refusals: set[Finding] = set()
        self.records: dict[str, Record] = {}
        copies: dict[str, set[str]] = defaultdict(set)
        for source_id, data in sources.items() if isinstance(sources, Mapping) else sources:
            self.sources.add((source_id, byte_digest(data)))
            outcome = admit(source_id, data, profile)
            if isinstance(outcome, Finding):
                self.refusals.add(outcome)
            elif outcome.digest in self.records:
                copies[outcome.digest].add(source_id)
            else:
                self.records[outcome.digest] = Record(outcome, (source_id,), admitted=False)
        for digest, source_ids in copies.items():
            self.records[digest] = self.records[digest].also_from(source_ids)


def read(sources: Sources, profile: Profile) -> Reading:
    """Judge the sources. Their order does not matter, and bad bytes give a finding, never an exception."""
    intake = Intake(sources, profile)
    nodes = [record.node for record in intake.records.values()]
    roles = Roles(nodes, profile)
    records = list(choose(dict.fromkeys(node.id for node in nodes), intake.records.values(), nodes, roles))

    graph = Graph((record.node for record in records if record.admitted), profile)
    members: dict[str, list[Record]] = {record.node.work_id: [] for record in records}
    outlines = {id: outline(graph.works.get(id, ()), profile) for id in members}
    stages = [stage for each in outlines.values() for stage in each.stages if len(stage) > 1]
    tangles = untangle(stages, graph.nodes.values(), profile)
    verdicts, progress = Judge(graph.nodes.values(), graph, roles, outlines, tangles).run(given={})

    for record in records:
        judged = replace(record, verdict=verdicts[record.node.id]) if record.admitted else record
        members[record.node.work_id].append(judged)
    closed = list(close(members, progress, graph, {id: each.standing for id, each in verdicts.items()}))
    return Reading(
        profile,
        sources=sorted(intake.sources),
        records={record.node.digest: record for _, marked in closed for record in marked},
        works={work.id: work for work, _ in closed},
        refusals=frozenset(intake.refusals),
    )


def choose(ids: Iterable[str], records: Iterable[Record], decisions: Iterable[Node], roles: Roles) -> Iterator[Record]:
    """The records of these ids, with at most one admitted per id. `records` also covers what the decisions cite.

    No standing is known yet. So a decision that keeps a version counts only if it needs no approval, depends on
    nothing but that id, and cites no missing object.
    """
    candidates, choices = defaultdict(list), defaultdict(list)
    for record in records:
        candidates[record.node.id].append(record)
    for decision in decisions:
        if decision.keeps:
            choices[decision.keeps.id].append(decision)
    for id in ids:
        if candidates[id]:
            yield from _choose(id, candidates, choices[id], roles)


def _choose(id: str, candidates: Mapping[str, list[Record]], decisions: list[Node], roles: Roles) -> list[Record]:
    versions = {record.node.digest: record for record in candidates[id]}
    if len(versions) == 1:
        return [replace(record, admitted=True) for record in versions.values()]
    kept = {
        decision.keeps.canonical_digest
        for decision in decisions
        if decision.keeps
        and decision.keeps.canonical_digest in versions
        and roles.empowers(decision)
        and len(candidates[decision.id]) == 1
        and not (decision.risky or decision.bare_claim)
        and {*decision.targets({"depends_on"}), *decision.evidence} <= {id}
        and all(candidates.get(target) for target in decision.named)
    }
    winner = kept.pop() if len(kept) == 1 else None
    outcome = f"; {winner} was kept" if winner else f": {listing(versions)}"
    detail = f"{len(versions)} different objects use the id {id}{outcome}"
    note, bearer = Note("DUPLICATE_ID_CONFLICT", detail, settled=bool(winner)), winner or min(versions)
    return [
        replace(
            record,
            admitted=digest == winner,
            contested=winner is None,
            verdict=record.verdict if digest == winner else EXCLUDED,
            duplicate=note if digest == bearer else None,
        )
        for digest, record in versions.items()
    ]
