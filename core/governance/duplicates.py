"""Chooses which version counts when several objects have the same id.

This happens before any standing is known. So a decision that keeps a version counts only if it needs no approval,
depends on nothing but that id, and cites no missing object.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from ledgerwork.core.governance.findings import Note, listing
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.records import EXCLUDED, Record
from ledgerwork.core.governance.roles import Roles


def choose(ids: Iterable[str], records: Iterable[Record], decisions: Iterable[Node], roles: Roles) -> Iterator[Record]:
    """The records of these ids, with at most one admitted per id. `records` also covers what the decisions cite."""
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
