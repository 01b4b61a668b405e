"""Runs every stage of the Reader over a whole set of sources."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ledgerwork.core.governance.canonical import byte_digest
from ledgerwork.core.governance.closure import close
from ledgerwork.core.governance.duplicates import choose
from ledgerwork.core.governance.findings import Finding
from ledgerwork.core.governance.graph import Graph
from ledgerwork.core.governance.nodes import admit
from ledgerwork.core.governance.order import outline, untangle
from ledgerwork.core.governance.profile import Profile
from ledgerwork.core.governance.records import Record
from ledgerwork.core.governance.result import Reading
from ledgerwork.core.governance.roles import Roles
from ledgerwork.core.governance.verdicts import Judge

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
